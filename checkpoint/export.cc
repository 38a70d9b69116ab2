#include "checkpoint/export.h"

#include <absl/strings/str_format.h>

#include <array>
#include <filesystem>

#include "checkpoint/checkpoint.h"
#include "checkpoint/shelf.h"
#include "core/json.h"
#include "core/log.h"
#include "model/hugging_face.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

class Exporter {
 public:
  Exporter(Checkpoint& checkpoint, fs::path folder, const ExportOptions& options)
      : checkpoint_(checkpoint), folder_(std::move(folder)), options_(options) {}

  // config.json comes last, so a folder that has it is whole.
  Status Run() {
    LS_TRY(WriteWeights());
    std::map<std::string, std::string> files = checkpoint_.manifest().files;
    LS_ASSIGN(Json config,
              ParseJsonObject(files.extract("config.json").mapped(), checkpoint_.folder()));
    for (const auto& [name, bytes] : files) {
      if (!Exists(folder_ / name)) LS_TRY(WriteText(NewFile(name), bytes));
    }
    if (config["model_type"] == kOwnModelType || config["model_type"] == kRegisteredModelType) {
      Log("warning: transformers has no class for this model, so only Lockstep loads it");
    }
    constexpr std::array kTorchNames = {"float32", "bfloat16", "float16"};
    config["dtype"] = config["torch_dtype"] = kTorchNames[options_.type];
    return WriteText(NewFile("config.json"), config.dump(2) + "\n");
  }

  void RemoveFiles() const {
    std::error_code ignored;
    for (const fs::path& path : written_) fs::remove(path, ignored);
  }

 private:
  std::string NewFile(const std::string& name) { return written_.emplace_back(folder_ / name); }
  int64_t BytesOf(const Array& array) const {
    return array.whole().size() * (options_.type == StoredTensor::kF32 ? 4 : 2);
  }

  std::vector<std::vector<Array>> Shards() const {
    std::vector<std::vector<Array>> shards;
    int64_t room = 0;
    for (const Array& array : checkpoint_.manifest().arrays) {
      if (!array.name.starts_with(kWeightsGroup)) continue;
      if (BytesOf(array) > room) {
        shards.emplace_back();
        room = options_.shard_bytes;
      }
      shards.back().push_back(array);
      room -= BytesOf(array);
    }
    return shards;
  }

  Status WriteWeights() {
    const auto shards = Shards();
    Json places;
    int64_t total = 0;
    for (int number = 1; const std::vector<Array>& arrays : shards) {
      const std::string file =
          shards.size() == 1
              ? "model.safetensors"
              : absl::StrFormat("model-%05d-of-%05d.safetensors", number++, shards.size());
      std::vector<SafetensorsWriter::Entry> entries;
      for (const Array& array : arrays) {
        places[entries.emplace_back(array.name.substr(kWeightsGroup.size()), array.shape).first] =
            file;
        total += BytesOf(array);
      }
      SafetensorsWriter writer(NewFile(file), entries, options_.type);
      for (const Array& array : arrays) {
        LS_TRY(
            checkpoint_.Scan(array, [&](std::span<const float> values) { writer.Append(values); }));
      }
      LS_TRY(writer.Close());
    }
    if (shards.size() == 1) return OkStatus();
    const Json index = {{"metadata", {{"total_size", total}}}, {"weight_map", places}};
    return WriteText(NewFile("model.safetensors.index.json"), index.dump(2) + "\n");
  }

  Checkpoint& checkpoint_;
  fs::path folder_;
  ExportOptions options_;
  std::vector<fs::path> written_;
};

}  // namespace

StatusOr<std::string> Export(const std::string& from, const std::string& to,
                             const ExportOptions& options) {
  LS_ASSIGN(std::string source, FindCheckpoint(from));
  LS_ASSIGN(Checkpoint checkpoint, Checkpoint::Open(source));
  const fs::path folder = ExpandHome(to);
  for (const char* name : {"config.json", "model.safetensors", "model.safetensors.index.json"}) {
    if (Exists(folder / name))
      return BadInput(to, " already holds ", name, "; remove it, or name another folder");
  }
  std::error_code error;
  const bool is_new = fs::create_directories(folder, error);
  if (error) return BadInput("cannot make ", to, ": ", error.message());

  Exporter exporter(checkpoint, folder, options);
  Status status = exporter.Run();
  if (status.ok()) return source;
  exporter.RemoveFiles();
  if (is_new) fs::remove(folder, error);
  return status;
}

}  // namespace lockstep
