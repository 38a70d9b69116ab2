#pragma once

#include "model/family.h"
#include "model/feed_forward/mlp.h"
#include "model/feed_forward/moe.h"
#include "model/mixers/attention.h"

// Groups of config.json's fields that many families share. The defaults are those of Llama's class.
namespace lockstep {

// The depth, the width, the heads, the vocabulary, weight tying and the initial deviation.
void FrameFields(ConfigTable& t, ModelSpec& m);
// The key-value heads, a head's width, the MLP's width, and attention's dropout.
void BlockFields(ConfigTable& t, ModelSpec& m);
// Rotary positions in every block, and the context that they were made for.
void RopeFields(ConfigTable& t, ModelSpec& m);
// Those three, with RMSNorm and SwiGLU: a Llama without biases.
void LlamaFields(ConfigTable& t, ModelSpec& m);
// A bias in all four of attention's projections, or in none.
void AttentionBiasField(ConfigTable& t, ModelSpec& m);

// Experts in every block.
void ExpertFields(ConfigTable& t, ModelSpec& m, int64_t experts, int64_t top_k);
// Experts as Qwen's classes have them, with a width of their own and a list of dense blocks.
void QwenExpertFields(ConfigTable& t, ModelSpec& m);
// Those, and all that Lockstep's experts can have beyond them.
void AllExpertFields(ConfigTable& t, ModelSpec& m);

struct WindowDefaults {
  int64_t window = 0;       // if sliding_window is absent; null means none
  int64_t first_block = 0;  // that has the window, unless layer_types says which do
  bool by_layer = true;     // false if the class gives every block the window all the same
};
// A sliding window. It comes after all of attention's other fields.
void WindowFields(ConfigTable& t, ModelSpec& m, const WindowDefaults& defaults);
bool HasWindow(const ModelSpec& m);

}  // namespace lockstep
