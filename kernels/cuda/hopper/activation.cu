#include "kernels/cuda/activation.cuh"
#include "kernels/cuda/amax.cuh"
#include "kernels/cuda/hopper/dense_gemm.cuh"
#include "kernels/cuda/hopper/hopper.h"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/reduce.cuh"

// An MLP's activation, and its gradient, as epilogues of the dense GEMM.
//
//   forward    acc + bias --> x (and up) --> activation --> y, all three to the ring
//   backward   acc = dy ----------------+--> activation's gradient --> dx (and dup), in their place
//              x (and up) in the ring --+    Begin fills the ring before the mainloop
namespace lockstep::kernels::hopper {
namespace {

using namespace dense;

// The factor that dequantises the accumulator of an FP8 GEMM.
template <bool kFp8>
__device__ float DequantScale(const Matmul& k) {
  return kFp8 ? *k.a_amax.data<float>() / MaxOf(k.a.dtype) * (*k.b_amax.data<float>() / E4M3::kMax)
              : 1;
}

struct ForwardMaps {
  CUtensorMap x, up, y;
};
struct BackwardMaps {
  CUtensorMap x, up, dx, dup;
};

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

  // A fragment of y, with zeros for what lies past its edges.
  __device__ uint4 Inside(uint4 words, int row, int col) const {
    row += accum::LaneRow();
    const auto inside = [&](uint32_t word, int down, int right) {
      return row + down < static_cast<int>(k.y.rows) && col + right < static_cast<int>(k.y.cols)
                 ? word
                 : 0;
    };
    return {inside(words.x, 0, 0), inside(words.y, 8, 0), inside(words.z, 0, 8),
            inside(words.w, 8, 8)};
  }

  __device__ void Finish(AccumFragment& acc, const StagingRing& ring) const {
    constexpr int kAcross = AccumFragment::kPacks / (kGated ? 2 : 1);
    constexpr int kResults = kGated ? 3 : 2;
    constexpr int kSlots = StagingRing::kBoxes / kResults;
    static_assert(2 * kAcross % kSlots == 0);
    const float scale = DequantScale<kFp8>(k.gemm);
    if (k.gemm.bias) AddBias(acc, 1 / scale);
    const Curve curve(kGated ? kKind : k.kind);
    AmaxFinder<Bf16> finder;
#pragma unroll
    for (int i = 0; i < 2 * kAcross; ++i) {
      const int first = i % kSlots * kResults;
      const Place at = {acc.StripRow(i / kAcross),
                        ColumnOf(acc.tile_col(), 0) + i % kAcross * ring.kCols};
      ring.AwaitStores<kSlots - 1>();
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const uint4 x = acc.Fragment(i / kAcross, i % kAcross, half, scale);
        const uint4 up = kGated ? acc.Fragment(i / kAcross, i % kAcross + kAcross, half, scale) : x;
        const uint4 y = (kGated ? Activated(curve, Values::Of(x), Values::Of(up))
                                : Activated(curve, Values::Of(x)))
                            .Raw();
        ring.Write(first, half, y);
        ring.Write(first + 1, half, x);
        if (kGated) ring.Write(first + 2, half, up);
        if (kFp8) finder.See(Inside(y, at.row, at.col + 16 * half));
      }
      kGated ? ring.Store(first, at, maps.y, maps.x, maps.up)
             : ring.Store(first, at, maps.y, maps.x);
    }
    if (kFp8) finder.Report(k.amax);
  }

  ForwardMaps maps;
  MatmulActivation k;
};

// For a bias's gradient, `k.sums`, each warp leaves its rows' column sums in a row of `parts`.
template <bool kFp8, bool kGated, Nonlinearity kKind>
struct ActivationBackwardEpilogue {
  static constexpr int kAcross = AccumFragment::kPacks;
  static constexpr int kInputs = kGated ? 2 : 1;
  static constexpr int kSlots = StagingRing::kBoxes / kInputs;

  static __device__ int ColumnOf(int col, int half) { return col + half * kTileCols / 2; }
  static __device__ Place PlaceOf(const AccumFragment& acc, int i) {
    return {acc.StripRow(i / kAcross), acc.tile_col() + i % kAcross * StagingRing::kCols};
  }

  __device__ void Load(const AccumFragment& acc, int i, const StagingRing& ring) const {
    kGated ? ring.Load(i % kSlots * kInputs, PlaceOf(acc, i), maps.x, maps.up)
           : ring.Load(i % kSlots, PlaceOf(acc, i), maps.x);
  }

  __device__ void Begin(const AccumFragment& acc, const StagingRing& ring) const {
    ring.AwaitStores<0>();
#pragma unroll
    for (int i = 0; i < kSlots; ++i) Load(acc, i, ring);
    __syncwarp();
  }

  // Past the edges, dy and the inputs are zeros.
  __device__ void Finish(AccumFragment& acc, StagingRing& ring) const {
    const float scale = DequantScale<kFp8>(k.gemm);
    const Curve curve(kGated ? kKind : k.kind);
    AmaxFinder<Bf16> finder;
    float sums[kAcross][8] = {};
#pragma unroll
    for (int i = 0; i < 2 * kAcross; ++i) {
      const int first = i % kSlots * kInputs;
      ring.AwaitLoad(first);
      uint4 inputs[2][kInputs];
      for (int n = 0; n < 2 * kInputs; ++n) inputs[n % 2][n / 2] = ring.Read(first + n / 2, n % 2);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const auto write = [&](int box, const Values& values) {
          ring.Write(box, half, values.Raw());
          if (kFp8) finder.See(values.Raw());
        };
        const Values dy = Values::Of(acc.Fragment(i / kAcross, i % kAcross, half, scale));
        Values x = Values::Of(inputs[half][0]);
        if constexpr (kGated) {
          Values up = Values::Of(inputs[half][1]);
          Differentiate(curve, dy, x, up);
          write(first + 1, up);
        } else {
          Differentiate(curve, dy, x);
          for (int j = 0; j < kWide; ++j) sums[i % kAcross][4 * half + j / 4 * 2 + j % 2] += x[j];
        }
        write(first, x);
      }
      kGated ? ring.Store(first, PlaceOf(acc, i), maps.dx, maps.dup)
             : ring.Store(first, PlaceOf(acc, i), maps.dx);
      if (i > 0 && i - 1 + kSlots < 2 * kAcross) {
        ring.AwaitStores<1>();
        Load(acc, i - 1 + kSlots, ring);
      }
      __syncwarp();
      if (!kGated && i >= kAcross && k.sums) StorePart(acc, PlaceOf(acc, i).col, sums[i % kAcross]);
    }
    if (kFp8) finder.Report(k.amax);
  }

  // Adds up a box's columns over the warp's quads. In each round, a lane hands over half of its
  // sums.
  __device__ void StorePart(const AccumFragment& acc, int col, float (&sums)[8]) const {
#pragma unroll
    for (int kept = 4; kept > 0; kept /= 2) {
      const bool upper = threadIdx.x & 4 * kept;
#pragma unroll
      for (int i = 0; i < kept; ++i) {
        sums[i] = (upper ? sums[kept + i] : sums[i]) +
                  FromLaneAt(4 * kept, upper ? sums[i] : sums[kept + i]);
      }
    }
    col += acc.ColOfPair(accum::LaneRow() / 2) + accum::LaneRow() % 2;
    if (col < parts.cols)
      parts.row<float>(acc.tile_row() / k.kRowsOfAPart + acc.warp())[col] = sums[0];
  }

  BackwardMaps maps;
  MatmulActivationBackward k;
  Tensor parts;
};

// After a GEMM in bf16, the result's amax is left to a kernel of its own.
template <template <bool, bool, Nonlinearity> class Epilogue, class InBf16, class InFp8, class K,
          class... More>
void LaunchWith(const auto& maps, const K& k, const AdaptedMatmul& gemm, Stream& stream,
                const More&... more) {
  using enum Nonlinearity;
  const auto launch = [&]<class Ops, bool kFp8>() {
    if (!k.up) {
      LaunchDenseGemm<Ops>(gemm, Epilogue<kFp8, false, kSilu>{maps, k, more...}, stream);
    } else if (k.kind == kSilu) {
      LaunchDenseGemm<Ops>(gemm, Epilogue<kFp8, true, kSilu>{maps, k, more...}, stream);
    } else {
      LaunchDenseGemm<Ops>(gemm, Epilogue<kFp8, true, kGeluTanh>{maps, k, more...}, stream);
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

void RunWith(const AdaptedMatmul& gemm, const MatmulActivation& k, Stream& stream) {
  const auto map = StagingRing::MapOf;
  LaunchWith<ActivationEpilogue, Bf16Forward, Fp8Forward>(
      ForwardMaps{map(k.x), map(k.up), map(k.y)}, k, gemm, stream);
}

void RunWith(const AdaptedMatmul& gemm, const MatmulActivationBackward& k, Stream& stream) {
  const Tensor parts =
      Tensor::Dense(DType::kF32, RoundUp(k.dx.rows, 2 * kTileRows) / k.kRowsOfAPart, k.sums.size(),
                    stream.Scratch(k.ScratchBytes(stream.target())) + 256);
  const auto map = StagingRing::MapOf;
  LaunchWith<ActivationBackwardEpilogue, Bf16Backward, Fp8Backward>(
      BackwardMaps{map(k.x), map(k.up), map(k.dx), map(k.dup)}, k, gemm, stream, parts);
  if (k.sums) AddParts(stream, parts, {k.sums});
}

}  // namespace

void Run(const MatmulActivation& k, Stream& stream) { RunWith({k.gemm}, k, stream); }
void Run(const MatmulActivationBackward& k, Stream& stream) { RunWith({k.gemm}, k, stream); }

void Run(const AdaptedMatmulThen<ActivationForward>& k, Stream& stream) {
  RunWith(k.gemm, k.WithoutAdapter(), stream);
}

void Run(const AdaptedMatmulThen<ActivationBackward>& k, Stream& stream) {
  RunWith(k.gemm, k.WithoutAdapter(), stream);
}

}  // namespace lockstep::kernels::hopper
