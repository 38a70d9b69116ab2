#include "kernels/fused_matmul.h"

#include <cmath>

#include "kernels/adapted_matmul.h"
#include "kernels/elementwise.h"
#include "kernels/fp8.h"
#include "tests/kernels/kernel_test.h"

// Sizes go past Hopper's tiles on every side, and the last rounds have more tiles than it has
// blocks.
namespace lockstep::test {
namespace {

using kernels::Nonlinearity;

// Small whole numbers, so that the GEMM is exact in any order and with any width of sums.
struct Factors {
  kernels::Matmul Into(const Tensor& c) const {
    return {.a = a,
            .b = b,
            .bias = bias,
            .c = c,
            .transpose_b = turned,
            .a_amax = a_amax,
            .b_amax = b_amax};
  }

  Array a, b, bias, a_amax, b_amax;
  bool turned = true;
};

class FusedMatmul : public KernelTest {
 protected:
  // Each pair among a size's 12 rounds has another mix of GELU, SwiGLU or GeGLU, and FP8.
  void ForVariants(const std::function<void(int64_t rows, int64_t width, bool gated,
                                            Nonlinearity kind, bool fp8)>& body) {
    int round = 0;
    const bool on_gpu = std::get<0>(GetParam()) == DeviceKind::kCuda;
    ForRounds(
        [&] {
          const bool large = round >= 12 && wide();
          const int variant = round / 2 % 3;
          const bool fp8 = round++ / 6 % 2 == 1 && dtype() == DType::kBf16;
          body(large ? Between(2400, 2600) : Between(1, 300), (large ? 3072 : 0) + Side(250),
               variant > 0, variant == 1 ? Nonlinearity::kSilu : Nonlinearity::kGeluTanh, fp8);
        },
        on_gpu && dtype() == DType::kBf16 ? 24 : 12);
  }

  Factors Draw(int64_t rows, int64_t cols, DType type, bool turned) {
    const int64_t depth = Side(std::get<0>(GetParam()) == DeviceKind::kCuda ? 900 : 64);
    const bool fp8 = IsFp8(type);
    const Elements whole = [&](auto, auto) { return Between(-2, 2); };
    const Elements small = [&](auto i, auto j) { return whole(i, j) / 32; };
    // Sums above 256 may lie midway between two bf16, and FP8's inexact scale would break the tie.
    const Elements sign = [&](auto, auto) { return Between(-1, 1); };
    Factors f{.a = Filled(type, rows, depth, fp8 ? sign : whole), .turned = turned};
    f.b = Filled(fp8 ? DType::kE4M3 : type, turned ? cols : depth, turned ? depth : cols,
                 fp8 ? whole : small);
    if (fp8) f.a_amax = Scalar(DType::kF32, MaxOf(type) / 4);
    if (fp8) f.b_amax = Scalar(DType::kF32, E4M3::kMax / 8);
    return f;
  }

  // The result of `fused` must be that of its two kernels, one after the other.
  template <class K>
  void ExpectAsApart(K fused, std::initializer_list<Array> results) {
    const Array amax = Scalar(DType::kF32, 1e30);
    fused.amax = amax;
    Run(fused);
    std::vector<Array> got = {Read(amax)};
    for (const Array& result : results) got.push_back(Read(result));
    if constexpr (requires { fused.sums; }) fused.sums = {};
    fused.RunUnfused(stream());
    for (const Array& array : got) ExpectNear(array, [&](auto i, auto j) { return array(i, j); });
  }
};
LS_INSTANTIATE_KERNEL_SUITE(FusedMatmul);

TEST_P(FusedMatmul, Activation) {
  ForVariants([&](int64_t rows, int64_t width, bool gated, Nonlinearity kind, bool fp8) {
    const Array c = Blank(rows, gated ? 2 * width : width);
    const Array y = Blank(rows, width);
    Factors f = Draw(rows, c.cols, fp8 ? DType::kE4M3 : dtype(), /*turned=*/true);
    if (!gated || rows % 2 == 0)
      f.bias = Filled(dtype(), c.cols, 1, [&](auto, auto) { return Between(-1, 1); });
    const kernels::ActivationForward next = {c.Cols(0, width),
                                             gated ? c.Cols(width, width) : Tensor{}, y, kind};
    ExpectAsApart(kernels::MatmulActivation{{next, f.Into(c)}}, {c, y});
  });
}

TEST_P(FusedMatmul, ActivationBackward) {
  ForVariants([&](int64_t rows, int64_t width, bool gated, Nonlinearity kind, bool fp8) {
    const Array x = Random(rows, gated ? 2 * width : width);
    const Array dx = Blank(rows, x.cols);
    const Array dy = Blank(rows, width);
    const Array sums = gated ? Array{} : Random(DType::kF32, width, 1);
    const Factors f = Draw(rows, width, fp8 ? DType::kE5M2 : dtype(), /*turned=*/fp8);
    const auto right = [&](const Tensor& t) { return gated ? t.Cols(width, width) : Tensor{}; };
    const kernels::ActivationBackward next = {x.Cols(0, width),  right(x),  dy,
                                              dx.Cols(0, width), right(dx), kind};
    ExpectAsApart(kernels::MatmulActivationBackward{{next, f.Into(dy)}, sums}, {dx});
    if (sums) ExpectColumnSums(sums, dx);
  });
}

// The ranks go past one of Hopper's steps along K.
TEST_P(FusedMatmul, ActivationOfAnAdaptedGemm) {
  ForVariants([&](int64_t rows, int64_t width, bool gated, Nonlinearity kind, bool with_bias) {
    const int64_t parts = gated ? 2 : 1;
    const int64_t rank = Width(80);
    const Array c = Blank(rows, parts * width);
    const Array y = Blank(rows, width);
    const auto whole = [&](auto, auto) { return Between(-1, 1); };
    Factors f = Draw(rows, c.cols, dtype(), /*turned=*/true);
    if (with_bias) f.bias = Filled(dtype(), c.cols, 1, whole);
    const Array low = Filled(dtype(), rows, parts * rank, whole);
    const Array factor =
        Filled(dtype(), c.cols, rank, [&](auto i, auto j) { return whole(i, j) / 32.0; });
    const kernels::ActivationForward next = {c.Cols(0, width),
                                             gated ? c.Cols(width, width) : Tensor{}, y, kind};
    ExpectAsApart(
        kernels::AdaptedMatmulThen<kernels::ActivationForward>{
            {next, {f.Into(c), low, factor, parts}}},
        {c, y});
    if (rows > 300) return;
    ExpectNear(c, [&](auto i, auto j) {
      double sum = with_bias ? f.bias(j) : 0;
      for (int64_t k = 0; k < f.a.cols; ++k) sum += f.a(i, k) * f.b(j, k);
      for (int64_t k = 0; k < rank; ++k) sum += low(i, j / width * rank + k) * factor(j, k);
      return sum;
    });
  });
}

TEST_P(FusedMatmul, ActivationBackwardOfAnAdaptedGemm) {
  ForVariants([&](int64_t rows, int64_t width, bool gated, Nonlinearity kind, bool /*fp8*/) {
    const Array x = Random(rows, gated ? 2 * width : width);
    const Array dx = Blank(rows, x.cols);
    const Array dy = Blank(rows, width);
    const auto whole = [&](auto, auto) { return Between(-1, 1); };
    Factors f = Draw(rows, width, dtype(), /*turned=*/false);
    // Sums must stay exact in bf16, as the unfused GEMMs may round once more.
    f.a = Filled(dtype(), rows, f.a.cols, whole);
    const Array low = Filled(dtype(), rows, Width(80), whole);
    const Array factor =
        Filled(dtype(), low.cols, width, [&](auto i, auto j) { return whole(i, j) / 32.0; });
    const auto right = [&](const Tensor& t) { return gated ? t.Cols(width, width) : Tensor{}; };
    const kernels::ActivationBackward next = {x.Cols(0, width),  right(x),  dy,
                                              dx.Cols(0, width), right(dx), kind};
    ExpectAsApart(
        kernels::AdaptedMatmulThen<kernels::ActivationBackward>{{next, {f.Into(dy), low, factor}}},
        {dx});
  });
}

TEST_P(FusedMatmul, LatentKeys) {
  ForRounds(
      [&] {
        const auto size = [&](int64_t most) { return static_cast<int>(Width(most)); };
        const kernels::LatentHeads sizes = {static_cast<int>(Between(1, 6)), size(128), size(64),
                                            size(128)};
        const Array kv = Blank(Between(1, 300), int64_t{sizes.heads} * sizes.latent());
        const Array rotary = Random(kv.rows, sizes.shared);
        const Array k = Blank(kv.rows, int64_t{sizes.heads} * sizes.key());
        const Array v = Blank(kv.rows, int64_t{sizes.heads} * sizes.value);
        const Factors f = Draw(kv.rows, kv.cols, dtype(), /*turned=*/true);
        Run(kernels::MatmulLatentKeys{{{kv, rotary, k, v, sizes}, f.Into(kv)}});

        const auto product = [&](int64_t row, int64_t head, int64_t at) {
          double sum = 0;
          for (int64_t i = 0; i < f.a.cols; ++i)
            sum += f.a(row, i) * f.b(head * sizes.latent() + at, i);
          return sum;
        };
        ExpectNear(k, [&](auto i, auto j) {
          const int64_t at = j % sizes.key();
          return at < sizes.own ? product(i, j / sizes.key(), at) : rotary(i, at - sizes.own);
        });
        ExpectNear(v, [&](auto i, auto j) {
          return product(i, j / sizes.value, sizes.own + j % sizes.value);
        });
      },
      6);
}

// Row 1 has no target, and the logits of every third row lie hundreds apart.
TEST_P(FusedMatmul, CrossEntropy) {
  ForRounds(
      [&] {
        const int64_t rows = Between(2, 300);
        const int64_t count = Between(150, 500);
        const int64_t padded = wide() ? RoundUp(count, 64) : count;
        const Array w = Filled(dtype(), padded, 32, [&](auto, auto) { return Between(-1, 1); });
        const Array x = Filled(dtype(), rows, 32, [&](auto i, auto) {
          return (i % 3 == 0 ? 16 : 0.25) * Between(-1, 1);
        });
        const Array targets = Filled(DType::kI32, rows, 1, [&](auto i, auto) {
          return i == 1 ? -1 : Between(0, count - 1);
        });
        const Array logits = Filled(DType::kF64, rows, count, [&](auto i, auto j) {
          double sum = 0;
          for (int64_t k = 0; k < x.cols; ++k) sum += x(i, k) * w(j, k);
          return sum;
        });
        std::vector<double> sums(rows);
        for (int64_t i = 0; i < logits.size(); ++i) sums[i / count] += std::exp(logits.values[i]);

        const Array gradients = Blank(rows, padded);
        const Array scale = Scalar(DType::kF32, 0x1p-22);
        const Array factors = Blank(DType::kF32, rows, 1);
        const float z_weight = Between(0, 3) > 0 ? 0x1p-7F : 0;
        for (const bool training : {false, true}) {
          const Array losses = Blank(DType::kF32, rows, 1);
          Run(kernels::MatmulCrossEntropy{{{gradients,
                                            targets,
                                            {},
                                            training ? scale : Array{},
                                            losses,
                                            {0, count},
                                            factors,
                                            z_weight},
                                           {.a = x, .b = w, .c = gradients, .transpose_b = true}}});
          ExpectNear(losses, [&](auto i, auto) {
            return i == 1 ? 0 : std::log(sums[i]) - logits(i, static_cast<int64_t>(targets(i)));
          });
        }
        Run(kernels::ScaleRows{gradients, factors, gradients});
        ExpectNear(gradients, [&](auto i, auto j) {
          if (i == 1 || j >= count) return 0.0;
          const double pull = 1 + 2 * z_weight * std::log(sums[i]);
          return scale(0) * (pull * std::exp(logits(i, j)) / sums[i] -
                             (targets(i) == static_cast<double>(j) ? 1 : 0));
        });
      },
      6);
}

}  // namespace
}  // namespace lockstep::test
