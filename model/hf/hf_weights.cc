#include "model/hf/hf_weights.h"

#include <absl/strings/str_replace.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <regex>

#include "core/io/file.h"
#include "core/json.h"
#include "model/feed_forward/moe.h"
#include "model/hf/hf_config.h"
#include "model/hf/quantized.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr int kMaxSearchDepth = 2;
constexpr int kMaxSearchEntries = 20'000;

Json ConfigOrEmpty(const std::string& folder) {
  const std::string text = ReadText(folder + "/config.json", kMaxJsonBytes).value_or("");
  return ParseConfigJson(text, folder).value_or(Json::object());
}

StatusOr<StoredTensors> ReadFile(const std::string& path) {
  LS_TRY(IsPresent(path).status());
  LS_ASSIGN(StoredTensors tensors, ReadSafetensors(path));
  if (tensors.empty()) return BadInput(path, " holds no tensor");
  return tensors;
}

// A tensor that several shards hold is taken from the one that the index names.
StatusOr<StoredTensors> ReadShards(const std::string& folder, const std::string& index_path) {
  LS_TRY(IsPresent(index_path).status());
  LS_ASSIGN(const Json index, ReadJsonObject(index_path));
  const Json map = index.value("weight_map", Json());
  if (!map.is_object() || map.empty()) return BadInput(index_path, " has no weight_map");
  std::map<std::string, StoredTensors> shards;
  StoredTensors tensors;
  for (const auto& [name, file] : map.items()) {
    if (!file.is_string()) return BadInput(index_path, " names no file for ", name);
    const std::string path = folder + "/" + file.get<std::string>();
    if (!shards.contains(path)) {
      LS_ASSIGN(shards[path], ReadFile(path));
    }
    if (!shards[path].contains(name)) {
      return BadInput(path, " lacks ", name, ", which ", index_path, " puts there");
    }
    tensors[name] = shards[path][name];
  }
  for (auto& [path, shard] : shards) tensors.merge(shard);
  return tensors;
}

// Token files end in .bin too, and Lockstep's own checkpoints in .h5.
bool LooksLikeWeights(const std::string& name) {
  static const std::regex pattern(
      R"(.*\.(safetensors|pt|pth|ckpt|gguf|onnx|msgpack|distcp|nemo)(\.index\.json)?|)"
      R"((pytorch_model|global_step\d).*|.*(model|weights).*\.(bin|h5|npz)|zero_to_fp32\.py)");
  return std::regex_match(name, pattern);
}

Status RefuseOtherWeights(const std::string& folder) {
  std::error_code error;
  fs::recursive_directory_iterator at(folder, fs::directory_options::skip_permission_denied, error);
  for (int seen = 0; !error && at != fs::end(at) && seen < kMaxSearchEntries;
       at.increment(error), ++seen) {
    const std::string name = at->path().filename();
    if (LooksLikeWeights(name)) {
      return BadInput(folder, " holds ", at->path().lexically_relative(folder).string(),
                      ", but neither ", kWeightsFile,
                      " nor its index; load and save those weights with transformers to get one",
                      name.starts_with("global_step") || name == "zero_to_fp32.py"
                          ? ", after DeepSpeed's zero_to_fp32.py"
                          : "",
                      ", or to start at random, give config.json a folder of its own");
    }
    const bool is_run = Exists(at->path() / "settings.toml");
    if (at.depth() == kMaxSearchDepth || name.starts_with('.') || is_run)
      at.disable_recursion_pending();
  }
  return OkStatus();
}

StatusOr<StoredTensors> ReadFiles(const std::string& folder) {
  if (Exists(folder + "/adapter_config.json")) {
    return BadInput(folder,
                    " holds an adapter (adapter_config.json), which would be left out; merge it "
                    "with peft's merge_and_unload, and save that model to another folder");
  }
  const std::string named = TextAt(ConfigOrEmpty(folder), "transformers_weights");
  for (const std::string& name :
       std::array<std::string, 3>{named, kWeightsFile, kWeightsIndexFile}) {
    if (name.empty()) continue;
    const std::string path = Cat(folder, "/", name);
    LS_ASSIGN(const bool present, IsPresent(path));
    if (present || name == named)
      return name.ends_with(".json") ? ReadShards(folder, path) : ReadFile(path);
  }
  LS_TRY(RefuseOtherWeights(folder));
  return StoredTensors();
}

// torch.compile, activation checkpointing, FSDP and DDP each add a word.
std::string WithoutWrappers(const std::string& name) {
  const std::string bare = absl::StrReplaceAll(
      name,
      {{"_orig_mod.", ""}, {"_checkpoint_wrapped_module.", ""}, {"_fsdp_wrapped_module.", ""}});
  return bare.starts_with("module.") ? bare.substr(bare.find('.') + 1) : bare;
}

// A tensor's name in the language model alone; empty for a part of a vision tower.
std::string InTextPart(const std::string& name) {
  for (const std::string part : {"vision_tower.", "visual.", "multi_modal_projector."}) {
    if (name.starts_with(part) || name.starts_with("model." + part)) return "";
  }
  return absl::StrReplaceAll(name, {{"language_model.", ""}});
}

// transformers 5 can stack a block's experts as [expert, rows, cols], with each one's gate above
// its up projection. Any other tensor is its own one part.
StoredTensors Unstacked(const std::string& name, const StoredTensor& stack) {
  std::vector<const char*> projections;
  if (name.ends_with(".experts.gate_up_proj")) projections = {"gate_proj", "up_proj"};
  if (name.ends_with(".experts.up_proj")) projections = {"up_proj"};
  if (name.ends_with(".experts.down_proj")) projections = {"down_proj"};
  const int64_t count = std::ssize(projections);
  if (count == 0 || stack.shape.size() != 3 || stack.type == StoredTensor::kOther ||
      stack.bytes == 0 || stack.shape[1] % count != 0 || stack.shape[0] > kMaxExperts)
    return {{name, stack}};
  StoredTensors parts;
  for (int64_t i = 0; i < stack.shape[0] * count; ++i) {
    parts[Cat(name.substr(0, name.rfind('.') + 1), i / count, ".", projections[i % count],
              ".weight")] =
        stack.Part(i, stack.shape[0] * count, {stack.shape[1] / count, stack.shape[2]});
  }
  return parts;
}

}  // namespace

StatusOr<StoredTensors> ReadWeights(const std::string& folder) {
  if (folder.empty()) return StoredTensors();
  LS_ASSIGN(StoredTensors stored, ReadFiles(folder));
  LS_TRY(Dequantize(ConfigOrEmpty(folder).value("quantization_config", Json()), stored));
  StoredTensors tensors;
  for (const auto& [name, tensor] : stored) {
    const std::string bare = InTextPart(WithoutWrappers(name));
    if (bare.empty()) continue;
    // gpt-oss's stacks, which have biases, stay whole.
    StoredTensors parts =
        stored.contains(name + "_bias") ? StoredTensors{{bare, tensor}} : Unstacked(bare, tensor);
    tensors.merge(parts);
    if (!parts.empty())
      return BadInput(folder, " holds ", parts.begin()->first, " twice, once as ", name);
  }
  return tensors;
}

bool HasOwnHead(const std::string& folder) {
  const StoredTensors tensors = ReadWeights(folder).value_or(StoredTensors());
  const auto head = tensors.find(kHeadName);
  const auto embedding = std::ranges::find_if(tensors, [](const auto& entry) {
    const std::string& name = entry.first;
    return name.ends_with("embed_tokens.weight") || name.ends_with("wte.weight") ||
           name.ends_with(".embeddings.weight");
  });
  return head != tensors.end() && embedding != tensors.end() &&
         !SameValues(head->second, embedding->second);
}

StatusOr<bool> IsPresent(const std::string& path) {
  if (Exists(path)) return true;
  std::error_code not_a_link;
  const std::string target = fs::read_symlink(path, not_a_link);
  if (not_a_link) return false;
  return BadInput(path, " is a link to ", target,
                  ", which is missing; copy the folder with `cp -rL`, or download it again");
}

}  // namespace lockstep
