#pragma once

#include <optional>

#include "model/mixers/rope.h"
#include "model/spec.h"

namespace lockstep {

inline constexpr const char* kLatentAttention = "latent_attention";

// DeepSeek's multi-head latent attention (MLA): the keys and values, and mostly the queries too,
// are projected up from narrow latents.
struct LatentAttentionSpec : PartOf<LatentAttentionSpec> {
  LatentAttentionSpec() { scope = "self_attn"; }

  Value Build(const Builder& b, Value x, const ModelSpec& model) const override;
  Status Override(const ModelSettings& s, int64_t hidden_before, const ModelSpec& model) override;
  void Describe(const ModelSpec& model, Traits& traits) const override;

  int64_t heads = 1;
  int64_t q_latent = 0;  // 0 projects the queries straight from the hidden width
  int64_t kv_latent = 1;
  int64_t plain_dim = 1;  // a key's part without positions
  int64_t rotary_dim = 2;
  int64_t value_dim = 1;
  bool bias = false;
  bool interleaved = true;
  std::optional<RopeSpec> rope;  // without it, the rotary part is only shared
  float dropout = 0;
};

}  // namespace lockstep
