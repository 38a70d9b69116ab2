#include "model/files.h"

#include <array>
#include <charconv>

#include "core/disk.h"
#include "core/file.h"
#include "core/json.h"
#include "model/hugging_face.h"

namespace lockstep {
namespace {

constexpr int64_t kMaxFileBytes = 256 << 20;
constexpr std::array kCompanions = {"tokenizer.json",
                                    "tokenizer.model",
                                    "tokenizer_config.json",
                                    "special_tokens_map.json",
                                    "added_tokens.json",
                                    "vocab.json",
                                    "merges.txt",
                                    "chat_template.jinja",
                                    "generation_config.json"};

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
  return {"llama", "Llama"};
}

Json LlamaConfig(const ModelConfig& c, int64_t positions) {
  if (c.rope.scaling == RopeConfig::kLlama3) {
    positions =
        std::max(positions, c.rope.original_positions * static_cast<int64_t>(c.rope.factor));
  }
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
    config.update({{"num_local_experts", r.experts},
                   {"intermediate_size", c.expert_ffn},
                   {"sliding_window", nullptr}});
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

StatusOr<Json> Config(const ModelConfig& c, int64_t seq_len) {
  Json source = Json::object();
  if (!c.folder.empty()) {
    LS_ASSIGN(source, ReadJsonObject(c.folder + "/config.json"));
  }
  Json config = c.family == ModelConfig::kGpt2 ? Gpt2Config(c) : LlamaConfig(c, seq_len);
  if (c.routing.experts > 0) config.update(ExpertsConfig(c));
  config.update({{"vocab_size", c.vocab},
                 {"tie_word_embeddings", c.tied},
                 {"initializer_range", Shortest(c.init_stddev)}});
  if (!c.architecture.empty()) config["architecture"] = c.architecture;
  if (c.eos.size() == 1 && c.eos[0] < c.vocab) config["eos_token_id"] = c.eos[0];
  for (const char* key : {"bos_token_id", "eos_token_id", "pad_token_id"}) {
    if (source.contains(key)) config[key] = source[key];
  }
  if (const Json& reach = source["max_position_embeddings"];
      c.positions == 0 && reach.is_number_integer()) {
    config["max_position_embeddings"] = std::max(reach.get<int64_t>(), seq_len);
  }
  return config;
}

}  // namespace

StatusOr<std::map<std::string, std::string>> HuggingFaceFiles(const ModelConfig& model,
                                                              const TrainingFacts& facts) {
  LS_ASSIGN(const Json config, Config(model, facts.longest_sequence));
  std::map<std::string, std::string> files = {{"config.json", config.dump(2) + "\n"}};
  for (const char* name : kCompanions) {
    const std::string path = model.folder + "/" + name;
    if (model.folder.empty() || !Exists(path)) continue;
    LS_ASSIGN(const File file, File::Open(path, File::kRead));
    if (file.Size() > kMaxFileBytes)
      return BadInput(path, " is larger than the limit of ", HumanBytes(kMaxFileBytes));
    LS_ASSIGN(files[name], file.ReadAll());
  }
  return files;
}

}  // namespace lockstep
