#pragma once

#include "model/spec.h"

namespace lockstep {

struct MlpSpec : PartOf<MlpSpec> {
  enum Activation { kSwiGlu, kGeGlu, kGelu, kSquaredRelu };
  struct Names {
    std::string gate = "gate_proj";
    std::string up = "up_proj";
    std::string down = "down_proj";
  };

  MlpSpec() { scope = "mlp"; }

  Value Build(const Builder& b, Value x, const ModelSpec& model) const override;
  Status Override(const ModelSettings& s, int64_t hidden_before, const ModelSpec& model) override;
  void Describe(const ModelSpec& model, Traits& traits) const override;

  int64_t width = 1;
  Activation activation = kSwiGlu;
  bool bias = false;
  Names names;
};

inline MlpSpec& MlpOf(ModelSpec& m) { return m.parts.Edit<MlpSpec>(kMlp); }

}  // namespace lockstep
