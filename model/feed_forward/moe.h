#pragma once

#include <functional>

#include "graph/ops/moe.h"
#include "model/spec.h"

namespace lockstep {

inline constexpr int64_t kMaxExperts = 1024;  // of one block

// Routed experts, and beside them shared ones, which are one MLP like the model's.
struct MoeSpec : PartOf<MoeSpec> {
  MoeSpec() { scope = "mlp"; }

  Value Build(const Builder& b, Value x, const ModelSpec& model) const override;
  Status Override(const ModelSettings& s, int64_t hidden_before, const ModelSpec& model) override;
  void Describe(const ModelSpec& model, Traits& traits) const override;

  // The routed experts alone.
  Value Routed(const Builder& b, Value x, const ModelSpec& model) const;
  int64_t SharedWidth() const {
    return shared_width > 0 ? shared_width : shared_experts * experts.width;
  }

  RoutingOptions routing;
  ExpertOptions experts;  // a width of 0 is that of the model's MLP
  int64_t latent = 0;     // the width in which routed experts work; 0 is the hidden width
  int64_t shared_experts = 0;
  int64_t shared_width = 0;  // in place of their number
  bool shared_gate = false;
  std::string shared_scope = "shared_experts";
};

inline MoeSpec& MoeOf(ModelSpec& m) { return m.parts.Edit<MoeSpec>(kMoe); }

// Gives experts to the blocks that model.experts and model.dense_layers ask it for. It comes before
// the parts' own Override. `has_weights` says whether the model is a trained one.
Status PlaceExperts(const ModelSettings& s, const std::function<bool()>& has_weights, ModelSpec& m);

}  // namespace lockstep
