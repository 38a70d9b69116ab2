#include "kernels/route.h"

#include <algorithm>
#include <numeric>

#include "kernels/tally.h"
#include "tests/kernels/kernel_test.h"

namespace lockstep::test {
namespace {

using namespace kernels;
using Row = std::vector<double>;

LS_KERNEL_SUITE(Routing);

Row RowOf(const Array& array, int64_t row) {
  return {array.values.begin() + row * array.cols, array.values.begin() + (row + 1) * array.cols};
}

double Total(const Row& row) { return std::accumulate(row.begin(), row.end(), 0.0); }

double LogSumExp(Row logits) {
  for (double& logit : logits) logit = std::exp(logit);
  return std::log(Total(logits));
}

Row ScoresOf(Row logits, RouteRule rule) {
  const double lse = LogSumExp(logits);
  for (double& x : logits) x = rule.sigmoid ? 1 / (1 + std::exp(-x)) : std::exp(x - lse);
  return logits;
}

Row WeightsOf(const Row& logits, const Row& choices, RouteRule rule) {
  const Row scores = ScoresOf(logits, rule);
  Row weights;
  for (const double expert : choices) weights.push_back(scores[static_cast<size_t>(expert)]);
  const double sum = rule.normalize ? Total(weights) : 1;
  for (double& weight : weights) weight /= sum;
  return weights;
}

// The indices of `keys` from the largest down, and of equals the first.
Row Ranking(const Row& keys) {
  Row order(keys.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](double i) { return keys[std::lround(i)]; });
  return order;
}

// The logits take few values, so there are many ties.
TEST_P(Routing, TakesTheBestExpertsAndOfEqualsTheFirst) {
  ForRounds([&] {
    const int64_t tokens = Between(1, 40);
    const int64_t experts = Width(150);
    const int64_t k = Between(1, std::min<int64_t>(experts, 40));
    const RouteRule rule = {Between(0, 1) == 1, Between(0, 1) == 1};
    const Array logits =
        Filled(DType::kF32, tokens, experts, [&](auto, auto) { return Between(-9, 9) / 4.0; });
    const Array bias = Between(0, 1) == 1 ? Filled(DType::kF32, experts, 1,
                                                   [&](auto, auto) { return Between(-1, 1); })
                                          : Array();
    const Array choices = Filled(
        DType::kI32, tokens, k, [](auto, auto) { return -7; }, true);
    const Array weights = Blank(DType::kF32, tokens, k);
    Run(Route{logits, bias, choices, weights, rule});

    const Array chosen = Read(choices);
    for (int64_t token = 0; token < tokens; ++token) {
      Row keys = ScoresOf(RowOf(logits, token), rule);
      for (int64_t e = 0; bias && e < experts; ++e) keys[e] += bias(e);
      const Row order = Ranking(keys);
      ASSERT_EQ(RowOf(chosen, token), Row(order.begin(), order.begin() + k));
    }
    ExpectNear(weights, [&](int64_t token, int64_t j) {
      return WeightsOf(RowOf(logits, token), RowOf(chosen, token), rule)[j];
    });
  });
}

// Scores are 0, 1/2 or 1 and biases are eighths, so all sums are exact and many are equal.
TEST_P(Routing, ChoosesOnlyInTheBestGroups) {
  ForRounds([&] {
    const auto count = static_cast<int>(Between(2, wide() ? 8 : kMaxExpertGroups));
    const ExpertGroups groups = {count, static_cast<int>(Between(1, count - 1))};
    const int64_t size = Between(2, wide() ? 70 : 5);
    const int64_t k = Between(1, std::min<int64_t>(groups.top * size, 8));
    const Array logits = Filled(DType::kF32, Between(1, 40), count * size, [&](auto, auto) {
      return Between(0, size) < 3 ? 200 * Between(0, 1) : -200;
    });
    const Array bias =
        Filled(DType::kF32, logits.cols, 1, [&](auto, auto) { return Between(-9, 3) / 8.0; });
    const Array choices = Filled(
        DType::kI32, logits.rows, k, [](auto, auto) { return -7; }, true);
    const Array weights = Blank(DType::kF32, logits.rows, k);
    Run(Route{.logits = logits,
              .bias = bias,
              .choices = choices,
              .weights = weights,
              .rule = {.sigmoid = true, .normalize = false, .scale = 2.5},
              .groups = groups});

    const auto score = [&](int64_t token, int64_t e) { return 0.5 + logits(token, e) / 400; };
    const Array chosen = Read(choices);
    for (int64_t token = 0; token < logits.rows; ++token) {
      Row merits;
      for (int64_t e = 0; e < logits.cols; ++e) merits.push_back(score(token, e) + bias(e));
      Row of_groups;
      for (int64_t g = 0; g < count; ++g) {
        Row own(merits.begin() + g * size, merits.begin() + (g + 1) * size);
        std::ranges::sort(own, std::greater());
        of_groups.push_back(own[0] + own[1]);
      }
      const Row best_groups = Ranking(of_groups);
      for (int place = groups.top; place < count; ++place)
        std::fill_n(merits.begin() + std::lround(best_groups[place]) * size, size, -INFINITY);
      const Row best = Ranking(merits);
      ASSERT_EQ(RowOf(chosen, token), Row(best.begin(), best.begin() + k));
    }
    ExpectNear(weights, [&](int64_t token, int64_t j) {
      return 2.5 * score(token, std::lround(chosen(token, j)));
    });
  });
}

TEST_P(Routing, LogitsThatAreNotNumbersChooseNoExpert) {
  const Array choices = Filled(
      DType::kI32, 3, 2, [](auto, auto) { return 5; }, true);
  Run(Route{Blank(DType::kF32, 3, 4), {}, choices, Blank(DType::kF32, 3, 2), {}});
  EXPECT_EQ(Read(choices).values, Row(6, kNowhere));
}

TEST_P(Routing, GradientMatchesDifferencesInFloat64) {
  ForRounds([&] {
    const int64_t tokens = Between(1, 9);
    const int64_t experts = 2 + Width(70);
    const int64_t k = Between(2, 3);
    const RouteRule rule = {Between(0, 1) == 1, Between(0, 1) == 1};
    const Array logits = Random(DType::kF32, tokens, experts);
    const Array choices = Filled(
        DType::kI32, tokens, k, [&](auto t, auto j) { return (t + j) % experts; }, true);
    const Array dweights = Random(DType::kF32, tokens, k);
    const Array counts = Filled(
        DType::kI32, 3, experts, [&](auto, auto) { return Between(1, 5); }, true);
    const Array padding = Integers(tokens, 0, 1);
    const Array samples = Integers(tokens, 0, 99);
    const Array dlogits = Blank(tokens, experts);
    const Array balance_losses = Blank(DType::kF32, tokens, 1);
    const Array z_losses = Blank(DType::kF32, tokens, 1);
    Run(RouteBackward{logits, choices, dweights, counts, samples, Scalar(DType::kF32, 0.5), dlogits,
                      balance_losses, z_losses, rule, 0.75, 0.125, padding});

    const auto balance = [&](int64_t token, const Row& row) {
      const Row scores = ScoresOf(row, rule);
      const Row count = RowOf(counts, std::lround(samples(token)) % 3);
      return (1 - padding(token)) *
             std::inner_product(scores.begin(), scores.end(), count.begin(), 0.0) *
             static_cast<double>(experts * k) / Total(count) / Total(scores);
    };
    const auto z = [&](int64_t token, const Row& row) {
      return (1 - padding(token)) * std::pow(LogSumExp(row), 2);
    };
    const auto loss = [&](int64_t token, int64_t expert, double nudge) {
      Row row = RowOf(logits, token);
      row[expert] += nudge;
      const Row weights = WeightsOf(row, RowOf(choices, token), rule);
      return std::inner_product(weights.begin(), weights.end(), RowOf(dweights, token).begin(),
                                0.0) +
             0.5 * (0.75 * balance(token, row) + 0.125 * z(token, row));
    };
    ExpectNear(dlogits,
               [&](int64_t t, int64_t e) { return (loss(t, e, 1e-5) - loss(t, e, -1e-5)) / 2e-5; });
    ExpectNear(balance_losses, [&](int64_t t, auto) { return balance(t, RowOf(logits, t)); });
    ExpectNear(z_losses, [&](int64_t t, auto) { return z(t, RowOf(logits, t)); });
  });
}

// The rows are in the reverse order of their positions, with the sequences interleaved.
TEST_P(Routing, CapacityServesFirstChoicesFirstAndThenEarlyPositions) {
  ForRounds([&] {
    const int64_t sequences = Between(1, 3);
    const int64_t length = Between(1, 900);
    const int64_t k = Between(1, 3);
    const int64_t experts = Between(1, 6);
    const int64_t eighths = Between(1, 10);  // the capacity factor
    const int64_t tokens = sequences * length;
    const auto integers = [&](int64_t rows, int64_t cols, const Elements& value) {
      return Filled(DType::kI32, rows, cols, value, true);
    };
    const auto zero = [](auto, auto) { return 0; };
    const Array choices = integers(tokens, k, [&](auto, auto) { return Between(0, experts - 1); });
    const Array samples =
        integers(tokens, 1, [&](int64_t row, auto) { return 6 + row % sequences; });
    const Array positions =
        integers(tokens, 1, [&](int64_t row, auto) { return length - 1 - row / sequences; });
    const Array padding = Integers(tokens, 0, Between(0, 1));
    const Array queues = integers(sequences, k * length, zero);
    const Array counts = integers(sequences, experts, zero);
    const Array limits = integers(sequences, experts, zero);
    const Array kept = integers(tokens, k, zero);
    const Array loads = Filled(DType::kF64, experts + 1, 1, [](auto, auto) { return 100; });
    Run(QueueChoices{choices, samples, positions, queues, padding});
    Run(TallyQueues{queues, counts, limits, static_cast<double>(eighths) / 8});
    Run(DropChoices{choices, samples, positions, limits, kept, length, padding});
    Run(CountChoices{kept, loads, kNowhere, padding});

    std::vector<int64_t> counted(sequences);
    for (int64_t row = 0; row < tokens; ++row)
      counted[row % sequences] += padding(row) == 0 ? 1 : 0;
    Row seen(sequences * experts);
    Row expected = choices.values;
    Row expected_loads(experts + 1, 100);
    for (int64_t j = 0; j < k; ++j) {
      for (int64_t row = tokens - 1; row >= 0; --row) {
        if (padding(row) != 0) continue;
        const int64_t capacity = CeilDiv(eighths * k * counted[row % sequences], 8 * experts);
        double& choice = expected[row * k + j];
        if (++seen[row % sequences * experts + std::lround(choice)] > static_cast<double>(capacity))
          choice = kNowhere;
        ++expected_loads[std::lround(choice) + 1];
      }
    }
    EXPECT_EQ(Read(counts).values, seen);
    EXPECT_EQ(Read(kept).values, expected);
    EXPECT_EQ(Read(loads).values, expected_loads);
  });
}

TEST_P(Routing, TheBiasMovesAgainstTheLoad) {
  const Row counts = {9, 4, 0, 3};
  const Array bias = Filled(DType::kF32, 4, 1, [](auto, auto) { return 1; });
  Run(Rebalance{Filled(DType::kF64, 4, 1, [&](int64_t e, auto) { return counts[e]; }), bias, 0.25});
  EXPECT_EQ(Read(bias).values, (Row{0.75, 1, 1.25, 1.25}));
}

}  // namespace
}  // namespace lockstep::test
