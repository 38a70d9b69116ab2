#pragma once

#include <cmath>
#include <cstdint>

#include "core/random.h"

namespace lockstep {

// A distribution of initial weights.
struct InitialLaw {
  enum Kind : uint8_t {
    kNormal,        // with a deviation of 1
    kUniform,       // from `low` to `high`
    kLogOfUniform,  // the logarithm of that
    kLogOfCount,    // log(1), log(2) and so on
    kTimeStep,  // softplus⁻¹ of a value whose logarithm is uniform, or of `least` if that is more
  };

  LS_PORTABLE float Draw(uint64_t key, uint64_t index) const {
    if (kind == kNormal) return Normal(key, index);
    if (kind == kLogOfCount) return logf(static_cast<float>(index + 1));
    const float share = Uniform(Philox(key, index, 0).word[0]);
    if (kind == kUniform) return low + share * (high - low);
    if (kind == kLogOfUniform) return logf(low + share * (high - low));
    const float step = fmaxf(low * powf(high / low, share), least);
    return step + logf(-expm1f(-step));
  }

  Kind kind = kNormal;
  float low = 0;
  float high = 0;
  float least = 0;
};

}  // namespace lockstep
