#include "model/hf/hf_config.h"

#include <algorithm>
#include <cmath>

#include "core/io/file.h"
#include "core/json.h"
#include "model/hf/hf_weights.h"

namespace lockstep {
namespace {

// Typed reads of a JSON object, where null is absent. The first error goes to `status`.
class Fields {
 public:
  Fields(Json object, Status& status) : object_(std::move(object)), status_(status) {}

  bool Has(const char* name) const { return !Get(name).is_null(); }
  Json Get(const char* name) const { return object_.value(name, Json()); }
  const Json& all() const { return object_; }

  double Number(const char* name, double otherwise, double min, double max) const {
    const Json value = Get(name);
    if (value.is_null()) return otherwise;
    if (value.is_number() && value >= min && value <= max) return value;
    Refuse(name, Cat("it must be a number from ", min, " to ", max));
    return min;
  }
  int64_t Size(const char* name, int64_t otherwise, double max = 1 << 24) const {
    const double value = Number(name, static_cast<double>(otherwise), 1, max);
    if (value != std::floor(value)) Refuse(name, "it must be a whole number");
    return static_cast<int64_t>(value);
  }
  float Fraction(const char* name, double otherwise) const {
    return static_cast<float>(Number(name, otherwise, 0, 0.999999));
  }
  bool Flag(const char* name, bool otherwise) const {
    if (Has(name) && !Get(name).is_boolean()) Refuse(name, "it must be true or false");
    return Get(name).is_boolean() ? Get(name).get<bool>() : otherwise;
  }
  Fields Object(const char* name) const {
    if (Has(name) && !Get(name).is_object()) Refuse(name, "it must be an object");
    return {Get(name).is_object() ? Get(name) : Json::object(), status_};
  }

  // With other defaults.
  Fields Over(Json defaults) const {
    defaults.update(object_);
    return {std::move(defaults), status_};
  }

  Fields Without(const char* name) const {
    Json rest = object_;
    rest.erase(name);
    return {std::move(rest), status_};
  }

  // The field must be absent or have one of these values.
  void Only(const char* name, const std::vector<Json>& allowed) const {
    if (!Has(name) || std::ranges::count(allowed, Get(name)) > 0) return;
    Refuse(name, allowed.empty() ? "that is not supported"
                                 : Cat("Lockstep supports only ", Join(allowed)));
  }
  void Refuse(const char* name, const std::string& why) const {
    status_.Update(BadInput(name, " is ", Get(name).dump(-1, ' ', true).substr(0, 80), "; ", why));
  }

 private:
  Json object_;
  Status& status_;
};

// transformers 4 writes rope_theta and rope_scaling; 5 puts all of it in rope_parameters.
RopeConfig ReadRope(const Fields& config) {
  const char* name = config.Get("rope_scaling").empty() ? "rope_parameters" : "rope_scaling";
  const Fields f = config.Object(name);
  if (std::ranges::any_of(f.all(), &Json::is_object))
    config.Refuse(name, "rotary positions by layer type are not supported");
  const char* type = f.Has("rope_type") ? "rope_type" : "type";
  f.Only(type, {"default", "linear", "llama3"});
  f.Only("partial_rotary_factor", {1});
  config.Only("partial_rotary_factor", {1});

  RopeConfig rope;
  rope.theta = f.Number("rope_theta", config.Number("rope_theta", 1e4, 1, 1e15), 1, 1e15);
  if (f.Get(type) != "linear" && f.Get(type) != "llama3") return rope;
  if (!f.Has("factor")) f.Refuse("factor", "scaled rotary positions need one");
  rope.factor = f.Number("factor", 1, 1e-3, 1e6);
  rope.scaling = f.Get(type) == "linear" ? RopeConfig::kLinear : RopeConfig::kLlama3;
  rope.low = f.Number("low_freq_factor", rope.low, 1e-3, 1e6);
  rope.high = f.Number("high_freq_factor", rope.high, rope.low, 1e6);
  const char* original = "original_max_position_embeddings";
  rope.original_positions =
      (config.Has(original) ? config : f)
          .Size(original, config.Size("max_position_embeddings", 2048, 1e9), 1e9);
  return rope;
}

// Here null is not absent: it means no window. Blocks from `first` on have it, unless layer_types
// says which.
void ReadWindow(const Fields& f, int64_t otherwise, int64_t first, ModelConfig& c) {
  const bool given = f.all().contains("sliding_window");
  c.window = f.Size("sliding_window", given ? 0 : otherwise, 1e12);
  const Json types = f.Get("layer_types");
  for (int64_t layer = 0; layer < c.layers; ++layer) {
    const bool listed = types.is_array() && layer < std::ssize(types);
    if (listed ? types[layer] == "full_attention" : layer < first) c.full_layers.push_back(layer);
  }
  if (std::ssize(c.full_layers) == c.layers) c.window = 0;
  if (c.window == 0) c.full_layers.clear();
}

// transformers' classes for Mixtral and Qwen3-MoE give every block the window.
void ReadWindowOfAllBlocks(const Fields& f, int64_t otherwise, ModelConfig& c) {
  ReadWindow(f.Without("layer_types"), otherwise, 0, c);
}

void CheckLayerTypes(const Fields& f, const ModelConfig& c) {
  for (const Json& type : f.Get("layer_types")) {
    if (type == "sliding_attention" && c.window == 0) {
      f.Refuse("layer_types", "this config has no sliding window for those blocks");
    } else if (type != "sliding_attention" && type != "full_attention") {
      f.Refuse("layer_types", "Lockstep supports only full_attention and sliding_attention");
    }
  }
}

ModelConfig ReadLlama(const Fields& f, const std::string& type) {
  const bool llama = type == "llama";
  ModelConfig c;
  c.layers = f.Size("num_hidden_layers", 32, 4096);
  c.hidden = f.Size("hidden_size", 4096);
  c.heads = f.Size("num_attention_heads", 32);
  c.kv_heads = f.Size("num_key_value_heads", c.heads);
  c.head_dim = f.Size("head_dim", type == "qwen3" ? 128 : c.hidden / c.heads);
  c.ffn = f.Size("intermediate_size", llama ? 11008 : 22016);
  c.vocab = f.Size("vocab_size", llama ? 32000 : 151936);
  c.tied = f.Flag("tie_word_embeddings", false);
  c.out_bias = type != "qwen2" && f.Flag("attention_bias", false);
  c.qkv_bias = type == "qwen2" || c.out_bias;
  c.mlp_bias = llama && f.Flag("mlp_bias", false);
  c.qk_norm = type == "qwen3";
  c.norm_eps = f.Fraction("rms_norm_eps", 1e-6);
  c.rope = ReadRope(f);
  c.dropout.attention = f.Fraction("attention_dropout", 0);
  f.Only("hidden_act", {"silu", "swish"});
  return c;
}

ModelConfig ReadQwen(const Fields& f, const std::string& type) {
  ModelConfig c = ReadLlama(f, type);
  if (f.Flag("use_sliding_window", false))
    ReadWindow(f, 4096, static_cast<int64_t>(f.Number("max_window_layers", 28, 0, 1e9)), c);
  return c;
}

// A Llama that has no biases, with the defaults of Mistral's and Mixtral's classes.
ModelConfig ReadWithoutBiases(const Fields& f) {
  ModelConfig c =
      ReadLlama(f.Over({{"num_key_value_heads", 8}, {"intermediate_size", 14336}}), "llama");
  c.qkv_bias = c.out_bias = c.mlp_bias = false;
  return c;
}

ModelConfig ReadMistral(const Fields& f) {
  ModelConfig c = ReadWithoutBiases(f);
  ReadWindow(f, 4096, 0, c);
  return c;
}

int64_t ReadExperts(const Fields& f, int64_t otherwise) {
  return f.Size("num_local_experts", f.Size("num_experts", otherwise, kMaxExperts), kMaxExperts);
}

std::vector<int64_t> ReadDenseLayers(const Fields& f, int64_t layers) {
  const Json listed = f.Has("mlp_only_layers") ? f.Get("mlp_only_layers") : Json::array();
  if (!listed.is_array() || !std::ranges::all_of(listed, &Json::is_number_integer)) {
    f.Refuse("mlp_only_layers", "it must be a list of whole numbers");
  }
  const int64_t step = f.Size("decoder_sparse_step", 1);
  std::vector<int64_t> dense;
  for (int64_t layer = 0; layer < layers; ++layer) {
    if ((layer + 1) % step != 0 || std::ranges::count(listed, Json(layer)) > 0)
      dense.push_back(layer);
  }
  return dense;
}

ModelConfig ReadMixtral(const Fields& f) {
  ModelConfig c = ReadWithoutBiases(f.Over({{"rms_norm_eps", 1e-5}, {"rope_theta", 1e6}}));
  c.routing.experts = ReadExperts(f, 8);
  c.routing.top_k = f.Size("num_experts_per_tok", 2);
  c.expert_ffn = c.ffn;
  f.Only("router_jitter_noise", {0});
  ReadWindowOfAllBlocks(f, 0, c);
  return c;
}

ModelConfig ReadQwen3Moe(const Fields& given) {
  const Fields f = given.Over({{"num_hidden_layers", 24},
                               {"hidden_size", 2048},
                               {"num_key_value_heads", 4},
                               {"intermediate_size", 6144}});
  ModelConfig c = ReadLlama(f, "qwen3");
  c.head_dim = f.Size("head_dim", c.hidden / c.heads);
  c.routing.experts = ReadExperts(f, 128);
  c.routing.top_k = f.Size("num_experts_per_tok", 8);
  c.routing.normalize = f.Flag("norm_topk_prob", false);
  c.expert_ffn = f.Size("moe_intermediate_size", 768);
  c.dense_layers = ReadDenseLayers(f, c.layers);
  if (f.Flag("use_sliding_window", false)) ReadWindowOfAllBlocks(f, 4096, c);
  return c;
}

// Qwen3-MoE's fields, and those for what transformers has no class of.
ModelConfig ReadOwnMoe(const Fields& f) {
  ModelConfig c = ReadQwen3Moe(f);
  c.qk_norm = f.Flag("qk_norm", true);
  c.qkv_bias = f.Flag("qkv_bias", c.out_bias);
  c.mlp_bias = f.Flag("mlp_bias", false);
  c.shared_experts = static_cast<int64_t>(f.Number("n_shared_experts", 0, 0, kMaxExperts));
  c.routing.biased = f.Flag("router_bias", false);
  c.routing.sigmoid = f.Get("scoring_func") == "sigmoid";
  f.Only("scoring_func", {"softmax", "sigmoid"});
  return c;
}

ModelConfig ReadGpt2(const Fields& f) {
  ModelConfig c{.family = ModelConfig::kGpt2};
  c.layers = f.Size("num_hidden_layers", f.Size("n_layer", 12, 4096), 4096);
  c.hidden = f.Size("hidden_size", f.Size("n_embd", 768));
  c.heads = c.kv_heads = f.Size("num_attention_heads", f.Size("n_head", 12));
  c.head_dim = c.hidden / c.heads;
  c.ffn = f.Size("n_inner", 4 * c.hidden);
  c.vocab = f.Size("vocab_size", 50257);
  c.positions = f.Size("max_position_embeddings", f.Size("n_positions", 1024));
  c.tied = f.Flag("tie_word_embeddings", true);
  c.norm_eps = f.Fraction("layer_norm_epsilon", 1e-5);
  c.dropout = {f.Fraction("attn_pdrop", 0.1), f.Fraction("embd_pdrop", 0.1),
               f.Fraction("resid_pdrop", 0.1)};
  f.Only("activation_function", {"gelu_new", "gelu_pytorch_tanh", "gelu_fast"});
  f.Only("scale_attn_weights", {true});
  f.Only("scale_attn_by_inverse_layer_idx", {false});
  f.Only("add_cross_attention", {false});
  return c;
}

ModelConfig ReadRegistered(const Fields& f) {
  ModelConfig c = f.Has("num_experts") ? ReadOwnMoe(f) : ReadLlama(f, "llama");
  if (f.Get("architecture").is_string()) c.architecture = f.Get("architecture");
  if (c.architecture.empty()) f.Refuse("architecture", "it must be a name");
  return c;
}

// One id or a list. It does not change the model, so anything else counts as none.
std::vector<int64_t> ReadIds(const Fields& f, const char* name) {
  std::vector<int64_t> ids;
  for (const Json& id : f.Get(name)) {
    if (id.is_number_unsigned() && id <= INT32_MAX) ids.push_back(id);
  }
  return ids;
}

// Fields that change the model in every one of transformers' classes.
void RefuseOtherMathematics(const Fields& f) {
  f.Only("quantization_config", {});
  if (f.all().value("is_causal", Json(true)) != true)
    f.Refuse("is_causal", "Lockstep has only causal attention");
  if (!f.Get("per_layer_config").empty())
    f.Refuse("per_layer_config", "blocks that differ in their fields are not supported");
  if (!f.Get("configuration_files").empty())
    f.Refuse("configuration_files", "copy the one that you mean to config.json");
  const Fields classes = f.Object("auto_map");
  if (classes.Has("AutoConfig") || classes.Has("AutoModel") ||
      classes.Has("AutoModelForCausalLM")) {
    f.Refuse("auto_map",
             "Lockstep cannot run a model's own code; if that computes what transformers' class "
             "does, remove the field");
  }
}

ModelConfig ReadType(const Fields& f, const std::string& type) {
  if (type == kRegisteredModelType) return ReadRegistered(f);
  if (type == "mixtral") return ReadMixtral(f);
  if (type == "qwen3_moe") return ReadQwen3Moe(f);
  if (type == kOwnModelType) return ReadOwnMoe(f);
  f.Only("num_experts", {0});
  f.Only("num_local_experts", {0});
  if (type == "gpt2") return ReadGpt2(f);
  if (type == "mistral") return ReadMistral(f);
  return type == "llama" ? ReadLlama(f, type) : ReadQwen(f, type);
}

}  // namespace

StatusOr<ModelConfig> ReadHuggingFaceConfig(const std::string& folder) {
  const std::string path = folder + "/config.json";
  LS_TRY(IsPresent(path).status());
  LS_ASSIGN(const std::string text, ReadText(path, kMaxJsonBytes));
  LS_ASSIGN(ModelConfig config, ParseHuggingFaceConfig(text, path));
  config.folder = folder;
  return config;
}

StatusOr<ModelConfig> ParseHuggingFaceConfig(std::string_view text, const std::string& source) {
  LS_ASSIGN(const Json json, ParseJsonObject(text, source));
  Status status;
  const Fields f(json, status);
  if (!f.Has("model_type")) return BadInput(source, " has no model_type");
  f.Only("model_type", {"gpt2", "llama", "mistral", "qwen2", "qwen3", "mixtral", "qwen3_moe",
                        kOwnModelType, kRegisteredModelType});
  RefuseOtherMathematics(f);
  LS_TRY(Within(source, status));

  ModelConfig config = ReadType(f, f.Get("model_type"));
  if (config.routing.experts > 0)
    config.routing.balance_weight = f.Number("router_aux_loss_coef", 0.001, 0, 1e6);
  CheckLayerTypes(f, config);
  config.eos = ReadIds(f, "eos_token_id");
  if (const auto starts = ReadIds(f, "bos_token_id"); !starts.empty()) config.bos = starts[0];
  config.init_stddev = f.Fraction("initializer_range", 0.02);
  LS_TRY(Within(source, status));
  return config;
}

StatusOr<ModelConfig> ModelOfFiles(std::shared_ptr<const ModelFiles> files,
                                   const std::string& source) {
  LS_ASSIGN(ModelConfig config, ParseHuggingFaceConfig(files->at("config.json"), source));
  config.saved_files = std::move(files);
  return config;
}

bool HasTokenizer(const ModelConfig& model) {
  const auto holds = [&](const char* name) {
    if (model.saved_files) return model.saved_files->contains(name);
    return !model.folder.empty() && Exists(model.folder + "/" + name);
  };
  return holds("tokenizer.json") || holds("tokenizer.model") || holds("vocab.json");
}

}  // namespace lockstep
