#pragma once

#include <cmath>

#include "model/spec.h"

// The recurrent mixers. Each projects queries, keys and values, runs them through short
// convolutions and a recurrence, and gates and normalises its output.
namespace lockstep {

inline constexpr const char* kGatedDeltaNet = "gated_delta_net";
inline constexpr const char* kKda = "kda";
inline constexpr const char* kMamba2 = "mamba2";

// The sizes that all of them have. In Mamba-2 the queries are C, the keys B, the key heads groups,
// and the keys' width the size of the state.
struct LinearAttentionSpec : Part {
  Status Override(const ModelSettings& s, int64_t hidden_before, const ModelSpec& model) override;
  void Describe(const ModelSpec& model, Traits& traits) const override;
  virtual const char* kind() const = 0;

  Axis Keys() const { return Axis::KvHeads(key_heads, key_dim); }
  Axis Values() const { return Axis::Heads(heads, head_dim); }
  float QueryScale() const { return 1 / std::sqrt(static_cast<float>(key_dim)); }

  int64_t heads = 1;  // of values
  int64_t head_dim = 1;
  int64_t key_heads = 1;
  int64_t key_dim = 1;
  int64_t conv_taps = 4;
};

// Qwen's: the delta rule, with a decay for each head.
struct GatedDeltaNetSpec : PartOf<GatedDeltaNetSpec, LinearAttentionSpec> {
  GatedDeltaNetSpec() { scope = "linear_attn"; }

  const char* kind() const override { return fused ? "fused Gated DeltaNet" : "Gated DeltaNet"; }
  Value Build(const Builder& b, Value x, const ModelSpec& model) const override;

  // Qwen3-Next's projections, which hold all that belongs to a key head together.
  bool fused = false;
};

// Kimi Delta Attention: the delta rule, with a decay for each channel. Keys are shaped like values.
struct KdaSpec : PartOf<KdaSpec, LinearAttentionSpec> {
  KdaSpec() { scope = "self_attn"; }

  const char* kind() const override { return "KDA"; }
  Value Build(const Builder& b, Value x, const ModelSpec& model) const override;
  Status Override(const ModelSettings& s, int64_t hidden_before, const ModelSpec& model) override;
};

struct Mamba2Spec : PartOf<Mamba2Spec, LinearAttentionSpec> {
  Mamba2Spec() { scope = "mixer"; }

  const char* kind() const override { return "Mamba-2"; }
  Value Build(const Builder& b, Value x, const ModelSpec& model) const override;
  void Describe(const ModelSpec& model, Traits& traits) const override;

  bool bias = false;
  bool conv_bias = true;
  double least_step = 0;
  double most_step = INFINITY;
  InitialLaw initial_step = {InitialLaw::kTimeStep, 1e-3, 0.1, 1e-4};
  bool rescaled_init = true;  // the output projection starts smaller in a deeper model
};

// The model's part of any of these kinds, or null.
const LinearAttentionSpec* LinearAttentionOf(const ModelSpec& m);

}  // namespace lockstep
