#include "model/hf/peft.h"

#include <absl/strings/str_replace.h>

#include <algorithm>
#include <map>
#include <regex>
#include <set>

#include "core/json.h"
#include "graph/lora.h"
#include "model/family.h"
#include "model/hf/pretrained.h"

namespace lockstep {
namespace {

Status CheckPeftConfig(const std::string& path, const LoraSettings& lora) {
  LS_ASSIGN(const Json config, ReadJsonObject(path));
  if (TextAt(config, "peft_type") != "LORA") return BadInput(path, " is not that of LoRA adapters");
  for (const char* variant : {"use_rslora", "use_dora", "use_qalora", "rank_pattern",
                              "alpha_pattern", "layer_replication", "alora_invocation_tokens"}) {
    const Json value = config.value(variant, Json());
    if (value != false && !value.empty())
      return BadInput(path, " has ", variant, ", and Lockstep has only plain LoRA");
  }
  const double rank = NumberAt(config, "r");
  const double alpha = NumberAt(config, "lora_alpha");
  if (rank == static_cast<double>(lora.rank) && alpha == lora.alpha) return OkStatus();
  return BadInput("its adapters need lora.rank=", rank, " and lora.alpha=", alpha);
}

std::string LastWordOf(const std::string& name) { return name.substr(name.rfind('.') + 1); }

// How peft names one of a block's linears, or that linear of all its experts.
std::string PeftTargetOf(const LogicalTensor& weight, const Family& family) {
  const std::string name = absl::StrReplaceAll(LinearName(weight), family.names_in_class);
  if (!weight.lives_with_experts()) return AsQwenNamesIt(name);
  const std::string expert = name.substr(0, name.rfind('.'));
  return Cat(AsQwenNamesIt(expert.substr(0, expert.rfind('.') + 1)), LastWordOf(name));
}

// The part of peft's tensor that belongs to the weight.
StoredTensor MatrixOfMember(const StoredTensor& all, const LogicalTensor& weight, char matrix) {
  if (weight.stack_size == 0) return all;
  StoredTensor own = all;
  own.shape[matrix == 'A' ? 0 : 1] /= weight.stack_size;
  own.decode = [all, matrix, size = own.size(), member = weight.stack_index,
                count = weight.stack_size](int64_t i) {
    return all.At(PeftTensor::IndexOf(i, size, member, count, matrix));
  };
  return own;
}

}  // namespace

PeftTensor PeftTensor::Of(const LogicalTensor& weight, char matrix, int64_t rank,
                          const std::vector<const LogicalTensor*>& adapted) {
  rank *= std::max<int64_t>(weight.stack_size, 1);
  PeftTensor tensor = {"base_model.model.", {rank, weight.cols}};
  if (matrix == 'B') tensor.shape = {weight.rows, rank};
  if (weight.stack_size == 0) {
    tensor.name += AdapterName(weight, matrix);
    return tensor;
  }

  // peft wraps a module once for each of its parameters with adapters, and the last is outermost.
  const std::string module = weight.name.substr(0, weight.name.rfind('.') + 1);
  tensor.name += module;
  for (const LogicalTensor* other : adapted) {
    if (other > &weight && other->stack_size > 0 && other->stack_index == 0 &&
        other->name.starts_with(module))
      tensor.name += "base_layer.";
  }
  tensor.name += Cat("lora_", matrix, ".weight");
  return tensor;
}

StatusOr<std::vector<StoredTensor>> OpenPeftAdapters(const std::string& folder,
                                                     const LoraSettings& lora,
                                                     const std::vector<LogicalTensor>& tensors) {
  LS_TRY(CheckPeftConfig(Cat(folder, "/", kAdapterConfigFile), lora));
  const std::string path = Cat(folder, "/", kAdapterWeightsFile);
  LS_ASSIGN(const StoredTensors stored, ReadSafetensors(path));
  StoredTensors left = stored;
  StoredTensors by_name;  // of the adapters
  const std::vector<const LogicalTensor*> adapted = AdaptedWeights(tensors);
  for (const LogicalTensor* weight : adapted) {
    for (const char matrix : {'A', 'B'}) {
      const PeftTensor wanted = PeftTensor::Of(*weight, matrix, lora.rank, adapted);
      const auto found = stored.find(wanted.name);
      if (found == stored.end())
        return BadInput(path, " lacks ", wanted.name, ", which lora.targets asks for");
      if (found->second.shape != wanted.shape || !found->second.readable()) {
        return BadInput(path, " does not hold ", wanted.name, " as floats of the shape [",
                        Join(wanted.shape), "]; it is for another model");
      }
      by_name[AdapterName(*weight, matrix)] = MatrixOfMember(found->second, *weight, matrix);
      left.erase(wanted.name);
    }
  }
  if (!left.empty())
    return BadInput(path, " holds ", left.begin()->first, ", for which lora.targets has no place");

  std::vector<StoredTensor> matches;
  matches.reserve(tensors.size());
  for (const LogicalTensor& tensor : tensors) matches.push_back(by_name[tensor.name]);
  return matches;
}

std::vector<const LogicalTensor*> AdaptedWeights(const std::vector<LogicalTensor>& tensors) {
  std::set<std::string> adapters;
  for (const LogicalTensor& tensor : tensors) {
    if (tensor.is_adapter() && !tensor.only_in_training) adapters.insert(tensor.name);
  }
  std::vector<const LogicalTensor*> adapted;
  for (const LogicalTensor& tensor : tensors) {
    if (tensor.form != LogicalTensor::kVector && adapters.contains(AdapterName(tensor, 'A')))
      adapted.push_back(&tensor);
  }
  return adapted;
}

StatusOr<std::string> PeftConfig(const Model& model, const std::string& base) {
  const LoraSettings& lora = model.lora;
  const Family& family = *model.spec->family;
  const std::vector<LogicalTensor>& tensors = model.graph->tensors;
  const std::vector<const LogicalTensor*> adapted = AdaptedWeights(tensors);
  const std::regex beyond_peft(family.beyond_peft);
  for (const LogicalTensor* weight : adapted) {
    if (!std::regex_match(LinearName(*weight), beyond_peft)) continue;
    return BadInput(
        "peft loads no adapter for ", LinearName(*weight), " of ", family.name,
        "; export without --adapter, which merges them, or leave it out of lora.targets");
  }

  // The last word of a name stands for all linears that have it, if all of those are adapted.
  std::map<std::string, int64_t> unadapted;
  for (const LogicalTensor& tensor : tensors) {
    if (tensor.form != LogicalTensor::kVector && !tensor.only_in_training)
      ++unadapted[LastWordOf(LinearName(tensor))];
  }
  for (const LogicalTensor* weight : adapted) --unadapted[LastWordOf(LinearName(*weight))];

  // Where files stack the experts, transformers has no module for one, nor for their router.
  const bool stacked = std::ranges::any_of(tensors, &LogicalTensor::stack_size);
  std::set<std::string> modules;
  std::set<std::string> parameters;
  bool transposed = false;
  for (const LogicalTensor* weight : adapted) {
    if (weight->stack_size > 0 || (stacked && weight->use == LogicalTensor::kRouter)) {
      parameters.insert(weight->StoredName());
      continue;
    }
    const std::string word = LastWordOf(LinearName(*weight));
    modules.insert(unadapted[word] == 0 ? word : PeftTargetOf(*weight, family));
    transposed |= weight->form == LogicalTensor::kTransposed;
  }

  Json config = {
      {"peft_type", "LORA"},      {"task_type", "CAUSAL_LM"},     {"base_model_name_or_path", base},
      {"r", lora.rank},           {"lora_alpha", lora.alpha},     {"lora_dropout", 0.0},
      {"bias", "none"},           {"fan_in_fan_out", transposed}, {"inference_mode", true},
      {"target_modules", modules}};
  // Some loaders take alpha for a whole number.
  if (const auto whole = static_cast<int64_t>(lora.alpha); static_cast<double>(whole) == lora.alpha)
    config["lora_alpha"] = whole;
  if (!parameters.empty()) config["target_parameters"] = parameters;
  return config.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace lockstep
