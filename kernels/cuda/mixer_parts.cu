// What a recurrent mixer runs around its recurrence, but for the convolutions.
#include "kernels/copy_heads.h"
#include "kernels/cuda/strip.cuh"
#include "kernels/decay_gates.h"
#include "kernels/gated_norm.h"

namespace lockstep::kernels {
namespace {

// A gate for each head leaves so few columns that each needs a thread.
template <class K>
void LaunchGates(Stream& stream, const K& kernel) {
  kernel.in.channels() == 1 ? LaunchStrips<1>(stream, kernel) : LaunchStrips(stream, kernel);
}

template <class T, int N>
struct CopyPack : CopyHeads {
  __device__ void operator()(int64_t row, int64_t col) const {
    Pack<T, N>::Load(from, row, ColumnIn(from, col)).Store(to, row, ColumnIn(to, col));
  }
};

}  // namespace

void DecayGates::OnCuda(Stream& stream) const { LaunchGates(stream, *this); }
void DecayGatesBackward::OnCuda(Stream& stream) const { LaunchGates(stream, *this); }

void GatedNorm::OnCuda(Stream& stream) const {
  dy ? LaunchStrips(stream, GatedNormPass<true>{*this})
     : LaunchStrips(stream, GatedNormPass<false>{*this});
}

void CopyHeads::OnCuda(Stream& stream) const {
  const bool wide =
      AllWide({from, to}) && (from.cols / heads | to.cols / heads | first) % kWide == 0;
  LaunchPacks<CopyPack>(stream, *this, to.Cols(0, part_cols()), wide);
}

}  // namespace lockstep::kernels
