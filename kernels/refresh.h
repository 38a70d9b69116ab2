#pragma once

#include "kernels/kernel.h"

// The periodic factorisations of optimizers. Each kernel serves one weight matrix, whose blocks
// stand one below the other in f32. The host reads the matrix's count of updates, and works only on
// the blocks that are due. So a Program is the same at every step, and its price is their mean.
namespace lockstep::kernels {

// All blocks are due at the first update. After that each is due once in `every`, and neighbours
// take turns.
struct Cadence {
  bool IsDue(int64_t update, int64_t block) const {
    return update == 1 || (update - 1 + phase + block) % every == 0;
  }

  int64_t every = 1;
  int64_t phase = 0;  // of the first block

  LS_SCALARS(every, phase)
};

// What those kernels have in common.
struct Refresh {
  static Tensor WorkFor(int64_t side) { return Tensor::Dense(DType::kF32, 3 * side + 2, side); }

  In updates;  // one f32, from 1
  Out work;    // as WorkFor gives it
  Cadence cadence;

  static Pricing PricingOn(const Target& target);
  int64_t ScratchBytes(const Target& target) const;
  int64_t bytes() const { return work.bytes() / cadence.every; }
  // A step's mean share of factorisations of that many blocks, each of `cubes` · side³ FLOPs.
  double MeanFlops(int64_t blocks, double cubes) const;
};

// A Refresh from the running sums of G·Gᵀ, or of Gᵀ·G. At the first update it takes the gradients
// in their place, as the sums have lost the small eigenvalues to rounding.
struct RefreshFromFactors : Refresh {
  int64_t blocks() const { return factors.rows / factors.cols; }

  In gradients;
  In factors;
  bool right = false;  // whether the sums are those of Gᵀ·G
};

// Shampoo's roots = factors^(-1/4), up to a scale, with the eigenvalues damped by kNullShare of the
// largest.
struct RefreshRoots : RefreshFromFactors {
  static constexpr const char* kName = "refresh_roots";

  Out roots;

  double flops() const;
  LS_SCALARS(cadence, right)
  auto operands() { return std::tie(updates, gradients, factors, roots, work); }
  void OnAnyDevice(Stream& stream) const;
};

// SOAP's bases: at first the factors' eigenvectors, and later a step of power iteration and QR from
// the last ones. The first moment turns with the basis, and the second is sorted with it.
struct RefreshBases : RefreshFromFactors {
  static constexpr const char* kName = "refresh_bases";

  Out bases;
  Out exp_avg;
  Out exp_avg_sq;
  Out spare;  // like one block of a moment

  double flops() const;
  LS_SCALARS(cadence, right)
  auto operands() {
    return std::tie(updates, gradients, factors, bases, exp_avg, exp_avg_sq, work, spare);
  }
  void OnAnyDevice(Stream& stream) const;
};

// GaLore's projection: the gradient's leading singular vectors on its shorter side, as rows.
struct RefreshProjection : Refresh {
  static constexpr const char* kName = "refresh_projection";

  In gradient;
  Out projection;

  double flops() const;
  LS_SCALARS(cadence)
  auto operands() { return std::tie(updates, gradient, projection, work); }
  void OnAnyDevice(Stream& stream) const;
};

}  // namespace lockstep::kernels
