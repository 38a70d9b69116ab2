#include "model/config.h"

#include <filesystem>

#include "core/file.h"
#include "kernels/norm.h"
#include "kernels/rope.h"
#include "model/hugging_face.h"
#include "model/presets.h"

namespace lockstep {
namespace {

StatusOr<ModelConfig> Find(const std::string& from) {
  std::vector<std::string> names;
  for (const Preset& preset : Presets()) {
    if (preset.name == from) return preset.config;
    names.push_back(preset.name);
  }
  if (from.empty()) {
    return BadInput("model.from is not set; give a Hugging Face folder, or one of ", Join(names));
  }
  const std::filesystem::path path = ExpandHome(from);
  if (!Exists(path)) {
    return BadInput("model.from=", from,
                    " is neither a folder nor a preset; the nearest preset is ",
                    Nearest(from, names));
  }
  if (path.filename() != "config.json") return ReadHuggingFaceConfig(path);
  return ReadHuggingFaceConfig(path.has_parent_path() ? path.parent_path() : ".");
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
  if (s.dropout) {
    const auto rate = static_cast<float>(*s.dropout);
    c.dropout = {rate, rate, rate};
  }
  c.scaled_init = s.init == Init::kAuto ? c.family == ModelConfig::kGpt2 : s.init == Init::kScaled;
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

}  // namespace

StatusOr<ModelConfig> ResolveModel(const ModelSettings& settings) {
  LS_ASSIGN(ModelConfig config, Find(settings.from));
  Override(settings, config);
  LS_TRY(CheckShape(config));
  return config;
}

std::string ModelConfig::Describe() const {
  return Cat(family == kGpt2 ? "gpt2" : "llama", " layers=", layers, " hidden=", hidden,
             " heads=", heads, "/", kv_heads, "x", head_dim, " ffn=", ffn, " vocab=", vocab,
             " positions=", positions, " tied=", tied, " biases=", qkv_bias, out_bias, mlp_bias,
             " qk_norm=", qk_norm, " eps=", norm_eps, " rope=", rope.theta, "/", rope.scaling, "/",
             rope.factor, "/", rope.low, "/", rope.high, "/", rope.original_positions,
             " dropout=", dropout.attention, "/", dropout.embedding, "/", dropout.residual,
             " init=", init_stddev, "/", scaled_init);
}

}  // namespace lockstep
