#include "train/metrics_file.h"

#include <filesystem>

#include "core/disk.h"
#include "core/file.h"
#include "core/json.h"

namespace lockstep {

StatusOr<MetricsFile> MetricsFile::Start(const std::string& dir, const std::string& setup) {
  const std::string path = dir + "/metrics.jsonl";
  if (Exists(path)) {
    int n = 1;
    while (Exists(Cat(dir, "/metrics.", n, ".jsonl"))) ++n;
    std::error_code ignored;
    std::filesystem::copy_file(dir + "/settings.toml", Cat(dir, "/settings.", n, ".toml"), ignored);
    LS_TRY(Rename(path, Cat(dir, "/metrics.", n, ".jsonl")));
  }
  MetricsFile metrics(path);
  LS_TRY(metrics.Append(setup));
  return metrics;
}

StatusOr<MetricsFile> MetricsFile::Resume(const std::string& dir, const std::string& setup,
                                          int64_t step) {
  const std::string path = dir + "/metrics.jsonl";
  MetricsFile metrics(path + ".partial");
  metrics.file_ << setup << '\n';
  Json earlier_setup;
  std::ifstream earlier(path);
  for (std::string text; std::getline(earlier, text);) {
    const StatusOr<Json> line = ParseJsonObject(text, path);
    if (!line.ok()) continue;  // a kill can tear the last
    if (line->contains("setup")) {
      earlier_setup = line->at("setup");
    } else if (line->value("step", Json(0)) <= step) {
      metrics.file_ << text << '\n';
    }
  }
  LS_TRY(metrics.Append(
      Cat(R"({"step":)", step, R"(,"resumed":true,"earlier_setup":)", earlier_setup, "}")));
  LS_ASSIGN(File written, File::Open(metrics.path_, File::kWrite));
  LS_TRY(written.Close());
  LS_TRY(Rename(std::exchange(metrics.path_, path), path));
  return metrics;
}

Status MetricsFile::Append(const std::string& line) {
  if (file_ << line << std::endl) return OkStatus();
  return Failure("cannot write ", path_, ": ", std::strerror(errno));
}

}  // namespace lockstep
