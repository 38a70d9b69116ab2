#include "model/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace lockstep {

std::vector<float> RopeFrequencies(const RopeConfig& rope, int64_t head_dim) {
  std::vector<float> frequencies;
  for (int64_t i = 0; i < head_dim; i += 2) {
    const double frequency =
        std::pow(rope.theta, -static_cast<double>(i) / static_cast<double>(head_dim));
    // Llama 3 leaves alone what turns often within the original context.
    double unscaled = 0;
    if (rope.scaling == RopeConfig::kLlama3) {
      const double turns =
          static_cast<double>(rope.original_positions) * frequency / (2 * std::numbers::pi);
      unscaled = std::clamp((turns - rope.low) / (rope.high - rope.low), 0.0, 1.0);
    }
    frequencies.push_back(static_cast<float>(frequency * std::lerp(1 / rope.factor, 1, unscaled)));
  }
  return frequencies;
}

}  // namespace lockstep
