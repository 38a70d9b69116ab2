#pragma once

#include "kernels/alignment.h"
#include "kernels/kernel.h"
#include "kernels/team.h"

namespace lockstep::kernels {

// y = max(x, 0)². With `dx` it is the backward pass, and reads `dy`.
//
// Experts' rows are also scaled by weights[entry], and those with a negative entry are left alone.
// Their backward pass writes y as well, which may be `dy`, and their dx may be x.
struct SquaredRelu {
  static constexpr const char* kName = "squared_relu";
  static constexpr Traits kTraits = {.kind = KernelKind::kActivation};

  In x;
  In dy;
  Out y;
  Out dx;
  In entries;    // i32, a row each
  In weights;    // f32, dense
  Out dweights;  // only at these entries

  int64_t tasks() const { return entries ? entries.rows : x.rows; }
  bool wide() const { return AllWide({x, dy, y, dx}); }

  // `Values` is kCount neighbours in a row, with the interface of kernels/cuda/pack.cuh.
  template <class Values, int kCount, class Team>
  LS_TASK void Row(int64_t row, Team team) const {
    const int entry = entries ? *entries.row<int>(row) : 0;
    if (entry < 0) return;
    const float weight = entries ? weights.data<float>()[entry] : 1;
    float dweight = 0;
    for (int64_t col = team.index() * kCount; col < x.cols; col += team.size() * kCount) {
      Values values = Values::Load(x, row, col);
      Values gradients = dx ? Values::Load(dy, row, col) : Values();
      for (int i = 0; i < kCount; ++i) {
        const float positive = values[i] < 0 ? 0 : values[i];
        dweight += gradients[i] * positive * positive;
        gradients[i] *= 2 * weight * positive;
        values[i] = weight * positive * positive;
      }
      if (y) values.Store(y, row, col);
      if (dx) gradients.Store(dx, row, col);
    }
    if (!dweights) return;
    dweight = team.Sum(dweight);
    if (team.index() == 0) dweights.data<float>()[entry] = dweight;
  }

  auto operands() { return std::tie(x, dy, entries, weights, y, dx, dweights); }
  void OnCpu(Stream& stream) const;
  void OnCuda(Stream& stream) const;
};

}  // namespace lockstep::kernels
