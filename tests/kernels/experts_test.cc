#include "kernels/experts.h"

#include <algorithm>
#include <cmath>

#include "kernels/cuda/mma_grouped.h"
#include "tests/kernels/kernel_test.h"

namespace lockstep::test {
namespace {

using namespace kernels;
using Values = std::vector<double>;

class ExpertRows : public KernelTest {
 protected:
  void CheckGemms(const std::function<void(const GroupedMatmul&)>& run);
};
LS_INSTANTIATE_KERNEL_SUITE(ExpertRows);

double Unset(int64_t /*row*/, int64_t /*col*/) { return -7; }

// Every fifth row holds no token.
double Choice(int64_t row, int64_t otherwise) {
  return row % 5 == 3 ? kVacant : static_cast<double>(otherwise);
}

TEST_P(ExpertRows, SortByExpertAndKeepTheirOrder) {
  ForRounds([&] {
    const int64_t tokens = Between(1, 3000);
    const int64_t k = Between(1, 4);
    const int64_t experts = Between(1, wide() ? 300 : 4);
    const int first = wide() ? 0 : 2;
    const Array choices = Filled(
        DType::kI32, tokens, k,
        [&](int64_t row, auto) { return Choice(row, Between(kNowhere, experts + 3)); }, true);
    const Array slots = Filled(DType::kI32, tokens, k, Unset, true);
    const Array entries = Filled(DType::kI32, tokens * k, 1, Unset);
    const Array starts = Filled(DType::kI32, experts + 1, 1, Unset);
    Run(SortChoices{choices, slots, entries, starts, first});

    Values sorted;
    Values first_rows = {0};
    Values places;
    for (const double choice : choices.values)
      places.push_back(choice == kVacant ? kVacant : kNowhere);
    for (int expert = first; expert < first + experts; ++expert) {
      for (int entry = 0; entry < tokens * k; ++entry) {
        if (choices.values[entry] != expert) continue;
        places[entry] = static_cast<double>(sorted.size());
        sorted.push_back(entry);
      }
      first_rows.push_back(static_cast<double>(sorted.size()));
    }
    sorted.resize(tokens * k, kNowhere);
    EXPECT_EQ(Read(starts).values, first_rows);
    EXPECT_EQ(Read(entries).values, sorted);
    EXPECT_EQ(Read(slots).values, places);
  });
}

TEST_P(ExpertRows, GoOnceToEachDestinationThatHoldsAChoice) {
  ForRounds([&] {
    const int64_t tokens = Between(1, 2500);
    const int64_t count = Between(1, 4);
    const auto small = [&](int least) { return static_cast<int>(Between(least, 3)); };
    const Destinations to = {small(1), small(1), small(0), small(1)};
    const Array choices = Filled(
        DType::kI32, tokens, 2,
        [&](int64_t row, auto) { return Choice(row, Between(kNowhere, 12)); }, true);
    const Array slots = Filled(DType::kI32, tokens, count, Unset, true);
    const Array sent = Filled(DType::kI32, count * tokens, 2, Unset, true);
    const Array counts = Filled(DType::kI32, count, 1, Unset);
    Run(AddressRows{choices, slots, sent, counts, to});

    Values places(slots.size());
    Values rows(sent.size(), kVacant);
    Values filled(count);
    for (int64_t at = 0; at < slots.size(); ++at) {
      const int64_t token = at / count;
      const int64_t d = at % count;
      bool goes = false;
      for (int64_t i = 0; i < 2 * to.span; ++i) {
        const int64_t member = to.first_member + d * to.span + i / 2;
        const int64_t expert = std::lround(choices(token, i % 2));
        goes |= expert >= 0 && expert / to.experts == member / to.copies;
      }
      places[at] = goes ? static_cast<double>(d * tokens) + filled[d]++ : Choice(token, kNowhere);
      if (goes) std::copy_n(&choices.values[2 * token], 2, &rows[2 * std::lround(places[at])]);
    }
    EXPECT_EQ(Read(counts).values, filled);
    EXPECT_EQ(Read(slots).values, places);
    EXPECT_EQ(Read(sent).values, rows);
  });
}

TEST_P(ExpertRows, SpreadAndCollectWithinAWindow) {
  ForRounds([&] {
    const int64_t tokens = Between(1, 30);
    const int64_t k = Between(1, 9);
    const int64_t first = Between(0, tokens);
    const bool accumulate = Between(0, 1) == 1;
    const Array slots = Filled(
        DType::kI32, tokens, k,
        [&](int64_t t, int64_t j) {
          return Choice(t, (t + j) % 4 == 1 ? kNowhere : j * tokens + t);
        },
        true);
    const Array by_token = Random(tokens, Width(1200));
    const Array window = Random(Between(1, tokens * k), by_token.cols);
    const Array spread = Filled(dtype(), window.rows, window.cols, Unset);
    Run(SpreadRows{by_token, slots, spread, first});
    Run(CollectRows{window, slots, by_token, first, accumulate});

    ExpectNear(spread, [&](int64_t row, int64_t col) {
      const bool taken = std::ranges::count(slots.values, first + row) > 0;
      return taken ? by_token((first + row) % tokens, col) : Unset(row, col);
    });
    ExpectNear(by_token, [&](int64_t token, int64_t col) {
      double sum = accumulate || slots(token) == kVacant ? by_token(token, col) : 0;
      for (int64_t j = 0; j < k; ++j) {
        const int64_t row = std::lround(slots(token, j)) - first;
        if (row >= 0 && row < window.rows) sum += window(row, col);
      }
      return sum;
    });
  });
}

TEST_P(ExpertRows, ActivateWithTheirWeights) {
  ForRounds([&] {
    const int64_t rows = Between(1, 20);
    const int64_t width = Width(600);
    const Array halves = Random(rows, 2 * width);
    const Array entries = Filled(DType::kI32, rows, 1, [&](int64_t row, auto) {
      return row == 2 ? kNowhere : rows - 1 - row;
    });
    const Array weights = Random(DType::kF32, rows, 1);
    const Array y = Filled(dtype(), rows, width, [](auto, auto) { return 0; });
    const Array dy = Random(rows, width);
    const Array dhalves = Filled(dtype(), rows, 2 * width, [](auto, auto) { return 0; });
    const Array dweights = Filled(DType::kF32, rows, 1, [](auto, auto) { return 0; });
    Run(ExpertActivation{halves, entries, weights, y});
    Run(ExpertActivationBackward{halves, entries, weights, dy, dhalves, dweights});

    const auto silu = [](double x) { return x / (1 + std::exp(-x)); };
    const auto weight = [&](int64_t row) { return row == 2 ? 0 : weights(rows - 1 - row); };
    const auto gated = [&](int64_t row, int64_t i) {
      return silu(halves(row, i)) * halves(row, width + i);
    };
    ExpectNear(y, [&](int64_t row, int64_t i) { return gated(row, i) * weight(row); });
    ExpectNear(dy, [&](int64_t row, int64_t i) {
      return row == 2 ? dy(row, i) : gated(row, i) * weight(row);
    });
    ExpectNear(dhalves, [&](int64_t row, int64_t i) {
      const double gate = halves(row, i % width);
      const double slope = (silu(gate + 1e-5) - silu(gate - 1e-5)) / 2e-5;
      return dy(row, i % width) * weight(row) *
             (i < width ? slope * halves(row, width + i) : silu(gate));
    });
    ExpectNear(
        dweights,
        [&](int64_t entry, auto) {
          const int64_t row = rows - 1 - entry;
          double sum = 0;
          for (int64_t i = 0; row != 2 && i < width; ++i) sum += dy(row, i) * gated(row, i);
          return sum;
        },
        4);
  });
}

// The two parts have their own tests against float64.
TEST_P(ExpertRows, ActivateAlikeWithinAProduct) {
  ForRounds([&] {
    const int64_t groups = Between(1, 4);
    const int64_t width = Width(600);
    int64_t total = 0;
    const Array starts = Filled(DType::kI32, groups + 1, 1, [&](int64_t g, auto) {
      return total += g == 0 ? 0 : Between(0, 1) * Between(1, 300);
    });
    const int64_t rows = total + Between(1, 20);
    const Array entries = Filled(DType::kI32, rows, 1, [&](int64_t row, auto) {
      return row < total ? rows - 1 - row : kNowhere;
    });
    const Array weights = Random(DType::kF32, rows, 1);
    const Array x = Random(rows, Width(100));
    const Array gate_up = Random(dtype(), groups * 2 * width, x.cols, 0.2);
    const Array down = Random(dtype(), groups * x.cols, width, 0.2);
    const auto results = [&](const auto& run) {
      const auto zeros = [&](DType type, int64_t cols) {
        return Filled(type, rows, cols, [](auto, auto) { return 0; });
      };
      std::array all = {zeros(dtype(), 2 * width), zeros(dtype(), width), zeros(dtype(), width),
                        zeros(dtype(), 2 * width), zeros(DType::kF32, 1)};
      const auto& [halves, y, dy, dhalves, dweights] = all;
      run(ActivatedMatmul<ExpertActivation>{{x, gate_up, starts, halves},
                                            {halves, entries, weights, y}});
      run(ActivatedMatmul<ExpertActivationBackward>{
          {x, down, starts, dy, GroupedMatmul::kInputGradient},
          {halves, entries, weights, dy, dhalves, dweights}});
      return all;
    };
    const auto together = results([&](const auto& k) { Run(k); });
    const auto apart = results([&](const auto& k) {
      Run(k.gemm);
      Run(k.activation);
    });
    for (size_t i = 0; i < apart.size(); ++i) ExpectNear(together[i], Read(apart[i]));
  });
}

double SumOver(int64_t count, const std::function<double(int64_t)>& term) {
  double sum = 0;
  for (int64_t i = 0; i < count; ++i) sum += term(i);
  return sum;
}

// Some groups are empty, and the window cuts others. Rows of no group are NaN where they are read.
void ExpertRows::CheckGemms(const std::function<void(const GroupedMatmul&)>& run) {
  int round = 0;
  ForRounds([&] {
    // Two rounds have results with more rows of tiles than one of Hopper's panels.
    const bool tall = round == 9;
    const bool broad = round++ == 11;
    const bool large = tall || broad;
    const int64_t groups = large ? 2 : Between(1, 6);
    const int64_t in = large ? 256 + Width(16) : Width(150);
    const int64_t out = broad ? 2400 : Width(tall ? 16 : 300);
    const int64_t least = tall ? 2400 : 0;
    int64_t total = 0;
    const Array starts = Filled(DType::kI32, groups + 1, 1, [&](int64_t g, auto) {
      if (g == 0) return total;
      if (large) return total += least + Between(1, 40);
      return total += Between(0, 2) == 0 ? 0 : Between(1, 200);
    });
    const int64_t first = Between(0, 1) * Between(0, total);
    const int64_t rows = Between(tall ? total - first + 1 : 1, total - first + 20);
    const auto group = [&](int64_t row) {
      return std::ranges::upper_bound(starts.values, first + row) - starts.values.begin() - 1;
    };
    const auto input = [&](int64_t row, auto) {
      return group(row) < groups ? static_cast<double>(Between(-64, 64)) / 32 : NAN;
    };
    const Array x = Filled(dtype(), rows, in, input);
    const Array dy = Filled(dtype(), rows, out, input);
    const Array w = Random(groups * out, in);
    const Array y = Filled(dtype(), rows, out, Unset);
    const Array dx = Filled(dtype(), rows, in, Unset);
    const Array dw = Filled(
        DType::kF32, groups * out, in, [&](auto, auto) { return Between(-9, 9); }, true);
    const bool accumulate = Between(0, 1) == 1;
    run({x, w, starts, y, GroupedMatmul::kForward, first});
    run({dy, w, starts, dx, GroupedMatmul::kInputGradient, first});
    run({dy, x, starts, dw, GroupedMatmul::kWeightGradient, first, rows, accumulate});

    ExpectNear(y, [&](int64_t row, int64_t o) {
      const int64_t g = group(row);
      return g == groups ? Unset(row, o)
                         : SumOver(in, [&](int64_t i) { return x(row, i) * w(g * out + o, i); });
    });
    ExpectNear(dx, [&](int64_t row, int64_t i) {
      const int64_t g = group(row);
      return g == groups ? Unset(row, i)
                         : SumOver(out, [&](int64_t o) { return dy(row, o) * w(g * out + o, i); });
    });
    ExpectNear(dw, [&](int64_t o, int64_t i) {
      const int64_t begin = std::clamp<int64_t>(std::lround(starts(o / out)) - first, 0, rows);
      const int64_t end = std::clamp<int64_t>(std::lround(starts(o / out + 1)) - first, 0, rows);
      return (accumulate ? dw(o, i) : 0) + SumOver(end - begin, [&](int64_t r) {
               return dy(begin + r, o % out) * x(begin + r, i);
             });
    });
  });
}

TEST_P(ExpertRows, MultiplyByTheirGroupsMatrix) {
  CheckGemms([&](const GroupedMatmul& k) { Run(k); });
}

TEST_P(ExpertRows, MultiplyOnMmaAsOtherCardsDo) {
  if (!stream().target().cuda() || dtype() != DType::kBf16) GTEST_SKIP() << "needs CUDA and bf16";
  if constexpr (kWithCuda)
    CheckGemms([&](const GroupedMatmul& k) { wide() ? RunOnMma(stream(), k) : Run(k); });
}

}  // namespace
}  // namespace lockstep::test
