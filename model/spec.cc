#include "model/spec.h"

#include <cmath>

#include "graph/ops/norm.h"

namespace lockstep {

Value NormSpec::Apply(const Builder& b, Value x) const {
  return kind == kRms ? RmsNorm(b, x, eps, offset) : LayerNorm(b, x, eps);
}

Builder ModelSpec::ToResidual(const Builder& b) const {
  return scaled_init ? b.ScaleInit(1 / std::sqrt(2 * static_cast<float>(blocks.size()))) : b;
}

Traits ModelSpec::Describe() const {
  Traits traits;
  if (!architecture.empty()) traits.Add("architecture", architecture);
  if (!own_fields.empty()) traits.Add("config.json", own_fields);
  traits.Add("model.layers", blocks.size());
  traits.Add("model.hidden", hidden);
  traits.Add("model.vocab", vocab);
  traits.Add("positions", learned_positions);
  traits.Add("tied", tied);
  traits.Add("norm", norm.kind == NormSpec::kRms ? "RMSNorm" : "LayerNorm");
  traits.Add("norm_eps", norm.eps);
  if (norm.offset != 0) traits.Add("norm offset", norm.offset);
  if (scaled_embedding) traits.Add("scaled embedding", true);
  if (logit_cap > 0) traits.Add("final_logit_softcapping", logit_cap);
  if (mtp_layers > 0) traits.Add("model.mtp_layers", mtp_layers, Traits::kOnTraining);
  for (const auto branch : {&BlockSpec::mixer, &BlockSpec::feed_forward}) {
    std::map<std::string, std::vector<size_t>> users;
    for (size_t i = 0; i < blocks.size(); ++i) {
      const BranchSpec& own = blocks[i].*branch;
      if (!own.exists()) continue;
      users[own.part].push_back(i);
      traits.Add("norms", Cat(own.norm_before, "+", own.norm_after));
    }
    for (const auto& [name, indices] : users) {
      parts.Get(name).Describe(*this, traits);
      if (name != (blocks.back().*branch).part)
        traits.Add("blocks with " + name, Cat("[", Join(indices), "]"));
    }
  }
  traits.Add("dropout", Cat(embedding_dropout.value_or(0), "/", residual_dropout.value_or(0)),
             Traits::kOnTraining);
  traits.Add("init", Cat(init_stddev, "/", scaled_init), Traits::kOnTraining);
  return traits;
}

}  // namespace lockstep
