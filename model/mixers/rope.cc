#include "model/mixers/rope.h"

#include <absl/strings/str_format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

namespace lockstep {
namespace {

double YarnTemperature(const RopeSpec& rope, double mscale) {
  return rope.factor <= 1 ? 1 : 1 + 0.1 * mscale * std::log(rope.factor);
}

// What multiplies the cosines and sines.
double AmplitudeOf(const RopeSpec& rope) {
  if (rope.scaling != RopeSpec::kYarn) return 1;
  if (rope.attention_factor) return *rope.attention_factor;
  if (rope.mscale == 0 || rope.mscale_all_dim == 0) return YarnTemperature(rope, 1);
  return YarnTemperature(rope, rope.mscale) / YarnTemperature(rope, rope.mscale_all_dim);
}

// The share of pair `pair`'s own frequency that stays. Llama 3 blends by the number of turns, and
// YaRN by the pair's index.
double UnscaledShare(const RopeSpec& rope, double pair, double dims, double frequency) {
  const double turns = static_cast<double>(rope.original_positions) / (2 * std::numbers::pi);
  if (rope.scaling == RopeSpec::kLlama3)
    return std::clamp((turns * frequency - rope.low) / (rope.high - rope.low), 0.0, 1.0);
  if (rope.scaling != RopeSpec::kYarn) return 0;
  const auto pair_with = [&](double n) {
    return dims * std::log(turns / n) / (2 * std::log(rope.theta));
  };
  const double first =
      std::max(rope.truncate ? std::floor(pair_with(rope.high)) : pair_with(rope.high), 0.0);
  const double last =
      std::min(rope.truncate ? std::ceil(pair_with(rope.low)) : pair_with(rope.low), dims - 1);
  return 1 - std::clamp((pair - first) / (first == last ? 0.001 : last - first), 0.0, 1.0);
}

}  // namespace

RopeOptions RopeSpec::OptionsFor(int64_t head_dim) const {
  RopeOptions options = {.factor = static_cast<float>(AmplitudeOf(*this))};
  const double dims = std::floor(static_cast<double>(head_dim) * share);
  for (int pair = 0; 2 * pair < dims; ++pair) {
    const double frequency = std::pow(theta, -2 * pair / dims);
    options.frequencies.push_back(static_cast<float>(
        frequency * std::lerp(1 / factor, 1, UnscaledShare(*this, pair, dims, frequency))));
  }
  return options;
}

double RopeSpec::ScoreFactor() const {
  return scaling == kNone ? 1 : std::pow(YarnTemperature(*this, mscale_all_dim), 2);
}

Status RopeSpec::Override(const ModelSettings& s) {
  if (s.rope_theta == 0 || local) return OkStatus();
  if (s.rope_theta < 1 || (s.rope_theta == 1 && scaling == kYarn))
    return BadInput("model.rope_theta must be 1 or more, and with YaRN above 1, such as 500000");
  theta = s.rope_theta;
  theta_is_set = true;
  return OkStatus();
}

void RopeSpec::Describe(Traits& traits) const {
  const std::string blend = Cat(factor, "/", low, "/", high, "/", original_positions);
  const std::array scalings = {
      std::string("none"), Cat("linear/", factor), "llama3/" + blend,
      Cat("yarn/", blend, "/", truncate, "/", AmplitudeOf(*this), "/", mscale_all_dim)};
  traits.Add("model.rope_theta", absl::StrFormat("%.15g", theta), Traits::kBranchMay);
  traits.Add("rope_scaling", scalings[scaling], Traits::kBranchMay);
  traits.Add("partial_rotary_factor", share);
}

}  // namespace lockstep
