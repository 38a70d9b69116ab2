#include "model/config.h"

#include <absl/strings/str_format.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <iterator>
#include <numeric>

#include "core/io/file.h"
#include "kernels/norm.h"
#include "kernels/rope.h"
#include "model/hf/hf_config.h"
#include "model/hf/hf_weights.h"
#include "model/hf/hub_cache.h"
#include "model/model.h"
#include "model/presets.h"
#include "model/registry.h"

namespace lockstep {
namespace {

constexpr double kBalanceWeightOfNewExperts = 0.01;  // as in the Switch Transformer
constexpr int64_t kMaxExpertsInAll = 1 << 16;
constexpr std::string_view kPresetPrefix = "preset:";

// Those that the program registered come first.
std::vector<Preset> NamedModels() {
  std::vector<Preset> all;
  for (const auto& [name, architecture] : RegisteredArchitectures())
    all.push_back({name, architecture.defaults});
  std::ranges::move(Presets(), std::back_inserter(all));
  return all;
}

// params.json comes with Meta's own form of the weights.
bool IsModelFolder(const std::string& path) {
  return std::ranges::any_of(
      std::array{"config.json", "params.json", kWeightsFile, kWeightsIndexFile},
      [&](const char* name) { return IsPresent(Cat(path, "/", name)).value_or(true); });
}

StatusOr<ModelConfig> ReadFolder(const std::string& folder) {
  if (!IsFolder(folder))
    return BadInput("model.from=", folder, " is a file; name the folder that holds config.json");
  if (!Exists(folder + "/config.json")) LS_TRY(ReadWeights(folder).status());
  LS_ASSIGN(ModelConfig config, ReadHuggingFaceConfig(folder));
  // As in transformers, a head that was trained apart outweighs tie_word_embeddings.
  if (config.tied && HasOwnHead(folder)) config.tied = false;
  return config;
}

StatusOr<ModelConfig> Find(const std::string& from) {
  const bool only_preset = from.starts_with(kPresetPrefix);
  const std::string name = from.substr(only_preset ? kPresetPrefix.size() : 0);
  std::vector<std::string> names;
  for (const Preset& preset : NamedModels()) {
    names.push_back(preset.name);
    if (preset.name != name) continue;
    if (only_preset || !IsModelFolder(name)) return preset.config;
    return BadInput(name, " is both a preset and a model's folder; write ./", name,
                    " for the folder, or model.from=", kPresetPrefix, name, " for the preset");
  }
  if (from.empty()) {
    return BadInput("model.from is not set; give a Hugging Face folder, or one of ", Join(names));
  }
  const std::filesystem::path path = ExpandHome(from);
  LS_ASSIGN(const bool exists, IsPresent(path));
  if (exists && path.filename() != "config.json") return ReadFolder(path);
  if (exists) return ReadFolder(path.has_parent_path() ? path.parent_path() : ".");
  if (IsHubName(from)) {
    const StatusOr<std::string> snapshot = FindInHubCache(from);
    LS_TRY(Within("model.from", snapshot.status()));
    return ReadFolder(*snapshot);
  }
  const std::string nearest = name.find('/') == std::string::npos ? Nearest(name, names) : "";
  return BadInput(
      "model.from=", from, " is neither a folder nor a preset; ",
      nearest.empty() ? "the presets are " + Join(names) : "the nearest preset is " + nearest);
}

// Sizes that followed from others go on doing so, unless they are set too.
void Override(const ModelSettings& s, ModelConfig& c) {
  const bool heads_fill_width = c.heads * c.head_dim == c.hidden;
  const bool ungrouped = c.heads == c.kv_heads;
  const auto set = [](int64_t& field, int64_t value) { field = value > 0 ? value : field; };
  set(c.layers, s.layers);
  set(c.hidden, s.hidden);
  set(c.heads, s.heads);
  if (ungrouped) c.kv_heads = c.heads;
  if (heads_fill_width) c.head_dim = c.hidden / c.heads;
  set(c.kv_heads, s.kv_heads);
  set(c.head_dim, s.head_dim);
  set(c.ffn, s.ffn);
  set(c.vocab, s.vocab);
  std::erase_if(c.full_layers, [&](int64_t layer) { return layer >= c.layers; });
  if (std::ssize(c.full_layers) == c.layers) c.window = 0;
  if (s.dropout) {
    const auto rate = static_cast<float>(*s.dropout);
    c.dropout = {rate, rate, rate};
  }
  if (s.init_stddev > 0) c.init_stddev = static_cast<float>(s.init_stddev);
  c.scaled_init = s.init == Init::kAuto ? c.family == ModelConfig::kGpt2 : s.init == Init::kScaled;
}

Status OverrideRope(const ModelSettings& s, ModelConfig& c) {
  if (s.rope_theta == 0) return OkStatus();
  if (c.family == ModelConfig::kGpt2)
    return BadInput("model.rope_theta is set, but GPT-2 has learned positions, not rotary ones");
  if (!c.architecture.empty()) {
    return BadInput("model.rope_theta is set, but the architecture `", c.architecture,
                    "` gives its rotary base in its own code");
  }
  if (s.rope_theta < 1) return BadInput("model.rope_theta must be 1 or more, such as 500000");
  c.rope.theta = s.rope_theta;
  return OkStatus();
}

bool HasWeights(const ModelConfig& c) {
  const StatusOr<StoredTensors> weights = ReadWeights(c.folder);
  return c.saved_files || !weights.ok() || !weights->empty();
}

Status OverrideExperts(const ModelSettings& s, ModelConfig& c) {
  RoutingConfig& r = c.routing;
  if (r.experts == 0 && s.experts == 0) {
    const double rates = s.capacity_factor + s.router_aux_loss_coef.value_or(0) +
                         s.router_z_loss_coef + s.router_bias_rate;
    if (rates == 0 && s.top_k + s.expert_ffn + s.shared_experts.value_or(0) == 0 &&
        s.router == RouterScore::kAuto && !s.router_bias)
      return OkStatus();
    return BadInput(
        "settings for experts or a router are given, but the model has none; set model.experts");
  }
  if (r.experts == 0) r.balance_weight = kBalanceWeightOfNewExperts;
  if (s.experts > 0) r.experts = s.experts;
  // One score over its own sum is always 1, and the router would never learn. So a single expert is
  // weighted by its score, as in the Switch Transformer. Weights that were trained with one keep
  // their rule.
  const bool had_one = r.top_k == 1;
  if (s.top_k > 0) r.top_k = s.top_k;
  if (r.top_k == 1 && (!had_one || !HasWeights(c))) r.normalize = false;
  if (s.expert_ffn > 0) c.expert_ffn = s.expert_ffn;
  if (c.expert_ffn == 0) c.expert_ffn = c.ffn;
  c.shared_experts = s.shared_experts.value_or(c.shared_experts);
  if (s.dense_layers) {
    c.dense_layers.resize(*s.dense_layers);
    std::iota(c.dense_layers.begin(), c.dense_layers.end(), 0);
  }
  std::erase_if(c.dense_layers, [&](int64_t layer) { return layer >= c.layers; });
  if (s.router != RouterScore::kAuto) r.sigmoid = s.router == RouterScore::kSigmoid;
  r.capacity_factor = s.capacity_factor;
  r.balance_weight = s.router_aux_loss_coef.value_or(r.balance_weight);
  r.z_weight = s.router_z_loss_coef;
  r.bias_rate = s.router_bias_rate;
  r.biased = r.biased || s.router_bias || r.bias_rate > 0;

  if (c.family == ModelConfig::kGpt2)
    return BadInput("model.experts needs a model with gated MLPs, which GPT-2 is not");
  if (r.top_k > r.experts)
    return BadInput("model.top_k (", r.top_k, ") is more than model.experts (", r.experts, ")");
  if (r.experts * c.SparseLayers() > kMaxExpertsInAll) {
    return BadInput("model.experts (", r.experts, ") x ", c.SparseLayers(),
                    " layers is above the limit of ", kMaxExpertsInAll);
  }
  return OkStatus();
}

Status CheckShape(const ModelConfig& c) {
  if (c.heads % c.kv_heads != 0) {
    return BadInput("model.heads (", c.heads, ") must be a multiple of model.kv_heads (",
                    c.kv_heads, ")");
  }
  if (c.hidden > kernels::kMaxNormWidth) {
    return BadInput("model.hidden (", c.hidden, ") is above the limit of ", kernels::kMaxNormWidth);
  }
  if (c.head_dim < 1 || c.head_dim > kernels::kMaxHeadDim) {
    return BadInput("model.head_dim (", c.head_dim, ") must be from 1 to ", kernels::kMaxHeadDim);
  }
  if (c.family == ModelConfig::kLlama && c.head_dim % 2 != 0) {
    return BadInput("model.head_dim (", c.head_dim, ") must be even, for rotary positions");
  }
  if (c.family == ModelConfig::kGpt2 &&
      (c.heads * c.head_dim != c.hidden || c.kv_heads != c.heads)) {
    return BadInput("GPT-2 needs model.hidden (", c.hidden, ") = model.heads (", c.heads,
                    ") x model.head_dim (", c.head_dim, "), and model.kv_heads = model.heads");
  }
  return OkStatus();
}

Status CheckArchitecture(const ModelConfig& c) {
  if (c.architecture.empty()) return OkStatus();
  if (!RegisteredArchitectures().contains(c.architecture))
    return BadInput("model.from has the architecture `", c.architecture,
                    "`, which only the program that defines it can run");
  try {
    BuildGraph(c, DType::kF32, 1, 1);
    return OkStatus();
  } catch (const std::invalid_argument& error) {
    return BadInput("the architecture `", c.architecture, "`: ", error.what());
  }
}

}  // namespace

StatusOr<ModelConfig> ResolveModel(const ModelSettings& settings) {
  LS_ASSIGN(ModelConfig config, settings.saved_files ? ModelOfFiles(settings.saved_files,
                                                                    "the checkpoint's config.json")
                                                     : Find(settings.from));
  Override(settings, config);
  LS_TRY(OverrideRope(settings, config));
  LS_TRY(OverrideExperts(settings, config));
  LS_TRY(CheckShape(config));
  LS_TRY(CheckArchitecture(config));
  return config;
}

bool ModelConfig::IsSparse(int64_t layer) const {
  return routing.experts > 0 && std::ranges::count(dense_layers, layer) == 0;
}

int64_t ModelConfig::SparseLayers() const {
  return routing.experts > 0 ? layers - std::ssize(dense_layers) : 0;
}

std::vector<std::pair<std::string, std::string>> ModelConfig::Traits() const {
  const auto flag = [](bool value) { return value ? "true" : "false"; };
  const std::string built_in = family == kGpt2 ? "gpt2" : "llama";
  const std::array scalings = {
      std::string("none"), Cat("linear/", rope.factor),
      Cat("llama3/", rope.factor, "/", rope.low, "/", rope.high, "/", rope.original_positions)};
  return {{"family", architecture.empty() ? built_in : architecture},
          {"model.layers", Cat(layers)},
          {"model.hidden", Cat(hidden)},
          {"model.heads", Cat(heads)},
          {"model.kv_heads", Cat(kv_heads)},
          {"model.head_dim", Cat(head_dim)},
          {"model.ffn", SparseLayers() < layers ? Cat(ffn) : "unused"},
          {"model.vocab", Cat(vocab)},
          {"positions", Cat(positions)},
          {"tied", flag(tied)},
          {"qkv_bias", flag(qkv_bias)},
          {"out_bias", flag(out_bias)},
          {"mlp_bias", flag(mlp_bias)},
          {"qk_norm", flag(qk_norm)},
          {"norm_eps", Cat(norm_eps)},
          {"model.rope_theta", absl::StrFormat("%.15g", rope.theta)},
          {"rope_scaling", scalings[rope.scaling]},
          {"model.experts", Cat(routing.experts)},
          {"model.top_k", Cat(routing.top_k)},
          {"model.expert_ffn", Cat(expert_ffn)},
          {"model.shared_experts", Cat(shared_experts)},
          {"dense layers", Cat("[", Join(dense_layers), "]")},
          {"model.router", routing.sigmoid ? "sigmoid" : "softmax"},
          {"norm_topk_prob", flag(routing.normalize)},
          {"model.router_bias", flag(routing.biased)}};
}

std::string ModelConfig::Describe() const {
  std::string text;
  for (const auto& [name, value] : Traits()) text += Cat(name, "=", value, " ");
  return Cat(text, "dropout=", dropout.attention, "/", dropout.embedding, "/", dropout.residual,
             " balance=", routing.balance_weight, " init=", init_stddev, "/", scaled_init,
             " eos=", Join(eos), " window=", window);
}

}  // namespace lockstep
