#include "checkpoint/pretrained.h"

#include <filesystem>

#include "core/json.h"
#include "graph/ops/mixture.h"

namespace lockstep {
namespace {

// Takes each tensor from the shard that the index names, and from no other.
StatusOr<StoredTensors> ReadShards(const std::string& folder, const std::string& index_path) {
  LS_ASSIGN(const Json index, ReadJsonObject(index_path));
  const Json map = index.value("weight_map", Json());
  if (!map.is_object() || map.empty()) return BadInput(index_path, " has no weight_map");
  std::map<std::string, StoredTensors> shards;
  StoredTensors tensors;
  for (const auto& [name, file] : map.items()) {
    if (!file.is_string()) return BadInput(index_path, " names no file for ", name);
    const std::string path = folder + "/" + file.get<std::string>();
    if (!shards.contains(path)) {
      LS_ASSIGN(shards[path], ReadSafetensors(path));
    }
    if (!shards[path].contains(name)) {
      return BadInput(path, " lacks ", name, ", which ", index_path, " puts there");
    }
    tensors[name] = shards[path][name];
  }
  return tensors;
}

// To start at random beside weights that we cannot read would be a silent surprise.
Status RefuseOtherWeights(const std::string& folder) {
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(folder, ignored)) {
    const std::string name = entry.path().filename();
    if (name.ends_with(".safetensors")) {
      return BadInput(folder, " holds ", name,
                      ", but neither model.safetensors nor model.safetensors.index.json");
    }
    if (name.starts_with("pytorch_model")) {
      return BadInput(folder, " holds its weights as ", name,
                      "; load and save it with transformers to get safetensors");
    }
  }
  return OkStatus();
}

StatusOr<StoredTensors> ReadFolder(const std::string& folder) {
  const std::string single = folder + "/model.safetensors";
  if (Exists(single + ".index.json")) return ReadShards(folder, single + ".index.json");
  if (Exists(single)) return ReadSafetensors(single);
  LS_TRY(RefuseOtherWeights(folder));
  return StoredTensors();
}

// A tied head's copy, and the constants that older versions of transformers saved.
bool IsSpare(const std::string& name) {
  return name == "lm_head.weight" || name.ends_with(".attn.bias") ||
         name.ends_with(".attn.masked_bias") || name.ends_with(".rotary_emb.inv_freq");
}

StatusOr<StoredTensor> Take(const LogicalTensor& wanted, StoredTensors& stored) {
  // A model saved without its head lacks the first word of each name.
  auto found = stored.extract(wanted.name);
  if (!found) found = stored.extract(wanted.name.substr(wanted.name.find('.') + 1));
  if (!found && wanted.name.ends_with(kRouterBiasName))
    return StoredTensor();  // it starts as zeros
  if (!found) return BadInput("the weights lack ", wanted.name);
  const StoredTensor& tensor = found.mapped();
  if (tensor.shape != wanted.StoredShape()) {
    return BadInput(wanted.name, " has shape [", Join(tensor.shape),
                    "], but config.json and the "
                    "model.* settings make it [",
                    Join(wanted.StoredShape()), "]");
  }
  if (tensor.type == StoredTensor::kOther) {
    return BadInput(wanted.name, " is not stored as F32, BF16, F16 or F64");
  }
  return tensor;
}

}  // namespace

StatusOr<std::vector<StoredTensor>> OpenPretrained(const std::string& folder,
                                                   const std::vector<LogicalTensor>& tensors) {
  std::vector<StoredTensor> matches;
  if (folder.empty()) return matches;
  LS_ASSIGN(StoredTensors stored, ReadFolder(folder));
  if (stored.empty()) return matches;
  for (const LogicalTensor& wanted : tensors) {
    const auto match = Take(wanted, stored);
    LS_TRY(Within(folder, match.status()));
    matches.push_back(*match);
  }
  for (const auto& [name, tensor] : stored) {
    if (!IsSpare(name)) {
      return BadInput(tensor.file.path(), " holds ", name,
                      ", for which config.json and the model.* settings have no place");
    }
  }
  return matches;
}

}  // namespace lockstep
