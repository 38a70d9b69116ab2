#include "kernels/cross_entropy.h"

#include <cmath>

#include "kernels/elementwise.h"
#include "tests/kernels/kernel_test.h"

namespace lockstep::test {
namespace {

LS_KERNEL_SUITE(CrossEntropy);

// The vocabulary is cut into one or three padded slices, as over tensor ranks.
TEST_P(CrossEntropy, LossAndGradient) {
  int round = 0;
  ForRounds([&] {
    const int64_t slices = round++ % 4 < 2 ? 1 : 3;
    const float z_weight = round % 3 == 0 ? 0.125F : 0;
    const int64_t rows = Between(2, 9);
    const int64_t padded = 8 + Width(round < 6 ? 100 : 20000);
    const int64_t count = padded - Between(0, 7);
    const Array targets = Filled(DType::kI32, rows, 1, [&](auto i, auto) {
      return i == 1 ? -1 : Between(0, slices * count - 1);
    });
    const Array scale = Scalar(DType::kF32, 0.5);
    const Array statistics = Blank(DType::kF32, slices * rows, 3, /*dense=*/true);

    std::vector<Array> logits;
    std::vector<double> sums(rows);
    for (int64_t s = 0; s < slices; ++s) {
      const Array& x = logits.emplace_back(Random(dtype(), rows, padded, 3));
      Run(kernels::LogitStatistics{x, targets, statistics.Part(s, slices), {s * count, count}});
      for (int64_t i = 0; i < rows * count; ++i)
        sums[i / count] += std::exp(x(i / count, i % count));
    }
    for (int64_t s = 0; s < slices; ++s) {
      const Array losses = Blank(DType::kF32, rows, 1);
      const Array factors = Blank(DType::kF32, rows, 1);
      const Array log_sums = Blank(DType::kF32, rows, 1);
      Run(kernels::CrossEntropy{logits[s],
                                targets,
                                slices > 1 ? statistics : Array{},
                                scale,
                                losses,
                                {s * count, count},
                                factors,
                                z_weight,
                                log_sums});
      ExpectNear(log_sums, [&](auto i, auto) { return i == 1 ? 0 : std::log(sums[i]); });
      Run(kernels::ScaleRows{logits[s], factors, logits[s]});
      ExpectNear(losses, [&](auto i, auto) {
        const auto id = static_cast<int64_t>(targets(i));
        return id < 0 ? 0 : std::log(sums[i]) - logits[id / count](i, id % count);
      });
      ExpectNear(logits[s], [&](auto i, auto j) {
        const bool is_target = targets(i) == static_cast<double>(s * count + j);
        if (targets(i) < 0 || j >= count) return 0.0;
        const double pull = 1 + 2 * z_weight * std::log(sums[i]);
        return 0.5 * (pull * std::exp(logits[s](i, j)) / sums[i] - (is_target ? 1 : 0));
      });
    }
  });
}

using HugeLogits = OnDevice;
LS_ON_BOTH_DEVICES(HugeLogits);

TEST_P(HugeLogits, RowsPastTwoToThe31ElementsAreReached) {
  constexpr int64_t kRows = 17000;
  constexpr int64_t kVocab = 128256;
  if (device_->FreeBytes() < 3 * kRows * kVocab) GTEST_SKIP() << "needs 6.5 GB";
  const auto stream = device_->NewStream(Device::Purpose::kCompute);
  std::vector<Memory> memory;
  const auto zeros = [&](DType dtype, int64_t rows, int64_t cols) {
    Tensor tensor = Tensor::Dense(dtype, rows, cols);
    tensor.base = memory.emplace_back(device_->Allocate(tensor.bytes())).get();
    kernels::Launch(*stream, kernels::Zero{tensor});
    return tensor;
  };
  const Tensor logits = zeros(DType::kBf16, kRows, kVocab);
  const Tensor losses = zeros(DType::kF32, kRows, 1);
  const Bf16 peak = 12.F;
  stream->Upload(logits.row<Bf16>(kRows - 1), &peak, sizeof peak);
  kernels::Launch(*stream, kernels::CrossEntropy{.logits = logits,
                                                 .targets = zeros(DType::kI32, kRows, 1),
                                                 .losses = losses,
                                                 .slice = {0, kVocab}});
  std::array<float, 2> last{};
  stream->Download(last.data(), losses.row<float>(kRows - 2), sizeof last);
  EXPECT_NEAR(last[0], std::log(kVocab), 1e-3);
  EXPECT_NEAR(last[1], std::log(kVocab - 1 + std::exp(12)) - 12, 1e-3);
}

}  // namespace
}  // namespace lockstep::test
