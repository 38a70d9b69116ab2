#pragma once

#include <cstdint>
#include <vector>

#include "model/traits.h"

namespace lockstep {

struct RopeSpec {
  enum Scaling { kNone, kLinear, kLlama3 };

  // Radians a position, for each pair of a head's elements.
  std::vector<float> Frequencies(int64_t head_dim) const;
  void Describe(Traits& traits) const;

  double theta = 10000;
  bool theta_is_set = false;  // by model.rope_theta
  Scaling scaling = kNone;
  double factor = 1;
  // With kLlama3, wavelengths between original_positions / high and / low are scaled in part.
  double low = 1;
  double high = 4;
  int64_t original_positions = 8192;
};

}  // namespace lockstep
