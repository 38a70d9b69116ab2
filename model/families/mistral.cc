#include "model/hf/common_fields.h"

namespace lockstep::families::mistral {
namespace {

// A Llama without biases, and with a sliding window.
void Config(ConfigTable& t, ModelSpec& m) {
  t.Defaults(R"({"num_key_value_heads": 8, "intermediate_size": 14336})");
  LlamaFields(t, m);
  WindowFields(t, m, {.window = 4096});
}

// Version 0.3, which has dropped the window.
constexpr const char* k7b = R"({
    "vocab_size": 32768, "rms_norm_eps": 1e-5, "rope_theta": 1e6, "sliding_window": null,
    "max_position_embeddings": 32768, "bos_token_id": 1, "eos_token_id": 2})";

}  // namespace

Family Define() {
  return {.name = "Mistral",
          .class_name = "MistralForCausalLM",
          .config = Config,
          .presets = {{"mistral-7b", k7b}}};
}

}  // namespace lockstep::families::mistral
