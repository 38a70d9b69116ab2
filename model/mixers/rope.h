#pragma once

#include <cstdint>
#include <optional>

#include "config/settings.h"
#include "core/status.h"
#include "graph/ops/rope.h"
#include "model/traits.h"

namespace lockstep {

// Rotary positions. The fields mean what those of transformers' rope_parameters do.
struct RopeSpec {
  enum Scaling { kNone, kLinear, kLlama3, kYarn };

  // For heads of that width, of which the first `share` turns.
  RopeOptions OptionsFor(int64_t head_dim) const;
  // What YaRN multiplies the scores of MLA by.
  double ScoreFactor() const;
  Status Override(const ModelSettings& s);
  void Describe(Traits& traits) const;

  double theta = 10000;
  bool theta_is_set = false;  // by model.rope_theta
  bool local = false;         // the base of the windowed blocks alone, which that key leaves be
  double share = 1;
  Scaling scaling = kNone;
  double factor = 1;
  int64_t original_positions = 8192;
  // Pairs that turn more than `high` times within the original positions are not scaled, and those
  // that turn fewer than `low` times are in full.
  double low = 1;
  double high = 4;
  // YaRN's own.
  bool truncate = true;
  std::optional<double> attention_factor;
  double mscale = 0;
  double mscale_all_dim = 0;
};

}  // namespace lockstep
