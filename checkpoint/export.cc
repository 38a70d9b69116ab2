#include "checkpoint/export.h"

#include <absl/strings/match.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <memory>
#include <optional>

#include "checkpoint/adapters.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/checkpoint_dir.h"
#include "checkpoint/export_folder.h"
#include "core/json.h"
#include "core/log.h"
#include "graph/ops/routing.h"
#include "model/base_record.h"
#include "model/hf/hf_config.h"
#include "model/hf/hf_export.h"
#include "model/hf/hf_weights.h"
#include "model/hf/special_tokens.h"

namespace lockstep {
namespace {

using Entry = SafetensorsWriter::Entry;

constexpr std::array kTorchNames = {"float32", "bfloat16", "float16"};

// The weights to write: a checkpoint's own, or its adapters merged into their base.
struct ExportSource {
  Checkpoint& checkpoint;
  const AdaptedModel* merged = nullptr;
};

// Small differences between routing biases choose the experts, so they are never rounded.
std::vector<std::vector<Entry>> SplitIntoFiles(const std::vector<Array>& arrays,
                                               const ExportOptions& options) {
  std::vector<std::vector<Entry>> shards;
  int64_t room = 0;
  for (const Array& array : arrays) {
    if (!array.is_weights()) continue;
    const Entry entry = {array.weights_name(), array.shape,
                         array.name.ends_with(kRouterBiasName) ? StoredTensor::kF32 : options.type};
    if (entry.bytes() > room) {
      shards.emplace_back();
      room = options.shard_bytes;
    }
    shards.back().push_back(entry);
    room -= entry.bytes();
  }
  // With the widest type first, every tensor is aligned.
  for (std::vector<Entry>& shard : shards)
    std::ranges::stable_partition(shard, [](auto& e) { return e.type == StoredTensor::kF32; });
  return shards;
}

// `entry` has the checkpoint's name for the tensor.
Status CopyTensor(const ExportSource& source, const Entry& entry, SafetensorsWriter& writer) {
  const auto& [checkpoint, merged] = source;
  std::optional<float> misfit;
  const auto take = [&](std::span<const float> values) {
    const auto found =
        std::ranges::find_if(values, [&](float x) { return !FitsIn(entry.type, x); });
    if (found != values.end() && !misfit) misfit = *found;
    if (!misfit) writer.Append(values, entry.type);
  };
  const Array array = {Cat(kWeightsGroup, entry.name), entry.shape};
  LS_TRY(merged != nullptr ? merged->Scan(array, take) : checkpoint.Scan(array, take));
  if (!misfit) return OkStatus();
  return BadInput(entry.name, " of ", checkpoint.folder(), " holds ", *misfit,
                  std::isfinite(*misfit)
                      ? Cat(", which overflows ", kTorchNames[entry.type], "; use a wider --dtype")
                      : ", so the weights are not finite; export an earlier checkpoint");
}

Status WriteWeights(const ExportSource& source, const ModelCard& model,
                    const ExportOptions& options, ExportFolder& folder) {
  const auto shards = SplitIntoFiles(
      source.merged != nullptr ? source.merged->Arrays() : source.checkpoint.manifest().arrays,
      options);
  Json places;
  int64_t total = 0;
  for (int number = 1; const std::vector<Entry>& entries : shards) {
    const std::string file = shards.size() == 1 ? kWeightsFile
                                                : absl::StrFormat("model-%05d-of-%05d.safetensors",
                                                                  number++, shards.size());
    std::vector<Entry> exported = entries;
    for (Entry& entry : exported) {
      entry.name = ExportedName(model, entry.name);
      places[entry.name] = file;
      total += entry.bytes();
    }
    SafetensorsWriter writer(folder.NewFile(file), exported);
    for (const Entry& entry : entries) LS_TRY(CopyTensor(source, entry, writer));
    LS_TRY(writer.Close());
  }
  if (shards.size() == 1) return OkStatus();
  const Json index = {{"metadata", {{"total_size", total}}}, {"weight_map", places}};
  return WriteText(folder.NewFile(kWeightsIndexFile), index.dump(2) + "\n");
}

void WarnOfLimits(const ModelCard& model, const Json& config, const ModelFiles& files) {
  if (!TransformersHasClassFor(model))
    Log("warning: transformers has no class for this model, so only Lockstep loads it");
  if (!HasTokenizer(model)) {
    Log("warning: the checkpoint holds no tokenizer, so neither does the export; to generate text, "
        "copy the files of the one that made the tokens into it");
  } else if (config["model_type"] == "qwen2" && files.contains("tokenizer_config.json") &&
             !absl::StrContains(files.at("tokenizer_config.json"), "Qwen2Tokenizer")) {
    Log("warning: for any Qwen2 model, transformers' AutoTokenizer splits text as Qwen's tokenizer "
        "does; load this one with PreTrainedTokenizerFast");
  }
}

}  // namespace

StatusOr<std::string> Export(const std::string& from, const std::string& to,
                             const ExportOptions& options) {
  LS_ASSIGN(std::string source, FindCheckpoint(from));
  LS_ASSIGN(Checkpoint checkpoint, Checkpoint::Open(source));
  std::optional<AdaptedModel> adapted;
  if (checkpoint.manifest().files.contains(kBaseFile)) {
    LS_ASSIGN(adapted, AdaptedModel::Open(checkpoint, options.base));
    LS_TRY(options.adapter ? adapted->WritePeftFolder(ExpandHome(to), options.type)
                           : adapted->OpenBase());
    if (options.adapter) return source;
  } else if (options.adapter || !options.base.empty()) {
    return BadInput(options.adapter ? "--adapter" : "--base", " needs a run with lora.rank, and ",
                    source, " holds a whole model");
  }

  LS_ASSIGN(const ModelCard model,
            ModelOfFiles(std::make_shared<ModelFiles>(checkpoint.manifest().files), source));
  LS_ASSIGN(ModelFiles files, HuggingFaceFiles(model, {}));
  LS_TRY(DeclareTokenizer(model, files));
  Json config = Json::parse(files.extract("config.json").mapped());
  config["dtype"] = config["torch_dtype"] = kTorchNames[options.type];

  ExportFolder folder(ExpandHome(to));
  LS_TRY(folder.Claim(files));
  LS_TRY(WriteWeights({checkpoint, adapted ? &*adapted : nullptr}, model, options, folder));
  for (const auto& [name, bytes] : files) {
    if (const std::string path = folder.NewFile(name); !Exists(path))
      LS_TRY(WriteText(path, bytes));
  }
  LS_TRY(folder.Publish(config.dump(2) + "\n"));
  WarnOfLimits(model, config, files);
  return source;
}

}  // namespace lockstep
