#include "study/pages.h"

#include "core/io/file.h"

namespace lockstep {

StatusOr<std::string> WriteReport(const std::string& dir, const std::string& out) {
  const std::string folder = ExpandHome(dir);
  const bool is_sweep = Exists(folder + "/points");
  if (!is_sweep && !Exists(folder + "/metrics.jsonl"))
    return BadInput(dir, " is neither a run, with metrics.jsonl, nor a sweep, with points/");
  LS_ASSIGN(const std::string page, is_sweep ? SweepPage(folder) : RunPage(folder));
  std::string path = out.empty() ? folder + "/report.html" : ExpandHome(out);
  LS_TRY(WriteText(path, page));
  return path;
}

}  // namespace lockstep
