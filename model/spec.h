#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "model/part.h"

// A model's description. Only model/ reads it; all other code asks the Graph that it builds.
namespace lockstep {

struct Family;

// The names of the usual parts.
inline constexpr const char* kFullAttention = "full_attention";
inline constexpr const char* kSlidingAttention = "sliding_attention";
inline constexpr const char* kMlp = "mlp";
inline constexpr const char* kMoe = "moe";

// One residual branch: x + after(part(before(x))). A norm slot without a name is empty, and a block
// may lack one of its two branches.
struct BranchSpec {
  bool exists() const { return !part.empty(); }

  std::string part;
  std::string norm_before;
  std::string norm_after;
};

struct BlockSpec {
  bool has_experts() const { return feed_forward.part == kMoe; }

  BranchSpec mixer = {kFullAttention, "input_layernorm"};
  BranchSpec feed_forward = {kMlp, "post_attention_layernorm"};
  int64_t index = 0;  // in the whole model, of which a plan may take a sample
};

struct NormSpec {
  enum Kind { kRms, kLayer };

  Value Apply(const Builder& b, Value x) const;

  Kind kind = kRms;
  float eps = 1e-5;
  float offset = 0;  // of the gains from their stored weights
};

// The scopes of what lies outside the blocks.
struct FrameNames {
  std::string embedding = "model.embed_tokens";
  std::string positions;
  std::string dropout;
  std::string blocks = "model.layers";
  std::string final_norm = "model.norm";
  std::string head = "lm_head";
};

struct ModelSpec {
  Traits Describe() const;
  // The builder of a projection whose output joins the residual stream.
  Builder ToResidual(const Builder& b) const;

  const Family* family = nullptr;
  std::string architecture;  // if a program registered it
  std::string own_fields;    // of such a program's config.json, as JSON

  int64_t hidden = 1;
  int64_t vocab = 1;
  int64_t learned_positions = 0;
  int64_t max_positions = 0;  // the context that it was made for, if known
  bool tied = false;
  bool scaled_embedding = false;  // by the root of the hidden width
  double logit_cap = 0;
  bool transposed = false;  // files hold the linears' weights as [in, out]
  NormSpec norm;
  FrameNames names;
  Parts parts;
  std::vector<BlockSpec> blocks;

  // Absent where the family has no such dropout. model.dropout replaces only the others.
  std::optional<float> embedding_dropout;
  std::optional<float> residual_dropout;
  std::optional<float> set_dropout;  // model.dropout, for the rates in a program's own code
  float init_stddev = 0.02;
  bool scaled_init = false;
  int64_t mup_base_hidden = 0;  // 0 is the standard parametrisation
  float z_loss_weight = 0;
  int64_t mtp_layers = 0;         // that are trained
  int64_t stored_mtp_layers = 0;  // that its files may hold
  float mtp_weight = 0;
};

}  // namespace lockstep
