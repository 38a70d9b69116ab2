#pragma once

#include "model/family.h"
#include "model/feed_forward/mlp.h"
#include "model/feed_forward/moe.h"
#include "model/hf/rope_fields.h"
#include "model/mixers/latent_attention.h"

// Groups of config.json's fields that many families share. The defaults are those of Llama's class.
namespace lockstep {

inline constexpr int64_t kMaxBlocks = 4096;

// The depth, the width, the vocabulary, weight tying and the initial deviation.
void FrameFields(ConfigTable& t, ModelSpec& m);
// The heads, the key-value heads, a head's width, the MLP's width, and attention's dropout.
void BlockFields(ConfigTable& t, ModelSpec& m);
// Those two, with rotary positions, RMSNorm and SwiGLU: a Llama without biases.
void LlamaFields(ConfigTable& t, ModelSpec& m);
// A bias in all four of attention's projections, or in none.
void AttentionBiasField(ConfigTable& t, ModelSpec& m);
// A flag for a norm on each head of the queries and keys.
void QkNormField(ConfigTable& t, const char* name, ModelSpec& m, bool otherwise);
// MLA, but for its positions and the blocks that have it.
LatentAttentionSpec& LatentFields(ConfigTable& t, ModelSpec& m);

// Experts in every block.
void ExpertFields(ConfigTable& t, ModelSpec& m, int64_t experts, int64_t top_k);
// Experts as Qwen's classes have them, with a width of their own and a list of dense blocks.
void QwenExpertFields(ConfigTable& t, ModelSpec& m);
// Those, and all that Lockstep's experts can have beyond them.
void AllExpertFields(ConfigTable& t, ModelSpec& m);
// Qwen's one shared expert, which has a width of its own and a sigmoid gate.
void GatedSharedExpertField(ConfigTable& t, ModelSpec& m, int64_t otherwise);
// Experts in every block, with sigmoid scores, a routing bias, groups and shared experts.
void GroupedExpertFields(ConfigTable& t, ModelSpec& m);
// Those as DeepSeek-V3 names them, after some dense blocks.
void DeepSeekExpertFields(ConfigTable& t, ModelSpec& m);

struct WindowDefaults {
  int64_t window = 0;  // if sliding_window is absent; null means none
  // Whether a block has the window, unless layer_types says. Without this, all do.
  std::function<bool(int64_t block)> in_block;
  bool by_layer = true;  // false if the class gives every block the window all the same
};
// A sliding window. It comes after all of attention's other fields.
void WindowFields(ConfigTable& t, ModelSpec& m, const WindowDefaults& defaults);
// The window of the dense Qwens, which a flag turns on for the later blocks.
void QwenWindowFields(ConfigTable& t, ModelSpec& m);
bool HasWindow(const ModelSpec& m);

// What some classes of transformers insist on.
bool HeadsDivideWidth(const ModelSpec& m);
bool HasSharedExperts(const ModelSpec& m);

}  // namespace lockstep
