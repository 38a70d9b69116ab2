#pragma once

#include <memory>
#include <vector>

#include "config/settings.h"
#include "core/device/target.h"
#include "graph/graph.h"
#include "optim/optimizer.h"

namespace lockstep {

// How one logical tensor is trained. It is resolved once, and all later passes read it.
struct Policy {
  bool operator==(const Policy&) const = default;
  bool trained() const { return optimizer != nullptr; }
  const std::vector<Slot>& slots() const;
  int64_t saved_slots() const;
  bool factorizes() const;

  std::shared_ptr<const Optimizer> optimizer;
  StepOptions step;
  DType format = DType::kF32;  // of the weights that kernels read; the masters are f32
  bool in_blocks = false;      // whether they are in FP8 with an amax for each block
  bool frozen = false;         // nothing moves it, not even a router's rule
  bool in_nf4 = false;         // held in 4 bits, and widened to `format` for each use
};

// By logical tensor, from each one's use and group. `dtype` is that of the activations.
std::vector<Policy> ResolvePolicies(const Settings& settings, DType dtype, const Target& target,
                                    const std::vector<LogicalTensor>& tensors);

}  // namespace lockstep
