#include "kernels/cuda/hopper/dense_gemm.cuh"
#include "kernels/cuda/hopper/hopper.h"
#include "kernels/cuda/launch.cuh"

// MLA's up-projection, whose epilogue stores each pack where attention reads it.
//
//   acc      | own | value | own | value | ...
//   k        | own | rotary | own | rotary | ...     the rotary parts come from CopyRotary
//   v        | value | value | ...
namespace lockstep::kernels::hopper {
namespace {

using namespace dense;

// The results are too many for L2, and would only push the GEMM's operands out. A branch around the
// store would keep the work on one pack from overlapping that on the next.
__device__ void StoreStreaming(bool inside, const uint4& raw, const Tensor& to, int row, int col) {
  asm volatile(
      "{ .reg .pred p; setp.ne.b32 p, %0, 0; @p st.global.cs.v4.u32 [%1], {%2, %3, %4, %5}; }" ::
          "r"(int{inside}),
      "l"(to.row<Bf16>(row) + col), "r"(raw.x), "r"(raw.y), "r"(raw.z), "r"(raw.w));
}

struct LatentKeysEpilogue : LatentKeys {
  static __device__ int ColumnOf(int col, int half) { return col + half * kTileCols / 2; }

  __device__ void Finish(AccumFragment& acc, const StagingRing& /*ring*/) const {
#pragma unroll
    for (int p = 0; p < AccumFragment::kPacks; ++p) {
      const int col = acc.tile_col() + acc.ColOfPack(p);
      const int head = col / sizes.latent();
      const int i = col % sizes.latent();
      const Tensor to = i < sizes.own ? k : v;
      const int to_col =
          i < sizes.own ? head * sizes.key() + i : head * sizes.value + i - sizes.own;
#pragma unroll
      for (int r = 0; r < AccumFragment::kRows; ++r) {
        StoreStreaming(acc.Row(r) < to.rows && head < sizes.heads, acc.Packed(r, p), to, acc.Row(r),
                       to_col);
      }
    }
  }
};

// Its columns count through the rotary parts of all heads.
struct CopyRotary : LatentKeys {
  __device__ void operator()(int64_t row, int col) const {
    const int i = col % sizes.shared;
    Values::Load(rotary, row, i).Store(k, row, col / sizes.shared * sizes.key() + sizes.own + i);
  }
};

}  // namespace

void Run(const MatmulLatentKeys& k, Stream& stream) {
  LaunchDenseGemm<Bf16Forward>({k.gemm}, LatentKeysEpilogue{k}, stream);
  ForEachPack<kWide>(stream, Tensor::Dense(DType::kBf16, k.k.rows, k.sizes.heads * k.rotary.cols),
                     CopyRotary{k});
}

}  // namespace lockstep::kernels::hopper
