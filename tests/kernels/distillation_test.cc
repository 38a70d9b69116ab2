#include "kernels/distillation.h"

#include <cmath>
#include <vector>

#include "tests/kernels/kernel_test.h"

namespace lockstep::test {
namespace {

LS_KERNEL_SUITE(DistillationLoss);

// One model's logits, in padded slices of `count` real ones.
struct SlicedLogits {
  double At(int64_t row, int64_t id) const { return slices[id / count](row, id % count); }
  int64_t vocab() const { return count * std::ssize(slices); }
  // By row: log(Σ exp(logit / temperature)).
  std::vector<double> LogSums(double temperature) const {
    std::vector<double> sums(slices[0].rows);
    for (int64_t row = 0; double& sum : sums) {
      for (int64_t id = 0; id < vocab(); ++id) sum += std::exp(At(row, id) / temperature);
      sum = std::log(sum);
      ++row;
    }
    return sums;
  }

  int64_t count;
  std::vector<Array> slices;
};

// The teacher's logits lie around -100, as GPT-2's do, where exp would underflow in f32.
TEST_P(DistillationLoss, LossesAndGradient) {
  int round = 0;
  ForRounds([&] {
    const int64_t slices = round++ % 4 < 2 ? 1 : 3;
    const float z_weight = round % 3 == 0 ? 0.125F : 0;
    const float temperature = round % 5 < 2 ? 1 : 2;
    constexpr float kWeight = 0.75;
    const int64_t rows = Between(2, 5);
    const int64_t padded = 8 + Width(round < 8 ? 100 : 10000);
    const int64_t count = padded - Between(0, 7);
    const Array targets = Filled(DType::kI32, rows, 1, [&](auto i, auto) {
      return i == 1 ? -1 : Between(0, slices * count - 1);
    });
    const Array scale = Scalar(DType::kF32, 0.5);
    const Array statistics =
        Blank(DType::kF32, slices * rows, kernels::PairStatistics::kFloats, /*dense=*/true);

    SlicedLogits student = {count};
    SlicedLogits teacher = {count};
    const auto pair = [&](int64_t s) {
      return kernels::LogitPair{teacher.slices[s], targets, {s * count, count}, 1 / temperature};
    };
    for (int64_t s = 0; s < slices; ++s) {
      student.slices.push_back(Random(dtype(), rows, padded, 3));
      teacher.slices.push_back(Filled(dtype(), rows, padded, [&](auto, auto) {
        return static_cast<double>(Between(-220, -190)) / 2;
      }));
      Run(kernels::MeasureLogitPair{student.slices[s], pair(s), statistics.Part(s, slices)});
    }

    const std::vector<double> hard = student.LogSums(1);
    const std::vector<double> soft = student.LogSums(temperature);
    const std::vector<double> taught = teacher.LogSums(temperature);
    const auto ours = [&](auto i, auto id) { return student.At(i, id) / temperature - soft[i]; };
    const auto theirs = [&](auto i, auto id) {
      return teacher.At(i, id) / temperature - taught[i];
    };
    for (int64_t s = 0; s < slices; ++s) {
      const Array losses = Blank(DType::kF32, rows, 1);
      const Array divergences = Blank(DType::kF32, rows, 1);
      const Array log_sums = Blank(DType::kF32, rows, 1);
      Run(kernels::DistillationLoss{student.slices[s], pair(s), statistics, scale, losses,
                                    divergences, log_sums, kWeight, z_weight});
      ExpectNear(log_sums, [&](auto i, auto) { return i == 1 ? 0 : hard[i]; });
      ExpectNear(losses, [&](auto i, auto) {
        return i == 1 ? 0 : hard[i] - student.At(i, static_cast<int64_t>(targets(i)));
      });
      ExpectNear(divergences, [&](auto i, auto) {
        double sum = 0;
        for (int64_t id = 0; i != 1 && id < student.vocab(); ++id)
          sum += std::exp(theirs(i, id)) * (theirs(i, id) - ours(i, id));
        return sum;
      });
      ExpectNear(student.slices[s], [&](auto i, auto j) {
        if (i == 1 || j >= count) return 0.0;
        const int64_t id = s * count + j;
        const double chance = std::exp(student.At(i, id) - hard[i]);
        return 0.5 * ((1 - kWeight) * (chance - (targets(i) == static_cast<double>(id) ? 1 : 0)) +
                      kWeight * temperature * (std::exp(ours(i, id)) - std::exp(theirs(i, id))) +
                      2 * z_weight * hard[i] * chance);
      });
    }
  });
}

}  // namespace
}  // namespace lockstep::test
