#include "model/hf/hf_config_writer.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "model/hf/hf_config.h"

namespace lockstep {
namespace {

// 1e-05, and not the 9.99999974e-06 that the float holds.
Json Shortest(float value) {
  std::array<char, 32> text{};
  std::to_chars(text.begin(), text.end(), value);
  return Json::parse(text.data()).get<double>();
}

Json Gpt2Config(const ModelConfig& c) {
  return {{"architectures", {"GPT2LMHeadModel"}},
          {"model_type", "gpt2"},
          {"n_layer", c.layers},
          {"n_embd", c.hidden},
          {"n_head", c.heads},
          {"n_inner", c.ffn},
          {"n_positions", c.positions},
          {"n_ctx", c.positions},  // for llama.cpp
          {"activation_function", "gelu_new"},
          {"layer_norm_epsilon", Shortest(c.norm_eps)},
          {"attn_pdrop", Shortest(c.dropout.attention)},
          {"embd_pdrop", Shortest(c.dropout.embedding)},
          {"resid_pdrop", Shortest(c.dropout.residual)}};
}

// In the form of transformers 4, which 5 reads too.
Json RopeScaling(const RopeConfig& rope) {
  if (rope.scaling == RopeConfig::kNone) return nullptr;
  if (rope.scaling == RopeConfig::kLinear)
    return {{"rope_type", "linear"}, {"factor", rope.factor}};
  return {{"rope_type", "llama3"},
          {"factor", rope.factor},
          {"low_freq_factor", rope.low},
          {"high_freq_factor", rope.high},
          {"original_max_position_embeddings", rope.original_positions}};
}

// The model_type, and the start of its classes' names.
std::pair<const char*, const char*> TypeOf(const ModelConfig& c) {
  if (!c.architecture.empty()) return {kRegisteredModelType, "LockstepRegistered"};
  if (c.routing.experts > 0) {
    const RoutingConfig& r = c.routing;
    const bool known = !r.sigmoid && !r.biased && c.shared_experts == 0 && !c.mlp_bias;
    if (known && c.qk_norm) return {"qwen3_moe", "Qwen3Moe"};
    if (known && !c.qkv_bias && r.normalize && c.dense_layers.empty())
      return {"mixtral", "Mixtral"};
    return {kOwnModelType, "LockstepMoe"};
  }
  if (c.qk_norm) return {"qwen3", "Qwen3"};
  if (c.qkv_bias && !c.out_bias) return {"qwen2", "Qwen2"};
  // Llama's class has no window, and refuses a width that is no multiple of the heads.
  if ((c.window > 0 || c.hidden % c.heads != 0) && !c.out_bias && !c.mlp_bias)
    return {"mistral", "Mistral"};
  return {"llama", "Llama"};
}

Json LlamaConfig(const ModelConfig& c, int64_t positions) {
  const auto [type, name] = TypeOf(c);
  return {{"architectures", {Cat(name, "ForCausalLM")}},
          {"model_type", type},
          {"num_hidden_layers", c.layers},
          {"hidden_size", c.hidden},
          {"num_attention_heads", c.heads},
          {"num_key_value_heads", c.kv_heads},
          {"head_dim", c.head_dim},
          {"intermediate_size", c.ffn},
          {"max_position_embeddings", positions},
          {"hidden_act", "silu"},
          {"attention_bias", c.out_bias},
          {"mlp_bias", c.mlp_bias},
          {"rms_norm_eps", Shortest(c.norm_eps)},
          {"rope_theta", c.rope.theta},
          {"rope_scaling", RopeScaling(c.rope)},
          {"attention_dropout", Shortest(c.dropout.attention)}};
}

Json ExpertsConfig(const ModelConfig& c) {
  const RoutingConfig& r = c.routing;
  const std::string type = TypeOf(c).first;
  Json config = {{"num_experts_per_tok", r.top_k}, {"router_aux_loss_coef", r.balance_weight}};
  if (type == "mixtral") {
    config.update({{"num_local_experts", r.experts}, {"intermediate_size", c.expert_ffn}});
    return config;
  }
  config.update({{"num_experts", r.experts},
                 {"moe_intermediate_size", c.expert_ffn},
                 {"norm_topk_prob", r.normalize},
                 {"mlp_only_layers", c.dense_layers}});
  if (type == "qwen3_moe") return config;
  config.update({{"qk_norm", c.qk_norm},
                 {"qkv_bias", c.qkv_bias},
                 {"n_shared_experts", c.shared_experts},
                 {"router_bias", r.biased},
                 {"scoring_func", r.sigmoid ? "sigmoid" : "softmax"}});
  return config;
}

// Mistral's and Mixtral's classes take a window unless it is null, and Qwen's only if asked.
Json WindowConfig(const ModelConfig& c) {
  const std::string type = TypeOf(c).first;
  const bool always_read = type == "mistral" || type == "mixtral";
  if (c.window == 0) return always_read ? Json{{"sliding_window", nullptr}} : Json::object();
  Json config = {{"sliding_window", c.window}};
  if (!always_read) config["use_sliding_window"] = true;
  if (c.routing.experts > 0 || (always_read && c.full_layers.empty())) return config;
  for (int64_t layer = 0; layer < c.layers; ++layer) {
    const bool full = std::ranges::count(c.full_layers, layer) > 0;
    config["layer_types"].push_back(full ? "full_attention" : "sliding_attention");
  }
  return config;
}

}  // namespace

Json HuggingFaceConfig(const ModelConfig& c, int64_t positions) {
  Json config = c.family == ModelConfig::kGpt2 ? Gpt2Config(c) : LlamaConfig(c, positions);
  if (c.routing.experts > 0) config.update(ExpertsConfig(c));
  config.update(WindowConfig(c));
  config.update({{"vocab_size", c.vocab},
                 {"tie_word_embeddings", c.tied},
                 {"initializer_range", Shortest(c.init_stddev)}});
  if (!c.architecture.empty()) config["architecture"] = c.architecture;
  return config;
}

bool TransformersHasClassFor(const ModelConfig& c) {
  const std::string type = TypeOf(c).first;
  return type != kOwnModelType && type != kRegisteredModelType &&
         (type != "llama" || c.hidden % c.heads == 0);
}

}  // namespace lockstep
