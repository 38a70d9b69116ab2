#include "model/family.h"

// Kimi K2's files give DeepSeek-V3's architecture a name of their own. It exports as that.
namespace lockstep::families::kimi_k2 {

Family Define() {
  return {.name = "Kimi K2",
          .class_name = "DeepseekV3ForCausalLM",
          .config = [](ConfigTable& t, ModelSpec& m) { Families().at("deepseek_v3").config(t, m); },
          .loads_in_transformers = [](const ModelSpec&) { return false; },
          .published_with_code = true};
}

}  // namespace lockstep::families::kimi_k2
