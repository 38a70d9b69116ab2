#include "kernels/short_conv.h"

#include "kernels/cuda/activation.cuh"
#include "kernels/cuda/strip.cuh"

// The convolutions of all published models have kernels of their own: bf16, up to four taps, and
// heads of 64 or 128 if they are normalised. A warp takes 128 channels down a run, so all that
// depends on the position is the same for its lanes. Other cases take the tasks of short_conv.h.
namespace lockstep::kernels {
namespace {

constexpr int kTaps = 4;
constexpr int kChannels = 4;  // of a lane
constexpr int kWarpChannels = 32 * kChannels;
constexpr int kWarps = 4;  // of a block
constexpr int kBatch = 4;  // rows that are loaded at once, a batch before their use

using Channels = Pack<Bf16, kChannels>;

// A lane's place, its weights, and its inputs at the last kTaps positions.
template <int kHeadDim, int kRun>
struct Walker {
  static int64_t Warps(const ConvInputs& in) {
    return in.Runs(kRun) * CeilDiv(in.x.cols, kWarpChannels);
  }

  __device__ Walker(const ConvInputs& inputs, int warp) : in(inputs) {
    const int cols = in.x.cols;
    const int parts = (cols + kWarpChannels - 1) / kWarpChannels;
    const int runs = in.RunsOfASequence(kRun);
    run = warp / parts;
    sequence = run / runs;
    first = run % runs * kRun;
    left = in.starts.length - first;
    col = warp % parts * kWarpChannels + threadIdx.x * kChannels;
    stores = col < cols;
    if (!stores) col = 0;
#pragma unroll
    for (int word = 0; word < 3; ++word) {
      const int at = 32 * word + threadIdx.x - (kTaps - 2);
      starts[word] =
          __ballot_sync(~0U, at < left && in.starts.At(sequence, first + min(at, left - 1)));
    }
    bias = in.bias ? Channels::Load(in.bias.data<Bf16>() + col) : Channels{};
#pragma unroll
    for (int j = 0; j < kTaps; ++j) {
      const int tap = j - kTaps + in.taps();
      for (int i = 0; i < kChannels; ++i)
        weight[j][i] = tap >= 0 ? static_cast<float>(in.weight.row<Bf16>(col + i)[tap]) : 0;
      const int at = first + j - kTaps;
      if (j > 0) {
        x[j] = at < 0 && in.halo ? Channels::Load(in.halo, in.HaloRowOf(sequence, at), col)
                                 : Channels::Load(in.x, in.RowOf(sequence, at), col);
      }
    }
  }

  // This lane's columns of the run's first row.
  __device__ Bf16* Top(const Tensor& t) const {
    return t.row<Bf16>(in.RowOf(sequence, first)) + col;
  }
  __device__ void LoadBatch(const Tensor& t, int offset, uint2 (&to)[kBatch]) const {
    const Bf16* top = Top(t);
#pragma unroll
    for (int b = 0; b < kBatch; ++b)
      to[b] = *reinterpret_cast<const uint2*>(top + min(offset + b, left - 1) * t.stride);
  }

  // Whether tap j of the batch's position b stays within its document.
  __device__ bool Reaches(int b, int j) const {
    return (starts[0] & ((1U << (kTaps - 1)) - (1U << j)) << b) == 0;
  }
  __device__ void Push(int b, const uint2& raw) {
#pragma unroll
    for (int j = 0; j + 1 < kTaps; ++j) {
      for (int i = 0; i < kChannels; ++i) x[j][i] = Reaches(b, j) ? x[j + 1][i] : 0;
    }
    x[kTaps - 1] = Channels::Load(reinterpret_cast<const Bf16*>(&raw));
  }
  __device__ void EndBatch() {
    starts[0] = __funnelshift_r(starts[0], starts[1], kBatch);
    starts[1] = __funnelshift_r(starts[1], starts[2], kBatch);
    starts[2] >>= kBatch;
  }

  static __device__ float SumOverHead(const Channels& a, const Channels& b) {
    float sum = 0;
    for (int i = 0; i < kChannels; ++i) sum += a[i] * b[i];
    return WarpReduce(sum, Plus{}, kHeadDim / kChannels);
  }
  // Gives the newest position's SiLUs and sigmoids, and returns the reciprocal of the L2 norm.
  __device__ float Convolve(Channels& silu, Channels& open) const {
    silu = bias;
#pragma unroll
    for (int j = 0; j < kTaps; ++j) {
      for (int i = 0; i < kChannels; ++i) silu[i] += weight[j][i] * x[j][i];
    }
    for (int i = 0; i < kChannels; ++i) {
      open[i] = 0.5F * Tanh<Bf16>(0.5F * silu[i]) + 0.5F;
      silu[i] *= open[i];
    }
    return kHeadDim == 0 ? 1 : rsqrtf(SumOverHead(silu, silu) + ConvInputs::kL2Eps);
  }

  const ConvInputs& in;
  int run, sequence, first, col;
  int left;            // positions, from the run's first to the sequence's end
  bool stores;         // false past the last channel
  uint32_t starts[3];  // of documents: a bit for each position from kTaps - 2 before the batch on
  Channels weight[kTaps];
  Channels x[kTaps];
  Channels bias;
};

template <int kHeadDim>
__global__ void __launch_bounds__(32 * kWarps)
    ConvKernel(const __grid_constant__ ShortConv k, int warps) {
  const int warp = blockIdx.x * kWarps + threadIdx.y;
  if (warp >= warps) return;
  Walker<kHeadDim, ShortConv::kRun> walker(k.in, warp);
  Bf16* y = walker.Top(k.y);
  uint2 next[kBatch];
  walker.LoadBatch(k.in.x, 0, next);
#pragma unroll 2
  for (int offset = 0; offset < ShortConv::kRun; offset += kBatch) {
    const auto raw = std::to_array(next);
    if (offset + kBatch < ShortConv::kRun) walker.LoadBatch(k.in.x, offset + kBatch, next);
#pragma unroll
    for (int b = 0; b < kBatch; ++b) {
      walker.Push(b, raw[b]);
      Channels silu, open;
      const float reciprocal = walker.Convolve(silu, open);
      for (int i = 0; kHeadDim > 0 && i < kChannels; ++i) silu[i] *= k.in.scale * reciprocal;
      if (walker.stores && offset + b < walker.left) silu.Store(y + (offset + b) * k.y.stride);
    }
    walker.EndBatch();
  }
}

__device__ void StoreShares(const ShortConvBackward& k, int run, int col,
                            const Channels (&dweight)[kTaps], const Channels& dbias) {
  for (int i = 0; i < kChannels; ++i) {
    float* filter = k.dweights.row<float>(run) + (col + i) * k.in.taps();
#pragma unroll
    for (int j = 0; j < kTaps; ++j) {
      if (const int tap = j - kTaps + k.in.taps(); tap >= 0) filter[tap] = dweight[j][i];
    }
    if (k.dbiases) k.dbiases.row<float>(run)[col + i] = dbias[i];
  }
}

template <int kHeadDim>
__global__ void __launch_bounds__(32 * kWarps, 3)
    ConvKernel(const __grid_constant__ ShortConvBackward k, int warps) {
  constexpr int kRun = ShortConvBackward::kRun;
  const int warp = blockIdx.x * kWarps + threadIdx.y;
  if (warp >= warps) return;
  Walker<kHeadDim, kRun> walker(k.in, warp);
  Bf16* top = walker.Top(k.dx);
  const unsigned own_rows = walker.stores ? min(walker.left, kRun) : 0;
  Channels dx[kTaps] = {};  // of the walker's positions
  Channels dweight[kTaps] = {};
  Channels dbias = {};
  uint2 next_x[kBatch], next_dy[kBatch];
  walker.LoadBatch(k.in.x, 0, next_x);
  walker.LoadBatch(k.dy, 0, next_dy);
#pragma unroll 1
  for (int offset = 0; offset <= kRun; offset += kBatch) {
    const auto raw_x = std::to_array(next_x);
    const auto raw_dy = std::to_array(next_dy);
    if (offset < kRun) {
      walker.LoadBatch(k.in.x, offset + kBatch, next_x);
      walker.LoadBatch(k.dy, offset + kBatch, next_dy);
    } else if (walker.stores) {  // the last batch is the next run's, and only completes dx
      StoreShares(k, walker.run, walker.col, dweight, dbias);
    }
    Channels done[kBatch];
#pragma unroll
    for (int b = 0; b < kBatch; ++b) {
      walker.Push(b, raw_x[b]);
      Channels silu, open;
      Channels gradient = Channels::Load(reinterpret_cast<const Bf16*>(&raw_dy[b]));
      const float reciprocal = walker.Convolve(silu, open);
      const float along =
          kHeadDim == 0 ? 0 : walker.SumOverHead(gradient, silu) * reciprocal * reciprocal;
      const float factor = offset + b < walker.left ? k.in.scale * reciprocal : 0;
      for (int i = 0; i < kChannels; ++i) {
        if (kHeadDim > 0) gradient[i] -= along * silu[i];
        gradient[i] *= factor * (open[i] + silu[i] * (1 - open[i]));
        dbias[i] += gradient[i];
      }
#pragma unroll
      for (int j = 0; j < kTaps; ++j) {
        for (int i = 0; i < kChannels; ++i) {
          const float later = j + 1 < kTaps ? dx[(j + 1) % kTaps][i] : 0;
          dx[j][i] = walker.Reaches(b, j) ? later + walker.weight[j][i] * gradient[i] : later;
          dweight[j][i] += walker.x[j][i] * gradient[i];
        }
      }
      done[b] = dx[0];
      const int row = offset + b - (kTaps - 1);
      if (static_cast<unsigned>(row) < own_rows) dx[0].Store(top + row * k.dx.stride);
    }
    if (k.dhalo && offset + walker.first == 0 && walker.stores) {
#pragma unroll
      for (int at = 1 - kTaps; at < 0; ++at) {
        if (at + k.in.taps() > 0)
          done[at + kTaps - 1].Store(k.dhalo, k.in.HaloRowOf(walker.sequence, at), walker.col);
      }
    }
    walker.EndBatch();
  }
}

template <class K>
void LaunchConv(Stream& stream, const K& kernel) {
  const ConvInputs& in = kernel.in;
  void (*usual)(K, int) = nullptr;
  if (in.head_dim == 0) usual = ConvKernel<0>;
  if (in.head_dim == 64) usual = ConvKernel<64>;
  if (in.head_dim == 128) usual = ConvKernel<128>;
  const bool aligned = kernel.grid().wide && AllWide({AsRow(in.bias)});
  if (!usual || !aligned || in.x.dtype != DType::kBf16 || in.taps() > kTaps)
    return LaunchStrips<kChannels>(stream, kernel);
  const int warps = Walker<0, K::kRun>::Warps(in);
  LaunchGrid(stream, usual, CeilDiv(warps, kWarps), {32, kWarps}, kernel, warps);
}

}  // namespace

void ShortConv::OnCuda(Stream& stream) const { LaunchConv(stream, *this); }
void ShortConvBackward::OnCuda(Stream& stream) const { LaunchConv(stream, *this); }

}  // namespace lockstep::kernels
