#include "model/hf/common_fields.h"

namespace lockstep::families::smollm3 {
namespace {

// A Llama of which some blocks have no rotary positions (NoPE).
void Config(ConfigTable& t, ModelSpec& m) {
  t.Defaults(R"({"vocab_size": 128256, "hidden_size": 2048, "num_hidden_layers": 36,
                 "num_attention_heads": 16, "num_key_value_heads": 4, "rope_theta": 2e6,
                 "tie_word_embeddings": true})");
  LlamaFields(t, m);
  AttentionBiasField(t, m);
  t.Note("pad_token_id", nullptr);  // or else the class would take an ordinary token for padding
  t.Flag("mlp_bias", MlpOf(m).bias, false);

  // Despite its name, the list has a 1 for each block that does have them.
  const std::string nope = ", NoPE";
  const int64_t interval = std::max<int64_t>(t.Given("no_rope_layer_interval", 4), 1);
  std::vector<int64_t> has_rope;
  for (const BlockSpec& block : m.blocks) {
    const bool lacks =
        t.reading() ? (block.index + 1) % interval == 0 : block.mixer.part.ends_with(nope);
    has_rope.push_back(lacks ? 0 : 1);
  }
  t.List("no_rope_layers", has_rope);
  if (t.Enables("use_sliding_window", HasWindow(m)))
    WindowFields(t, m, {.in_block = [&](int64_t i) { return has_rope[i] == 0; }});
  for (BlockSpec& block : m.blocks) {
    if (!t.reading() || has_rope[block.index] != 0) continue;
    const AttentionSpec usual = m.parts.Get<AttentionSpec>(block.mixer.part);
    (m.parts.Edit<AttentionSpec>(block.mixer.part += nope) = usual).rope.reset();
  }
}

constexpr const char* k3b = R"({
    "rope_theta": 5e6, "max_position_embeddings": 65536, "bos_token_id": 128000,
    "eos_token_id": 128001})";

}  // namespace

Family Define() {
  return {.name = "SmolLM3",
          .class_name = "SmolLM3ForCausalLM",
          .config = Config,
          .presets = {{"smollm3-3b", k3b}}};
}

}  // namespace lockstep::families::smollm3
