#include "model/mixers/rope.h"

#include <absl/strings/str_format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

namespace lockstep {

std::vector<float> RopeSpec::Frequencies(int64_t head_dim) const {
  std::vector<float> frequencies;
  for (int64_t i = 0; i < head_dim; i += 2) {
    const double frequency =
        std::pow(theta, -static_cast<double>(i) / static_cast<double>(head_dim));
    // Llama 3 leaves alone what turns often within the original context.
    double unscaled = 0;
    if (scaling == kLlama3) {
      const double turns =
          static_cast<double>(original_positions) * frequency / (2 * std::numbers::pi);
      unscaled = std::clamp((turns - low) / (high - low), 0.0, 1.0);
    }
    frequencies.push_back(static_cast<float>(frequency * std::lerp(1 / factor, 1, unscaled)));
  }
  return frequencies;
}

void RopeSpec::Describe(Traits& traits) const {
  const std::array scalings = {
      std::string("none"), Cat("linear/", factor),
      Cat("llama3/", factor, "/", low, "/", high, "/", original_positions)};
  traits.Add("model.rope_theta", absl::StrFormat("%.15g", theta), Traits::kBranchMay);
  traits.Add("rope_scaling", scalings[scaling], Traits::kBranchMay);
}

}  // namespace lockstep
