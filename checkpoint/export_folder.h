#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "core/io/atomic_file.h"
#include "core/io/disk.h"
#include "model/model.h"

namespace lockstep {

// The folder that an export fills. Nothing loads without config.json, whose draft is begun first
// and published last. So a folder with that draft holds an export that was cut off, and the next
// one removes its files.
class ExportFolder {
 public:
  explicit ExportFolder(std::filesystem::path path) : path_(std::move(path)) {}
  ExportFolder(const ExportFolder&) = delete;
  // Removes what was written, unless it was published.
  ~ExportFolder();

  // Refuses a folder that holds a model, or files other than these that would load with it.
  Status Claim(const ModelFiles& files);
  // The path to write a file at.
  std::string NewFile(const std::string& name);
  Status Publish(const std::string& config);

 private:
  Status ClearOrRefuse(const ModelFiles& files) const;

  std::filesystem::path path_;
  std::optional<File> lock_;
  std::optional<AtomicFile> config_;
  std::vector<std::filesystem::path> made_;  // files and folders, in order
};

}  // namespace lockstep
