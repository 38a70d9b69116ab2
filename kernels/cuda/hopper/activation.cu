#include "kernels/cuda/activation.cuh"
#include "kernels/cuda/amax.cuh"
#include "kernels/cuda/hopper/dense_gemm.cuh"
#include "kernels/cuda/hopper/hopper.h"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/reduce.cuh"

// An MLP's activation, and its gradient, as epilogues of the dense GEMM.
//
//   forward    acc + bias --> x (and up) --> activation --> y
//   backward   acc = dy ------------------------+--> activation's gradient --> dx (and dup)
//              x (and up) --cp.async--> ring ---+    Begin fills the ring before the mainloop
namespace lockstep::kernels::hopper {
namespace {

using namespace dense;

// The factor that dequantises the accumulator of an FP8 GEMM.
template <bool kFp8>
__device__ float DequantScale(const Matmul& k) {
  return kFp8 ? *k.a_amax.data<float>() / MaxOf(k.a.dtype) * (*k.b_amax.data<float>() / E4M3::kMax)
              : 1;
}

// If gated, a tile's left half is gate, and its right half the same columns of up. The nonlinearity
// is then kKind, so that SwiGLU pays nothing for GeGLU's cubic term.
template <bool kFp8, bool kGated, Nonlinearity kKind>
struct ActivationEpilogue {
  static constexpr int kHalf = kTileCols / 2;

  __device__ int ColumnOf(int col, int half) const {
    return kGated ? col / 2 + half * static_cast<int>(k.y.cols) : col + half * kHalf;
  }

  __device__ void AddBias(AccumFragment& acc, float unit) const {
    acc.ForEachPair([&](int /*r*/, int j, float2& pair) {
      const int col = ColumnOf(acc.tile_col(), 8 * j / kHalf) + acc.ColOfPair(j % (kHalf / 8));
      const auto* bias = k.gemm.bias.data<Bf16>() + min(col, static_cast<int>(k.gemm.c.cols) - 2);
      const float2 added = __bfloat1622float2(*reinterpret_cast<const __nv_bfloat162*>(bias));
      pair = {pair.x + added.x * unit, pair.y + added.y * unit};
    });
  }

  __device__ void Finish(AccumFragment& acc, const CpAsyncRing& /*ring*/) const {
    constexpr int kPacks = kGated ? AccumFragment::kPacks / 2 : AccumFragment::kPacks;
    const float scale = DequantScale<kFp8>(k.gemm);
    if (k.gemm.bias) AddBias(acc, 1 / scale);
    const Curve curve(kGated ? kKind : k.kind);
    AmaxFinder<Bf16> finder;
#pragma unroll
    for (int i = 0; i < AccumFragment::kRows * kPacks; ++i) {
      const int row = acc.Row(i / kPacks);
      const int col = ColumnOf(acc.tile_col(), 0) + acc.ColOfPack(i % kPacks);
      const uint4 x = acc.Packed(i / kPacks, i % kPacks, scale);
      const uint4 up = kGated ? acc.Packed(i / kPacks, i % kPacks + kPacks, scale) : x;
      const uint4 y = (kGated ? Activated(curve, Values::Of(x), Values::Of(up))
                              : Activated(curve, Values::Of(x)))
                          .Raw();
      const bool inside = row < k.y.rows && col < k.y.cols;
      StoreStreaming(inside, x, k.x, row, col);
      if (kGated) StoreStreaming(inside, up, k.up, row, col);
      StoreStreaming(inside, y, k.y, row, col);
      if (kFp8) finder.See(y, inside);
    }
    if (kFp8) finder.Report(k.amax);
  }

  MatmulActivation k;
};

// For a bias's gradient, `k.sums`, each warp leaves its rows' column sums in a row of `parts`.
template <bool kFp8, bool kGated, Nonlinearity kKind>
struct ActivationBackwardEpilogue {
  static constexpr int kCount = AccumFragment::kRows * AccumFragment::kPacks;
  static constexpr int kAhead = CpAsyncRing::kSlots / (kGated ? 2 : 1);  // packs in flight

  static __device__ int ColumnOf(int col, int half) { return col + half * kTileCols / 2; }
  // Two packs in turn fill a cache line.
  static constexpr __device__ int RowOf(int i) { return i / 2 % AccumFragment::kRows; }
  static constexpr __device__ int PackOf(int i) {
    return i / (2 * AccumFragment::kRows) * 2 + i % 2;
  }

  // Past the edges dy is zero, so any inputs will do.
  __device__ void Prefetch(const AccumFragment& acc, int i, const CpAsyncRing& ring) const {
    if (i < kCount) {
      const int row = min(acc.Row(RowOf(i)), static_cast<int>(k.x.rows) - 1);
      const int col =
          min(acc.tile_col() + acc.ColOfPack(PackOf(i)), static_cast<int>(k.x.cols) - kWide);
      ring.Prefetch(i % kAhead, k.x.row<Bf16>(row) + col);
      if (kGated) ring.Prefetch(kAhead + i % kAhead, k.up.row<Bf16>(row) + col);
    }
    ring.CommitGroup();
  }

  __device__ void Begin(const AccumFragment& acc, const CpAsyncRing& ring) const {
#pragma unroll
    for (int i = 0; i < kAhead; ++i) Prefetch(acc, i, ring);
  }

  __device__ void Finish(AccumFragment& acc, const CpAsyncRing& ring) const {
    const float scale = DequantScale<kFp8>(k.gemm);
    const Curve curve(kGated ? kKind : k.kind);
    AmaxFinder<Bf16> finder;
    Pack<float, kWide> sums[AccumFragment::kPacks] = {};
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const int row = acc.Row(RowOf(i));
      const int col = acc.tile_col() + acc.ColOfPack(PackOf(i));
      const auto store = [&](const Values& values, const Tensor& to) {
        const uint4 packed = values.Raw();
        StoreStreaming(row < k.x.rows && col < k.x.cols, packed, to, row, col);
        if (kFp8) finder.See(packed);
      };
      const Values dy = Values::Of(acc.Packed(RowOf(i), PackOf(i), scale));
      ring.WaitGroup<kAhead - 1>();
      Values x = Values::Of(ring[i % kAhead]);
      if constexpr (kGated) {
        Values up = Values::Of(ring[kAhead + i % kAhead]);
        Differentiate(curve, dy, x, up);
        store(up, k.dup);
      } else {
        Differentiate(curve, dy, x);
        for (int j = 0; j < kWide; ++j) sums[PackOf(i)][j] += x[j];
        if (RowOf(i) == acc.kRows - 1 && k.sums) StorePart(acc, col, sums[PackOf(i)]);
      }
      store(x, k.dx);
      Prefetch(acc, i + kAhead, ring);
    }
    if (kFp8) finder.Report(k.amax);
  }

  __device__ void StorePart(const AccumFragment& acc, int col, Pack<float, kWide> sum) const {
#pragma unroll
    for (int distance = 4; distance < 32; distance *= 2) {
      for (int i = 0; i < kWide; ++i) sum[i] += FromLaneAt(distance, sum[i]);
    }
    if (threadIdx.x % 32 < 4 && col < parts.cols)
      sum.Store(parts, acc.tile_row() / k.kRowsOfAPart + acc.warp(), col);
  }

  MatmulActivationBackward k;
  Tensor parts;
};

// After a GEMM in bf16, the result's amax is left to a kernel of its own.
template <template <bool, bool, Nonlinearity> class Epilogue, class InBf16, class InFp8, class K,
          class... More>
void LaunchWith(const K& k, Stream& stream, const More&... more) {
  using enum Nonlinearity;
  const auto launch = [&]<class Ops, bool kFp8>() {
    if (!k.up) {
      LaunchDenseGemm<Ops>(k.gemm, Epilogue<kFp8, false, kSilu>{k, more...}, stream);
    } else if (k.kind == kSilu) {
      LaunchDenseGemm<Ops>(k.gemm, Epilogue<kFp8, true, kSilu>{k, more...}, stream);
    } else {
      LaunchDenseGemm<Ops>(k.gemm, Epilogue<kFp8, true, kGeluTanh>{k, more...}, stream);
    }
  };
  if (IsFp8(k.gemm.a.dtype)) {
    ResetAmax(k.amax, stream);
    launch.template operator()<InFp8, true>();
  } else {
    launch.template operator()<InBf16, false>();
    if (k.amax) ComputeAmax{k.result(), k.amax}.OnCuda(stream);
  }
}

}  // namespace

void Run(const MatmulActivation& k, Stream& stream) {
  LaunchWith<ActivationEpilogue, Bf16Forward, Fp8Forward>(k, stream);
}

void Run(const MatmulActivationBackward& k, Stream& stream) {
  const Tensor parts =
      Tensor::Dense(DType::kF32, RoundUp(k.dx.rows, 2 * kTileRows) / k.kRowsOfAPart, k.sums.size(),
                    stream.Scratch(k.ScratchBytes(stream.target())) + 256);
  LaunchWith<ActivationBackwardEpilogue, Bf16Backward, Fp8Backward>(k, stream, parts);
  if (k.sums) AddParts(stream, parts, {k.sums});
}

}  // namespace lockstep::kernels::hopper
