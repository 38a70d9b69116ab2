#include <gmock/gmock.h>

#include "kernels/attention.h"
#include "kernels/experts.h"
#include "kernels/fused_matmul.h"

namespace lockstep::kernels {
namespace {

constexpr Target kH100 = Target::Gpu(90, true);
constexpr Target kA100 = Target::Gpu(80, true);

Tensor Bf16s(int64_t rows, int64_t cols) { return Tensor::Dense(DType::kBf16, rows, cols); }

AttentionBackward BackwardWith(const AttentionOptions& options, int length = 256) {
  AttentionBackward k{.shape = {1, length, 1, 1, options}};
  k.q = k.k = k.dq = k.dk = Bf16s(length, k.shape.head_dim());
  k.v = k.out = k.dout = k.dv = Bf16s(length, k.shape.value_dim());
  return k;
}

TEST(KernelChoice, AttentionTakesTheFastestThatHasItsVariant) {
  const auto on = [](const Target& target, const AttentionOptions& options) {
    return BackwardWith(options).Choose(target).backend;
  };
  EXPECT_EQ(on(kH100, {.head_dim = 128, .scale = 0.5, .window = 256}), Backend::kHopper);
  EXPECT_EQ(on(kH100, {.head_dim = 128, .window = 255}), Backend::kHopper);
  EXPECT_EQ(on(kH100, {.head_dim = 128, .value_dim = 64}), Backend::kHopper);
  EXPECT_EQ(on(kH100, {.head_dim = 192, .value_dim = 128}), Backend::kHopper);
  EXPECT_EQ(on(kH100, {.head_dim = 256}), Backend::kHopper);
  EXPECT_EQ(BackwardWith({.head_dim = 128}, 8200).Choose(kH100).backend, Backend::kCudnn);
  EXPECT_EQ(on(kH100, {.head_dim = 100}), Backend::kPlain);
  EXPECT_EQ(on(kH100, {.head_dim = 256, .value_dim = 128}), Backend::kHopper);
  EXPECT_EQ(on(kH100, {.head_dim = 128, .dropout = 0.1F}), Backend::kPlain);
  EXPECT_EQ(on(Target::Gpu(90, false), {.head_dim = 128}), Backend::kCudnn);
  EXPECT_EQ(on(kA100, {.head_dim = 128}), Backend::kCudnn);
  EXPECT_EQ(on(kA100, {.head_dim = 256}), Backend::kDefault);
  EXPECT_EQ(on(kA100, {.head_dim = 192, .value_dim = 128}), Backend::kDefault);
  EXPECT_EQ(BackwardWith({.head_dim = 100}).PricingOn(kA100).kind, KernelKind::kPlainAttention);
}

TEST(KernelChoice, CudnnTakesAtMost65535Sequences) {
  AttentionBackward k = BackwardWith({.head_dim = 128});
  k.shape.sequences = 65535;
  EXPECT_EQ(k.Choose(kA100).backend, Backend::kCudnn);
  ++k.shape.sequences;
  EXPECT_EQ(k.Choose(kA100).backend, Backend::kDefault);
}

TEST(KernelChoice, AttentionWithinDocumentsNeedsScratchInProportionToTheLength) {
  constexpr int kLength = 1 << 17;
  for (int width = 8; width <= kMaxHeadDim; width += 8) {
    for (const bool deterministic : {false, true}) {
      AttentionBackward k = BackwardWith({width}, kLength);
      k.ends = Tensor::Dense(DType::kI32, 1, kLength);
      k.deterministic = deterministic;
      const AttentionForward forward = {k.q, k.k, k.v, {}, k.dq, {}, k.shape, {}, k.ends};
      for (const Target& target : {kH100, kA100}) {
        EXPECT_LT(forward.ScratchBytes(target), 5 * kLength) << width;
        EXPECT_LT(k.ScratchBytes(target), 4 * kLength * (width + 64)) << width;
      }
    }
  }
}

TEST(KernelChoice, HopperFusesBothGatedActivations) {
  const Tensor c = Bf16s(64, 128);
  MatmulActivation k = {{{c.Cols(0, 64), c.Cols(64, 64), Bf16s(64, 64)},
                         {.a = Bf16s(64, 32), .b = Bf16s(128, 32), .c = c, .transpose_b = true}}};
  EXPECT_EQ(k.Choose(kH100).backend, Backend::kHopper);
  EXPECT_EQ(k.Choose(kA100).backend, Backend::kUnfused);
  k.kind = Nonlinearity::kGeluTanh;
  EXPECT_EQ(k.Choose(kH100).backend, Backend::kHopper);
}

TEST(KernelChoice, HopperFusesClampedExpertsOfAlignedWidths) {
  const auto on_hopper = [](int64_t width) {
    const Tensor starts = Tensor::Dense(DType::kI32, 3, 1);
    const Tensor halves = Bf16s(64, 2 * width);
    const ActivatedMatmul<ClampedActivation> k = {
        {Bf16s(64, 32), Bf16s(4 * width, 32), starts, halves},
        {.halves = halves, .bias = Bf16s(4 * width, 1), .starts = starts, .y = Bf16s(64, width)}};
    return k.Choose(kH100).backend;
  };
  EXPECT_EQ(on_hopper(2880), Backend::kHopper);
  EXPECT_EQ(on_hopper(2884), Backend::kUnfused);
}

TEST(AttentionFlops, CountOnlyThePairsInTheWindow) {
  constexpr int kLength = 20;
  for (const int distance : {0, kLength, 2 * kLength}) {
    for (int window = 1; window < 4 * kLength; ++window) {
      AttentionBackward k =
          BackwardWith({.head_dim = 3, .value_dim = 2, .window = window}, kLength);
      k.shape.causal = distance == 0;
      k.place = {.first_query = 7 + distance, .first_key = 7};
      int pairs = 0;
      for (int query = distance; query < distance + kLength; ++query) {
        for (int key = 0; key < kLength; ++key)
          pairs += key <= query && key > query - window ? 1 : 0;
      }
      if (k.shape.causal) pairs = std::min(pairs, kLength * kLength / 2);
      EXPECT_EQ(k.flops(), 4 * pairs * (3 + 2)) << distance << " " << window;
    }
  }
}

}  // namespace
}  // namespace lockstep::kernels
