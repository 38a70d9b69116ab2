#include <cmath>
#include <numbers>

#include "kernels/activation.h"
#include "kernels/adamw.h"
#include "kernels/elementwise.h"
#include "kernels/random.h"
#include "kernels/rope.h"
#include "tests/kernels/kernel_test.h"

namespace lockstep::test {
namespace {

LS_KERNEL_SUITE(Pointwise);

double Silu(double x) { return x / (1 + std::exp(-x)); }
double Gelu(double x) {
  return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
}

TEST_P(Pointwise, Activations) {
  int round = 0;
  ForRounds([&] {
    const int variant = round++ / 2 % 3;  // GELU, SwiGLU, GeGLU
    const bool gated = variant > 0;
    const auto kind =
        variant == 1 ? kernels::Nonlinearity::kSilu : kernels::Nonlinearity::kGeluTanh;
    const auto f = variant == 1 ? Silu : Gelu;
    const Array x = Random(dtype(), Between(1, 30), Width(500), Between(0, 2) == 0 ? 40 : 2);
    const Array up = gated ? Random(x.rows, x.cols) : Array{};
    const Elements factor = [&](auto i, auto j) { return gated ? up(i, j) : 1; };

    const Array y = Blank(x.rows, x.cols);
    Run(kernels::ActivationForward{x, up, y, kind});
    ExpectNear(y, [&](auto i, auto j) { return f(x(i, j)) * factor(i, j); });

    const Array dy = Random(x.rows, x.cols);
    const Array dx = Blank(x.rows, x.cols);
    const Array dup = gated ? Blank(x.rows, x.cols) : Array{};
    Run(kernels::ActivationBackward{x, up, dy, dx, dup, kind});
    ExpectNear(dx, [&](auto i, auto j) {
      return dy(i, j) * factor(i, j) * (f(x(i, j) + 1e-5) - f(x(i, j) - 1e-5)) / 2e-5;
    });
    if (gated) ExpectNear(dup, [&](auto i, auto j) { return dy(i, j) * f(x(i, j)); });
  });
}

TEST_P(Pointwise, Scale) {
  ForRounds([&] {
    const Array x = Random(Between(1, 30), Width(500));
    const Array y = Blank(x.rows, x.cols);
    Run(kernels::Scale{x, y, -50.5});
    ExpectNear(y, [&](auto i, auto j) { return -50.5 * x(i, j); });
  });
}

TEST_P(Pointwise, SoftCap) {
  ForRounds([&] {
    const Array x = Random(dtype(), Between(1, 30), Width(500), Between(0, 1) == 0 ? 30 : 0.1);
    const Array y = Blank(x.rows, x.cols);
    const Array gradient = Random(x.rows, x.cols);
    Run(kernels::SoftCap{x, y, 30});
    Run(kernels::SoftCap{x, gradient, 30, /*backward=*/true});
    ExpectNear(y, [&](auto i, auto j) { return 30 * std::tanh(x(i, j) / 30); });
    ExpectNear(gradient, [&](auto i, auto j) {
      return gradient(i, j) / std::pow(std::cosh(x(i, j) / 30), 2);
    });
  });
}

// bf16 holds neither position 257 nor 131,071, so these fail unless angles are f32 of integers.
TEST_P(Pointwise, RopeAtFarPositionsAndBack) {
  ForRounds([&] {
    const int64_t half = Width(120);
    const Array x = Random(Between(3, 20), 2 * half * Between(1, 5));
    const Array positions = Filled(DType::kI32, x.rows, 1, [&](auto i, auto) {
      return i < 2 ? std::array{257, 131071}[i] : Between(0, 131071);
    });
    const Array y = Blank(x.rows, x.cols);
    kernels::Rope rope{x, positions, y, static_cast<int>(2 * half)};
    for (int i = 0; i < half; ++i) rope.frequencies[i] = std::pow(0.9F, static_cast<float>(i));
    Run(rope);
    ExpectNear(y, [&](auto i, auto j) {
      const double angle = static_cast<float>(positions(i)) * rope.frequencies[j % half];
      const double partner = j / half % 2 == 0 ? -x(i, j + half) : x(i, j - half);
      return x(i, j) * std::cos(angle) + partner * std::sin(angle);
    });

    rope.x = y;
    for (float& frequency : rope.frequencies) frequency = -frequency;
    Run(rope);
    ExpectNear(y, x, /*slack=*/3);
  });
}

TEST_P(Pointwise, RopeOnARunOfEachHeadWithAFactor) {
  int round = 0;
  ForRounds([&] {
    const auto pairs = static_cast<int>(Width(64));
    const int first = round % 3 == 0 ? 0 : static_cast<int>(Width(64));
    const int head_dim = round < 2 ? 256 : first + 2 * pairs + static_cast<int>(Width(64));
    const Array x = Random(Between(1, 20), head_dim * Between(1, 4));
    const Array positions = Integers(x.rows, 0, 5000);
    const Array y = round / 4 % 2 == 0 ? Blank(x.rows, x.cols) : x;
    kernels::Rope rope{x,    positions, y, head_dim, {}, first, 2 * pairs, round++ / 2 % 2 == 1,
                       1.25F};
    for (int i = 0; i < pairs; ++i) rope.frequencies[i] = std::pow(0.9F, static_cast<float>(i));
    Run(rope);
    ExpectNear(y, [&](auto i, auto j) {
      const int64_t at = j % head_dim - first;
      if (at < 0 || at >= rope.rotary_dim) return x(i, j);
      const int64_t gap = rope.interleaved ? 1 : pairs;
      const double angle = static_cast<float>(positions(i)) *
                           rope.frequencies[rope.interleaved ? at / 2 : at % pairs];
      const double partner = at / gap % 2 == 0 ? -x(i, j + gap) : x(i, j - gap);
      return 1.25 * (x(i, j) * std::cos(angle) + partner * std::sin(angle));
    });
  });
}

TEST_P(Pointwise, DropoutFollowsSampleAndPositionAlone) {
  int64_t dropped = 0;
  int64_t all = 0;
  ForRounds([&] {
    const Array x = Random(Between(1, 60), Width(300));
    const Array samples = Integers(x.rows, 0, 1 << 30);
    const Array positions = Integers(x.rows, 0, 1 << 20);
    const Array y = Blank(x.rows, x.cols);
    const kernels::DropoutMask mask = {0.25F, 77};
    Run(kernels::Dropout{x, samples, positions, y, mask});
    ExpectNear(y, [&](auto i, auto j) {
      const bool kept =
          mask.Factor(static_cast<int>(samples(i)), static_cast<int>(positions(i)), 0, j) != 0;
      dropped += kept ? 0 : 1;
      return kept ? x(i, j) / 0.75 : 0;
    });
    all += x.size();
  });
  EXPECT_NEAR(static_cast<double>(dropped) / static_cast<double>(all), 0.25, 0.01);
}

TEST_P(Pointwise, FillNormalGivesEachRectangleItsPartOfTheWhole) {
  const Array blank = Blank(DType::kF32, 301, 203);
  Run(kernels::FillNormal{blank, 5, 0, 203, 1, 0.5});
  const Array whole = Read(blank);
  double sum = 0;
  double squares = 0;
  for (const double value : whole.values) {
    sum += value;
    squares += (value - 1) * (value - 1);
  }
  EXPECT_NEAR(sum / 301 / 203, 1, 0.01);
  EXPECT_NEAR(std::sqrt(squares / 301 / 203), 0.5, 0.01);

  const Array part = Blank(DType::kF32, 17, 31);
  Run(kernels::FillNormal{part, 5, 100 * 203 + 50, 203, 1, 0.5});
  const auto same = [&](auto i, auto j) { return whole(100 + i, 50 + j); };
  ExpectNear(part, same, /*slack=*/0);
}

TEST_P(Pointwise, AdamWClipsStepsAndCasts) {
  ForRounds([&] {
    const int64_t n = Width(9000);
    const auto step = static_cast<double>(Between(1, 3) * Between(1, 900));
    const auto norm = static_cast<double>(Between(1, 4));
    const Array gradients = Random(DType::kF32, n, 1);
    const Array masters = Random(DType::kF32, n, 1);
    const Array mean = Random(DType::kF32, n, 1);
    const Array square = Filled(DType::kF32, n, 1, [&](auto, auto) { return Between(1, 9); });
    const Array weights = dtype() == DType::kBf16 ? Blank(n, 1) : Array{};
    const std::array scalars = {Scalar(DType::kF32, 0.25), Scalar(DType::kF32, step),
                                Scalar(DType::kF64, norm * norm)};
    Run(kernels::AdamW{scalars[0], scalars[1], scalars[2], gradients, masters, mean, square,
                       weights, 0.1F, 0.001F, 1e-3F, 0.2F, 2.5F});
    const auto g = [&](int64_t i) { return gradients(i) * std::min(1.0, 2.5 / (norm + 1e-6)); };
    const Elements m = [&](auto i, auto) { return 0.9 * mean(i) + 0.1 * g(i); };
    const Elements v = [&](auto i, auto) { return 0.999 * square(i) + 0.001 * g(i) * g(i); };
    const Elements w = [&](auto i, auto) {
      const double root = std::sqrt(v(i, 0) / (1 - std::pow(0.999, step))) + 1e-3;
      return masters(i) * (1 - 0.25 * 0.2) - 0.25 * m(i, 0) / (1 - std::pow(0.9, step)) / root;
    };
    ExpectNear(mean, m);
    ExpectNear(square, v);
    ExpectNear(masters, w);
    if (weights) ExpectNear(weights, w);
  });
}

}  // namespace
}  // namespace lockstep::test
