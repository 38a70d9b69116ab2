#pragma once

#include <cute/tensor.hpp>
// This one has the widths 48 and 80, and needs the one above.
#include <cute/arch/mma_sm90_gmma_ext.hpp>
#include <utility>

// WGMMA in bf16 on plain arrays of registers: one warpgroup's GEMM of 64 rows. An operand in shared
// memory is a run of TMA boxes, whose rows of 64 elements have the 128-byte swizzle.
namespace lockstep::kernels::hopper {

// K, the dimension that is summed over, runs along a box's rows (K) or down its columns (MN).
using Major = cute::GMMA::Major;

template <Major kMajor, int kBoxRows>
class SmemOperand {
 public:
  static constexpr int kBytes = kBoxRows * 128;  // of one box

  __device__ explicit SmemOperand(const std::byte* first)
      : address_(cute::cast_smem_ptr_to_uint(first) >> 4) {}

  // The WGMMA shared-memory descriptor for K-slice `slice`, which is 32 bytes deep.
  __device__ uint64_t Descriptor(int slice) const {
    const int offset = kMajor == Major::K ? slice / 4 * kBytes + slice % 4 * 32 : slice * 16 * 128;
    constexpr uint64_t kSwizzleAndStride = uint64_t{1} << 62 | uint64_t{1024 >> 4} << 32;
    return kSwizzleAndStride | (address_ + (offset >> 4) + (kBytes >> 4 << 16));
  }

 private:
  uint32_t address_;
};

// Keeps the compiler from moving work on the registers across an asynchronous WGMMA.
template <class T, size_t N>
__device__ void FenceRegisters(T (&registers)[N]) {
#pragma unroll
  for (int i = 0; i < N; ++i) cute::warpgroup_fence_operand(registers[i]);
}

// The instructions whose accumulator has `kCols` columns, with A in shared memory or in registers.
template <int kCols>
struct Wgmma;

#define LS_WGMMA(cols)                                                            \
  template <>                                                                     \
  struct Wgmma<cols> {                                                            \
    template <Major kA, Major kB>                                                 \
    using SS = cute::SM90::GMMA::MMA_64x##cols##x16_F32BF16BF16_SS<kA, kB>;       \
    template <Major kB>                                                           \
    using RS = cute::SM90::GMMA::MMA_64x##cols##x16_F32BF16BF16_RS<Major::K, kB>; \
  }
LS_WGMMA(48);
LS_WGMMA(64);
LS_WGMMA(80);
LS_WGMMA(96);
LS_WGMMA(128);
LS_WGMMA(192);
LS_WGMMA(256);
#undef LS_WGMMA

template <class Instruction, size_t N, class... Operands>
__device__ void IssueWgmma(float (&acc)[N], bool accumulate, const Operands&... operands) {
  [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
    Instruction::fma(operands..., acc[kIndex]...,
                     accumulate ? cute::GMMA::ScaleOut::One : cute::GMMA::ScaleOut::Zero);
  }
  (std::make_index_sequence<N>{});
}

// acc = a · b, with both operands in shared memory.
template <int kK, size_t N, Major kMajorA, int kRowsA, Major kMajorB, int kRowsB>
__device__ void GemmSS(float (&acc)[N], SmemOperand<kMajorA, kRowsA> a,
                       SmemOperand<kMajorB, kRowsB> b) {
  using Instruction = typename Wgmma<2 * N>::template SS<kMajorA, kMajorB>;
#pragma unroll
  for (int slice = 0; slice < kK / 16; ++slice)
    IssueWgmma<Instruction>(acc, slice > 0, a.Descriptor(slice), b.Descriptor(slice));
}

// acc += a · b, with `a` in registers: an earlier accumulator, rounded to pairs of bf16.
template <size_t N, size_t kPairs, Major kMajorB, int kRowsB>
__device__ void GemmRS(float (&acc)[N], const uint32_t (&a)[kPairs],
                       SmemOperand<kMajorB, kRowsB> b) {
  using Instruction = typename Wgmma<2 * N>::template RS<kMajorB>;
#pragma unroll
  for (int i = 0; i < kPairs; i += 4)
    IssueWgmma<Instruction>(acc, true, a[i], a[i + 1], a[i + 2], a[i + 3], b.Descriptor(i / 4));
}

}  // namespace lockstep::kernels::hopper
