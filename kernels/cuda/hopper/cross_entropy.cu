#include "kernels/cuda/cross_entropy.cuh"
#include "kernels/cuda/hopper/dense_gemm.cuh"
#include "kernels/cuda/hopper/hopper.h"
#include "kernels/cuda/reduce.cuh"

// The LM head's GEMM, fused with the cross-entropy. The epilogue writes exp(logit - the target's
// logit), so the logits are never read again to find their maximum or their sum. That sum is at
// least 1, and its logarithm is the loss. The launches are:
//
//   TargetLogits --> target_logits --> DenseGemm --> exp(...), in place of the logits
//                                          +--> parts --> AddParts --> sums --> FinishRows --> loss
namespace lockstep::kernels::hopper {
namespace {

using namespace dense;

constexpr int kRowThreads = 256;
// A row with a larger sum, which is a loss above 55, is computed again in the usual way.
constexpr float kLargestSum = 0x1p80F;

// One logit, as a dot product by a whole warp.
__device__ float Logit(const Matmul& k, int64_t row, int64_t id) {
  float sum = 0;
  for (int col = threadIdx.x % 32 * kWide; col < k.a.cols; col += 32 * kWide) {
    const Values x = Values::Load(k.a, row, col);
    const Values weights = Values::Load(k.b, id, col);
    for (int i = 0; i < kWide; ++i) sum += x[i] * weights[i];
  }
  return WarpReduce(sum);
}

struct CrossEntropyEpilogue {
  static __device__ int ColumnOf(int col, int half) { return col + half * kTileCols / 2; }

  __device__ void Finish(AccumFragment& acc, const StagingRing& ring) const {
    float shifts[AccumFragment::kRows];
#pragma unroll
    for (int r = 0; r < AccumFragment::kRows; ++r) {
      shifts[r] = -kLog2E * target_logits[min(acc.Row(r), static_cast<int>(k.logits.rows) - 1)];
    }
    if (const int count = k.slice.count - acc.tile_col(); count < kTileCols) {
      acc.ForEachPair([&](int /*r*/, int j, float2& pair) {
        if (acc.ColOfPair(j) >= count) pair.x = -INFINITY;
        if (acc.ColOfPair(j) + 1 >= count) pair.y = -INFINITY;
      });
    }
    float own[AccumFragment::kRows] = {};
    acc.ForEachPair([&](int r, int /*j*/, float2& pair) {
      pair = {Exp2(pair.x * kLog2E + shifts[r]), Exp2(pair.y * kLog2E + shifts[r])};
      own[r] += pair.x + pair.y;
    });
#pragma unroll
    for (int r = 0; r < AccumFragment::kRows; ++r) {
      const int row = acc.Row(r);
      const float sum = WarpReduce(own[r], Plus{}, 4);
      if (threadIdx.x % 4 == 0 && row < parts.cols)
        parts.row<float>(acc.tile_col() / kTileCols)[row] = sum;
    }
    if (k.scale) Store(acc, ring);
  }

  __device__ void Store(const AccumFragment& acc, const StagingRing& ring) const {
    constexpr int kAcross = AccumFragment::kPacks;
    constexpr int kSlots = 6;
#pragma unroll
    for (int i = 0; i < 2 * kAcross; ++i) {
      ring.AwaitStores<kSlots - 1>();
      for (int half = 0; half < 2; ++half)
        ring.Write(i % kSlots, half, acc.Fragment(i / kAcross, i % kAcross, half));
      ring.Store(i % kSlots, {acc.StripRow(i / kAcross), acc.tile_col() + i % kAcross * ring.kCols},
                 logits);
    }
  }

  CUtensorMap logits;
  MatmulCrossEntropy k;
  float* target_logits;  // [rows]
  float* sums;           // [rows]
  Tensor parts;          // each tile's share of the sums, [tiles across, rows]
};

__global__ void TargetLogits(const __grid_constant__ CrossEntropyEpilogue e) {
  const int64_t row = int64_t{blockIdx.x} * blockDim.y + threadIdx.y;
  if (row >= e.k.logits.rows) return;
  e.target_logits[row] = Logit(e.k.gemm, row, max(*e.k.targets.row<int>(row), 0));
  e.sums[row] = 0;
}

__global__ void __launch_bounds__(kRowThreads)
    FinishRows(const __grid_constant__ CrossEntropyEpilogue e) {
  const MatmulCrossEntropy& k = e.k;
  const int64_t row = blockIdx.x;
  const float sum = e.sums[row];
  if (sum > kLargestSum) {
    for (int id = threadIdx.x / 32; id < k.slice.count; id += kRowThreads / 32) {
      k.logits.row<Bf16>(row)[id] = Logit(k.gemm, row, id);
    }
    __syncthreads();
    return LossAndGradient<Bf16, kWide, kRowThreads>(k, row);
  }
  if (threadIdx.x != 0) return;
  const int target = *k.targets.row<int>(row);
  const RowStatistics whole = {e.target_logits[row], sum, e.target_logits[row]};
  k.WriteRow(row, whole);
  if (k.scale && target >= 0) k.logits.row<Bf16>(row)[target] = 1 - k.TargetDrop(whole);
}

}  // namespace

void Run(const MatmulCrossEntropy& k, Stream& stream) {
  static_assert(MatmulCrossEntropy::kColsOfAPart == kTileCols);
  const int64_t rows = k.logits.rows;
  auto* scratch = reinterpret_cast<float*>(stream.Scratch(k.ScratchBytes(stream.target())) + 256);
  const CrossEntropyEpilogue epilogue = {
      StagingRing::MapOf(k.logits), k, scratch, scratch + rows,
      Tensor::Dense(DType::kF32, CeilDiv(k.logits.cols, kTileCols), rows, scratch + 2 * rows)};
  LaunchGrid(stream, TargetLogits, CeilDiv(rows, 8), {32, 8}, epilogue);
  LaunchDenseGemm<Bf16Forward>({k.gemm}, epilogue, stream);
  AddParts(stream, epilogue.parts, {Tensor::Dense(DType::kF32, rows, 1, epilogue.sums)});
  LaunchGrid(stream, FinishRows, rows, kRowThreads, epilogue);
}

}  // namespace lockstep::kernels::hopper
