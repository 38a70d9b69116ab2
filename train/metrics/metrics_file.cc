#include "train/metrics/metrics_file.h"

#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <tuple>

#include "core/io/file.h"
#include "core/json.h"

namespace lockstep {
namespace {

std::string MetricsPath(const std::string& dir) { return dir + "/metrics.jsonl"; }

Status Unreadable(const std::string& path, const std::string& cause) {
  return BadInput("cannot read ", path, ": ", cause,
                  "; mend it, or move it away to go on without the earlier metrics");
}

}  // namespace

Status ForEachMetricsLine(const std::string& run_dir,
                          const std::function<void(const Json&, const std::string&)>& take) {
  const std::string path = MetricsPath(run_dir);
  std::ifstream file(path);
  if (!file)
    return errno == ENOENT && !std::filesystem::is_symlink(path)
               ? OkStatus()
               : Unreadable(path, std::strerror(errno));
  bool is_first = true;
  for (std::string text; std::getline(file, text); is_first = false) {
    const Json line = ParseJsonObject(text, path).value_or(nullptr);
    if (is_first && !line.is_object())
      return Unreadable(path, "its first line is not a JSON object");
    if (line.is_object() || !file.eof()) take(line, text);
  }
  return file.bad() ? Unreadable(path, std::strerror(errno)) : OkStatus();
}

StatusOr<MetricsFile> MetricsFile::Start(const std::string& dir, const std::string& setup) {
  if (Exists(MetricsPath(dir))) {
    int n = 1;
    while (Exists(Cat(dir, "/metrics.", n, ".jsonl"))) ++n;
    if (const StatusOr<File> settings = File::Open(dir + "/settings.toml", File::kRead);
        settings.ok()) {
      LS_ASSIGN(const std::string text, settings->ReadAll());
      LS_TRY(WriteText(Cat(dir, "/settings.", n, ".toml"), text));
    }
    LS_TRY(Rename(MetricsPath(dir), Cat(dir, "/metrics.", n, ".jsonl")));
  }
  LS_TRY(WriteText(MetricsPath(dir), setup + "\n"));
  MetricsFile metrics(dir, setup);
  LS_ASSIGN(metrics.file_, File::Open(MetricsPath(dir), File::kWrite));
  return metrics;
}

StatusOr<MetricsFile> MetricsFile::Resume(const std::string& dir, const std::string& setup,
                                          int64_t step, const nlohmann::ordered_json& facts) {
  MetricsFile metrics(dir, setup);
  LS_TRY(metrics.Rewrite(step, [&](const Json& earlier) {
    nlohmann::ordered_json line = {{"step", step}, {"resumed", true}};
    line.update(facts);
    line["earlier_setup"] = earlier;
    return Dump(line);
  }));
  return metrics;
}

Status MetricsFile::Rewind(int64_t step, const std::string& line) {
  return Rewrite(step, [&](const Json& /*setup*/) { return line; });
}

Status MetricsFile::Rewrite(int64_t step,
                            const std::function<std::string(const Json&)>& last_line) {
  std::string kept = setup_ + "\n";
  Json earlier_setup;
  LS_TRY(ForEachMetricsLine(dir_, [&](const Json& line, const std::string& text) {
    if (line.contains("setup")) {
      earlier_setup = line["setup"];
    } else if (!(NumberAt(line, "step") > static_cast<double>(step))) {
      kept += text + "\n";
    }
  }));
  kept += last_line(earlier_setup) + "\n";
  LS_TRY(WriteText(MetricsPath(dir_), kept));
  LS_ASSIGN(file_, File::Open(MetricsPath(dir_), File::kWrite));
  return OkStatus();
}

Status MetricsFile::Append(const std::string& line) {
  unwritten_ += line + '\n';
  const int64_t size = file_->Size();
  Status written = file_->WriteAt(size, unwritten_.data(), std::ssize(unwritten_));
  if (written.ok()) {
    unwritten_.clear();
  } else {
    std::ignore = ftruncate(file_->descriptor(), size);
  }
  return written;
}

}  // namespace lockstep
