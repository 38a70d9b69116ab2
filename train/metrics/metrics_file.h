#pragma once

#include <nlohmann/json_fwd.hpp>

#include <functional>
#include <optional>
#include <string>

#include "core/io/disk.h"
#include "core/status.h"

namespace lockstep {

// Gives `take` each line of a run's metrics.jsonl, if it has one, as JSON and as text. The JSON of
// a line that is none is null; a last such line, which a kill tore, is left out.
Status ForEachMetricsLine(
    const std::string& run_dir,
    const std::function<void(const nlohmann::json&, const std::string&)>& take);

// A run's metrics.jsonl: the setup in use, and then each step once.
class MetricsFile {
 public:
  // Starts a new file. An earlier run's metrics and settings are kept under numbered names.
  static StatusOr<MetricsFile> Start(const std::string& dir, const std::string& setup);
  // Keeps the lines up to `step`, after which the earlier setup gets a line of its own, with these
  // facts.
  static StatusOr<MetricsFile> Resume(const std::string& dir, const std::string& setup,
                                      int64_t step, const nlohmann::ordered_json& facts);

  // Forgets the lines after `step`, and adds this one.
  Status Rewind(int64_t step, const std::string& line);

  // A line that finds no room leaves no part of itself, and goes before the next one.
  Status Append(const std::string& line);

 private:
  MetricsFile(std::string dir, std::string setup)
      : dir_(std::move(dir)), setup_(std::move(setup)) {}
  // Rewrites the file atomically. `last_line` is given the setup that the file had.
  Status Rewrite(int64_t step, const std::function<std::string(const nlohmann::json&)>& last_line);

  std::string dir_;
  std::string setup_;
  std::optional<File> file_;
  std::string unwritten_;
};

}  // namespace lockstep
