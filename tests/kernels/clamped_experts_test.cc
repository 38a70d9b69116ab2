#include "kernels/clamped_experts.h"

#include <algorithm>
#include <cmath>

#include "kernels/expert_activation.h"
#include "tests/kernels/kernel_test.h"

namespace lockstep::test {
namespace {

using namespace kernels;

// Inputs are multiples of 1/8, so none lies on the limit.
constexpr ClampedSwiGlu kCurve = {1.702F, 2.0625F};

double Clamped(double gate, double up) {
  const double limit = kCurve.limit;
  gate = std::min(gate, limit);
  return (std::clamp(up, -limit, limit) + 1) * gate / (1 + std::exp(-kCurve.alpha * gate));
}

// A window on rows that are sorted by expert. It cuts some groups, and others are empty.
struct SortedWindow {
  // The number of groups, for a row after the last.
  int64_t GroupOf(int64_t row) const {
    return std::ranges::upper_bound(starts.values, first + row) - starts.values.begin() - 1;
  }
  bool Holds(int64_t row) const { return GroupOf(row) < groups; }

  int64_t groups = 0;
  Array starts;
  int64_t first = 0;
  int64_t rows = 0;
};

class ClampedExperts : public KernelTest {
 protected:
  SortedWindow DrawWindow(int64_t most_of_a_group) {
    SortedWindow w = {.groups = Between(1, 5)};
    int64_t total = 0;
    w.starts = Filled(DType::kI32, w.groups + 1, 1, [&](int64_t g, auto) {
      return total += g == 0 || (g > 1 && Between(0, 2) == 0) ? 0 : Between(1, most_of_a_group);
    });
    w.first = Between(0, 1) * Between(0, total / 2);
    w.rows = Between((total - w.first + 1) / 2, total - w.first + 20);
    return w;
  }

  Array Eighths(int64_t rows, int64_t cols, int64_t most) {
    return Filled(dtype(), rows, cols, [&](auto, auto) { return Between(-most, most) / 8.0; });
  }
  Array Zeros(DType type, int64_t rows, int64_t cols) {
    return Filled(type, rows, cols, [](auto, auto) { return 0; });
  }

  // The GEMMs are exact: they add up a few whole numbers of eighths.
  void Check(bool fused) {
    const SortedWindow w = DrawWindow(300);
    const int64_t width = Width(600);
    const int64_t depth = Width(100);
    const Array x = Filled(dtype(), w.rows, depth, [&](auto, auto) { return Between(-1, 1); });
    const Array gate_up = Eighths(w.groups * 2 * width, depth, 2);
    const Array down = Eighths(w.groups * depth, width, 2);
    const Array bias = Eighths(w.groups * 2 * width, 1, 16);
    const Array weights = Random(DType::kF32, w.rows, 1);
    const Array entries = Filled(DType::kI32, w.rows, 1, [&](int64_t row, auto) {
      return w.Holds(row) ? w.rows - 1 - row : kNowhere;
    });
    const Array halves = Zeros(dtype(), w.rows, 2 * width);
    const Array dhalves = Zeros(dtype(), w.rows, 2 * width);
    const Array y = Zeros(dtype(), w.rows, width);
    const Array y_again = Zeros(dtype(), w.rows, width);
    const Array dweights = Zeros(DType::kF32, w.rows, 1);
    const auto into = [&](const Tensor& result) {
      return ClampedActivation{halves, bias, w.starts, entries, weights, result, w.first, kCurve};
    };
    const auto run = [&](const auto& k) { fused ? Run(k) : k.RunUnfused(stream()); };
    run(ActivatedMatmul<ClampedActivation>{
        {x, gate_up, w.starts, halves, GroupedMatmul::kForward, w.first}, into(y)});
    run(ActivatedMatmul<ClampedActivationBackward>{
        {x, down, w.starts, y_again, GroupedMatmul::kInputGradient, w.first},
        {into(y_again), dhalves, dweights}});

    const auto product = [&](int64_t cols, const auto& matrix) {
      return Filled(DType::kF64, w.rows, cols, [&](int64_t row, int64_t col) {
        const int64_t g = w.GroupOf(row);
        double sum = 0;
        for (int64_t i = 0; g < w.groups && i < depth; ++i) sum += x(row, i) * matrix(g, i, col);
        return sum;
      });
    };
    const Array raw = product(
        2 * width, [&](auto g, auto i, auto col) { return gate_up(g * 2 * width + col, i); });
    const Array dy =
        product(width, [&](auto g, auto i, auto col) { return down(g * depth + i, col); });
    // The activation that column `col` of the halves goes into, with that column moved by `nudge`.
    const auto f = [&](int64_t row, int64_t col, double nudge = 0) {
      const auto at = [&](int64_t i) {
        return raw(row, i) + bias(w.GroupOf(row) * 2 * width + i) + (i == col ? nudge : 0);
      };
      return w.Holds(row) ? Clamped(at(col / 2 * 2), at(col / 2 * 2 + 1)) : 0;
    };
    const auto weight = [&](int64_t row) { return weights(w.rows - 1 - row); };
    ExpectNear(halves, raw);
    for (const Array& got : {y, y_again})
      ExpectNear(got, [&](auto row, auto i) { return f(row, 2 * i) * weight(row); });
    ExpectNear(dhalves, [&](auto row, auto i) {
      return dy(row, i / 2) * weight(row) * (f(row, i, 1e-5) - f(row, i, -1e-5)) / 2e-5;
    });
    ExpectNear(dweights, [&](auto entry, auto) {
      const int64_t row = w.rows - 1 - entry;
      double sum = 0;
      for (int64_t i = 0; i < width; ++i) sum += dy(row, i) * f(row, 2 * i);
      return sum;
    });
  }
};
LS_INSTANTIATE_KERNEL_SUITE(ClampedExperts);

TEST_P(ClampedExperts, ActivateAfterTheirGemms) {
  ForRounds([&] { Check(/*fused=*/false); }, 4);
}

TEST_P(ClampedExperts, ActivateWithinTheirGemms) {
  ForRounds([&] { Check(/*fused=*/true); }, 8);
}

TEST_P(ClampedExperts, SumEachGroupsColumns) {
  ForRounds([&] {
    const SortedWindow w = DrawWindow(700);
    const Array x = Filled(dtype(), w.rows, Width(200), [&](int64_t row, auto) {
      return w.Holds(row) ? static_cast<double>(Between(-64, 64)) / 32 : NAN;
    });
    const Array sums = Random(DType::kF32, w.groups * x.cols, 1);
    Run(GroupedColumnSum{x, w.starts, sums, w.first});
    ExpectNear(sums, [&](auto i, auto) {
      double sum = sums(i);
      for (int64_t row = 0; row < x.rows; ++row)
        sum += w.GroupOf(row) == i / x.cols ? x(row, i % x.cols) : 0;
      return sum;
    });
  });
}

TEST_P(ClampedExperts, ScatterWeightsAndGatherTheirGradients) {
  ForRounds([&] {
    const int64_t tokens = Between(1, 30);
    const int64_t k = Between(1, 4);
    const int64_t experts = 8 + Width(130);
    const auto expert_of = [&](int64_t token, int64_t j) { return (7 * token + 2 * j) % experts; };
    const auto dropped = [](int64_t token, int64_t j) { return (token + j) % 5 == 2; };
    const Array choices = Filled(
        DType::kI32, tokens, k,
        [&](auto t, auto j) { return dropped(t, j) ? kNowhere : expert_of(t, j); }, true);
    const Array weights = Random(DType::kF32, tokens, k);
    const Array dense = Blank(tokens, experts);
    const Array ddense = Random(DType::kF32, tokens, experts);
    const Array dweights = Random(DType::kF32, tokens, k);
    Run(ScatterWeights{choices, weights, dense});
    Run(GatherWeightGradients{choices, ddense, dweights});

    ExpectNear(dense, [&](auto t, auto expert) {
      for (int64_t j = 0; j < k; ++j) {
        if (!dropped(t, j) && expert_of(t, j) == expert) return weights(t, j);
      }
      return 0.0;
    });
    ExpectNear(dweights, [&](auto t, auto j) {
      return dweights(t, j) + (dropped(t, j) ? 0 : ddense(t, expert_of(t, j)));
    });
  });
}

}  // namespace
}  // namespace lockstep::test
