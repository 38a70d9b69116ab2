#include "kernels/cuda/activation.cuh"
#include "kernels/cuda/amax.cuh"
#include "kernels/cuda/hopper/dense_gemm.cuh"
#include "kernels/cuda/hopper/hopper.h"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/reduce.cuh"

namespace lockstep::kernels::hopper {
namespace {

using namespace dense;

// What the sums of a product must be multiplied by.
template <bool kFp8>
__device__ float ScaleOf(const Matmul& k) {
  return kFp8 ? *k.a_amax.data<float>() / MaxOf(k.a.dtype) * (*k.b_amax.data<float>() / E4M3::kMax)
              : 1;
}

// If gated, a tile's left half is gate, and its right half the same columns of up.
template <bool kFp8, bool kGated>
struct Activating {
  static constexpr int kHalf = kTileCols / 2;

  __device__ int ColumnOf(int col, int half) const {
    return kGated ? col / 2 + half * static_cast<int>(k.y.cols) : col + half * kHalf;
  }

  __device__ void AddBias(Patch& patch, float unit) const {
    patch.ForEachPair([&](int /*r*/, int j, float2& pair) {
      const int col = ColumnOf(patch.tile_col(), 8 * j / kHalf) + patch.ColOfPair(j % (kHalf / 8));
      const auto* bias =
          k.product.bias.data<Bf16>() + min(col, static_cast<int>(k.product.c.cols) - 2);
      const float2 added = __bfloat1622float2(*reinterpret_cast<const __nv_bfloat162*>(bias));
      pair = {pair.x + added.x * unit, pair.y + added.y * unit};
    });
  }

  __device__ void Finish(Patch& patch, const Mailbox& /*mailbox*/) const {
    constexpr int kPacks = kGated ? Patch::kPacks / 2 : Patch::kPacks;
    const float scale = ScaleOf<kFp8>(k.product);
    if (k.product.bias) AddBias(patch, 1 / scale);
    const Curve curve(kGated ? Nonlinearity::kSilu : k.kind);
    BoundFinder<Bf16> finder;
#pragma unroll
    for (int i = 0; i < Patch::kRows * kPacks; ++i) {
      const int row = patch.Row(i / kPacks);
      const int col = ColumnOf(patch.tile_col(), 0) + patch.ColOfPack(i % kPacks);
      const uint4 x = patch.Packed(i / kPacks, i % kPacks, scale);
      const uint4 up = kGated ? patch.Packed(i / kPacks, i % kPacks + kPacks, scale) : x;
      const uint4 y = Packed(kGated ? Activated(curve, Unpacked(x), Unpacked(up))
                                    : Activated(curve, Unpacked(x)));
      const bool inside = row < k.y.rows && col < k.y.cols;
      StoreOnce(inside, x, k.x, row, col);
      if (kGated) StoreOnce(inside, up, k.up, row, col);
      StoreOnce(inside, y, k.y, row, col);
      if (kFp8) finder.See(y, inside);
    }
    if (kFp8) finder.Report(k.amax);
  }

  MatmulActivation k;
};

// If there are `sums` to find, each warp leaves those of its rows in a row of `parts`.
template <bool kFp8, bool kGated>
struct Differentiating {
  static constexpr int kCount = Patch::kRows * Patch::kPacks;
  static constexpr int kAhead =
      Mailbox::kSlots / (kGated ? 2 : 1);  // packs whose inputs are on their way

  static __device__ int ColumnOf(int col, int half) { return col + half * kTileCols / 2; }
  // Two packs in turn fill a cache line.
  static constexpr __device__ int RowOf(int i) { return i / 2 % Patch::kRows; }
  static constexpr __device__ int PackOf(int i) { return i / (2 * Patch::kRows) * 2 + i % 2; }

  // Past the edges dy is zero, so any inputs will do.
  __device__ void Order(const Patch& patch, int i, const Mailbox& mailbox) const {
    if (i < kCount) {
      const int row = min(patch.Row(RowOf(i)), static_cast<int>(k.x.rows) - 1);
      const int col =
          min(patch.tile_col() + patch.ColOfPack(PackOf(i)), static_cast<int>(k.x.cols) - kWide);
      mailbox.Order(i % kAhead, k.x.row<Bf16>(row) + col);
      if (kGated) mailbox.Order(kAhead + i % kAhead, k.up.row<Bf16>(row) + col);
    }
    mailbox.EndBatch();
  }

  __device__ void Begin(const Patch& patch, const Mailbox& mailbox) const {
#pragma unroll
    for (int i = 0; i < kAhead; ++i) Order(patch, i, mailbox);
  }

  __device__ void Finish(Patch& patch, const Mailbox& mailbox) const {
    const float scale = ScaleOf<kFp8>(k.product);
    const Curve curve(kGated ? Nonlinearity::kSilu : k.kind);
    BoundFinder<Bf16> finder;
    Pack<float, kWide> sums[Patch::kPacks] = {};
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const int row = patch.Row(RowOf(i));
      const int col = patch.tile_col() + patch.ColOfPack(PackOf(i));
      const auto store = [&](const Values& values, const Tensor& to) {
        const uint4 packed = Packed(values);
        StoreOnce(row < k.x.rows && col < k.x.cols, packed, to, row, col);
        if (kFp8) finder.See(packed);
      };
      const Values dy = Unpacked(patch.Packed(RowOf(i), PackOf(i), scale));
      mailbox.AwaitAllBut<kAhead - 1>();
      Values x = Unpacked(mailbox[i % kAhead]);
      if constexpr (kGated) {
        Values up = Unpacked(mailbox[kAhead + i % kAhead]);
        Differentiate(curve, dy, x, up);
        store(up, k.dup);
      } else {
        Differentiate(curve, dy, x);
        for (int j = 0; j < kWide; ++j) sums[PackOf(i)][j] += x[j];
        if (RowOf(i) == Patch::kRows - 1 && k.sums) StorePart(patch, col, sums[PackOf(i)]);
      }
      store(x, k.dx);
      Order(patch, i + kAhead, mailbox);
    }
    if (kFp8) finder.Report(k.amax);
  }

  __device__ void StorePart(const Patch& patch, int col, Pack<float, kWide> sum) const {
#pragma unroll
    for (int distance = 4; distance < 32; distance *= 2) {
      for (int i = 0; i < kWide; ++i) sum[i] += FromLaneAt(distance, sum[i]);
    }
    if (threadIdx.x % 32 < 4 && col < parts.cols)
      sum.Store(parts, patch.tile_row() / k.kRowsOfAPart + patch.warp(), col);
  }

  MatmulActivationBackward k;
  Tensor parts;
};

// Beside a product in bf16, a amax is left to a kernel of its own.
template <template <bool, bool> class Epilogue, class InBf16, class InFp8, class K, class... More>
void LaunchWith(const K& k, Stream& stream, const More&... more) {
  LS_CHECK(!k.up || k.kind == Nonlinearity::kSilu);
  const auto launch = [&]<class F, bool kFp8>() {
    k.up ? LaunchProduct<F>(k.product, Epilogue<kFp8, true>{k, more...}, stream)
         : LaunchProduct<F>(k.product, Epilogue<kFp8, false>{k, more...}, stream);
  };
  if (IsFp8(k.product.a.dtype)) {
    ResetBound(k.amax, stream);
    launch.template operator()<InFp8, true>();
  } else {
    launch.template operator()<InBf16, false>();
    if (k.amax) ComputeAmax{k.result(), k.amax}.OnCuda(stream);
  }
}

}  // namespace

void Run(const MatmulActivation& k, Stream& stream) {
  LaunchWith<Activating, Bf16Forward, Fp8Forward>(k, stream);
}

void Run(const MatmulActivationBackward& k, Stream& stream) {
  const Tensor parts =
      Tensor::Dense(DType::kF32, RoundUp(k.dx.rows, 2 * kTileRows) / k.kRowsOfAPart, k.sums.size(),
                    stream.Scratch(k.ScratchBytes(DeviceKind::kCuda)) + 256);
  LaunchWith<Differentiating, Bf16Backward, Fp8Backward>(k, stream, parts);
  if (k.sums) AddParts(stream, parts, {k.sums});
}

}  // namespace lockstep::kernels::hopper
