#pragma once

#include "core/random.h"
#include "kernels/kernel.h"

// Every draw is a function of the key and of global indices, so no layout can change it.
namespace lockstep::kernels {

// Fills y with its rectangle of a logical matrix of normal values.
struct FillNormal {
  static constexpr const char* kName = "fill_normal";

  Out y;  // f32
  uint64_t key = 0;
  int64_t first = 0;  // the logical index of y[0, 0]
  int64_t logical_cols = 0;
  float mean = 0;
  float stddev = 0;

  Tensor elements() const { return y; }
  LS_PORTABLE void operator()(int64_t row, int64_t col) const {
    y.row<float>(row)[col] =
        stddev == 0 ? mean : mean + stddev * Normal(key, first + row * logical_cols + col);
  }

  LS_SCALARS(key, first, logical_cols, mean, stddev)
  auto operands() { return std::tie(y); }
};

struct DropoutMask {
  float rate = 0;
  uint64_t key = 0;

  // One draw serves the four indices from 4 · quad on.
  LS_PORTABLE RandomWords Draw(int sample, int position, int head, int64_t quad) const {
    return Philox(key, sample, position, head, static_cast<uint32_t>(quad));
  }
  // 0 for a dropped element, and 1 / (1 - rate) for a kept one.
  LS_PORTABLE float Factor(uint32_t word) const {
    return Uniform(word) < rate ? 0 : 1 / (1 - rate);
  }
  LS_PORTABLE float Factor(int sample, int position, int head, int64_t index) const {
    return rate == 0 ? 1 : Factor(Draw(sample, position, head, index / 4).word[index % 4]);
  }

  LS_SCALARS(rate, key)
};

// y = x · mask. It is its own backward pass.
struct Dropout {
  static constexpr const char* kName = "dropout";

  In x;
  In samples;    // i32, a row each
  In positions;  // i32, a row each
  Out y;
  DropoutMask mask;

  LS_SCALARS(mask)
  auto operands() { return std::tie(x, samples, positions, y); }
  void OnCpu(Stream& stream) const;
  void OnCuda(Stream& stream) const;
};

}  // namespace lockstep::kernels
