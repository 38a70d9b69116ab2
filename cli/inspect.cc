#include "cli/inspect.h"

#include "checkpoint/checkpoint_dir.h"
#include "checkpoint/inspect.h"
#include "cli/inspect_step.h"
#include "core/io/file.h"
#include "data/file_list.h"
#include "data/inspect_tokens.h"

namespace lockstep {

StatusOr<std::string> Inspect(const InspectRequest& r) {
  if (r.step > 0) return InspectStep(r.words, r.step, r.json);
  const std::string& path = r.words[0];
  if (!IsFolderOrIndex(path) || IsFolderOfTokens(ExpandHome(path)))
    return InspectTokens(r.words, r.quick, r.json);
  if (r.words.size() > 1) return BadInput("inspect takes one checkpoint, or settings with --step");
  return InspectCheckpoint(path, {r.quick, r.json});
}

}  // namespace lockstep
