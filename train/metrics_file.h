#pragma once

#include <fstream>
#include <string>

#include "core/status.h"

namespace lockstep {

// A run's metrics.jsonl: the setup in use, and then each step once.
class MetricsFile {
 public:
  // An earlier run's metrics and settings are kept, under numbered names.
  static StatusOr<MetricsFile> Start(const std::string& dir, const std::string& setup);
  // Keeps the lines up to `step`, after which the earlier setup gets a line of its own.
  static StatusOr<MetricsFile> Resume(const std::string& dir, const std::string& setup,
                                      int64_t step);

  Status Append(const std::string& line);

 private:
  explicit MetricsFile(std::string path) : path_(std::move(path)), file_(path_) {}

  std::string path_;
  std::ofstream file_;
};

}  // namespace lockstep
