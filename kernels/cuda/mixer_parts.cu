// What a recurrent mixer runs around its recurrence.
#include "kernels/copy_heads.h"
#include "kernels/cuda/strip.cuh"
#include "kernels/cuda/team.cuh"
#include "kernels/decay_gates.h"
#include "kernels/gated_norm.h"
#include "kernels/short_conv.h"

namespace lockstep::kernels {
namespace {

// A convolution with the taps of all published models, which need half the registers.
template <class K>
struct WithFourTaps : K {
  static constexpr int kTaps = 4;

  template <class Strip>
  __device__ void Task(int64_t run, const Strip& strip) const {
    K::template Task<kTaps>(run, strip);
  }
};

template <class K>
void LaunchConv(Stream& stream, const K& kernel) {
  const WithFourTaps<K> fast = {kernel};
  LaunchStrips<4>(stream, kernel, kernel.in.taps() <= fast.kTaps ? &fast : nullptr);
}

template <class T, int N>
struct CopyPack : CopyHeads {
  __device__ void operator()(int64_t row, int64_t col) const {
    Pack<T, N>::Load(from, row, ColumnIn(from, col)).Store(to, row, ColumnIn(to, col));
  }
};

}  // namespace

void ShortConv::OnCuda(Stream& stream) const { LaunchConv(stream, *this); }
void ShortConvBackward::OnCuda(Stream& stream) const { LaunchConv(stream, *this); }
void DecayGates::OnCuda(Stream& stream) const { LaunchStrips(stream, *this); }
void DecayGatesBackward::OnCuda(Stream& stream) const { LaunchStrips(stream, *this); }
void AddRowSums::OnCuda(Stream& stream) const { LaunchTasks<Warp>(stream, *this); }

void GatedNorm::OnCuda(Stream& stream) const {
  dy ? LaunchStrips(stream, GatedNormPass<true>{*this})
     : LaunchStrips(stream, GatedNormPass<false>{*this});
}

void CopyHeads::OnCuda(Stream& stream) const {
  const bool wide =
      AllWide({from, to}) && (from.cols / heads | to.cols / heads | first) % kWide == 0;
  WithPacks(to.dtype, wide, [&]<class T, int N>() {
    ForEachPack<N>(stream, to.Cols(0, part_cols()), CopyPack<T, N>{*this});
  });
}

}  // namespace lockstep::kernels
