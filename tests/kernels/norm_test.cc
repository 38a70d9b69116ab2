#include "kernels/norm.h"

#include <cmath>

#include "kernels/sandwich_norm.h"
#include "kernels/split_norm.h"
#include "tests/kernels/kernel_test.h"

namespace lockstep::test {
namespace {

LS_KERNEL_SUITE(Norm);

constexpr double kEps = 1e-3;

// In float64, over all runs end to end.
struct NormReference {
  NormReference(const Array& x, const Array& weight, const Array& dy, bool centred, double offset)
      : dweight(weight.rows), dbias(weight.rows) {
    const int64_t n = weight.rows;
    for (int64_t start = 0; start < x.size(); start += n) {
      const auto average = [&](const auto& term) {
        double sum = 0;
        for (int64_t i = start; i < start + n; ++i) sum += term(i);
        return sum / static_cast<double>(n);
      };
      const double mean = centred ? average([&](auto i) { return x.values[i]; }) : 0;
      const double deviation =
          std::sqrt(average([&](auto i) { return std::pow(x.values[i] - mean, 2); }) + kEps);
      for (int64_t i = start; i < start + n; ++i)
        normal.push_back((x.values[i] - mean) / deviation);

      const auto g = [&](int64_t i) { return dy.values[i] * (weight(i % n) + offset); };
      const double shift = centred ? average(g) : 0;
      const double stretch = average([&](auto i) { return g(i) * normal[i]; });
      for (int64_t i = start; i < start + n; ++i) {
        dx.push_back((g(i) - shift - normal[i] * stretch) / deviation);
        dweight[i % n] += dy.values[i] * normal[i];
        dbias[i % n] += dy.values[i];
      }
    }
  }

  std::vector<double> normal, dx, dweight, dbias;
};

TEST_P(Norm, ForwardAndBackward) {
  int round = 0;
  const auto check = [&] {
    const bool centred = round / 2 % 2 == 1;
    const bool fused = round / 4 % 2 == 1;
    const float offset = round % 3 == 0 ? 1 : 0;
    const int64_t n = 8 + Width(std::array{120, 3000, 8000, 20000}[round++ / 8]);
    const Array x = Random(Between(1, n < 200 ? 900 : (n < 8200 && wide() ? 600 : 9)),
                           n * (n < 200 ? Between(1, 3) : 1));
    const Array weight = Random(n, 1);
    const Array bias = centred ? Random(n, 1) : Array{};
    const Array residual = fused ? Random(x.rows, x.cols) : Array{};
    const Array sum = fused ? Blank(x.rows, x.cols) : Array{};
    const Array y = Blank(x.rows, x.cols);
    const Array statistics = Blank(DType::kF32, x.size() / n, 2, /*dense=*/true);
    Run(kernels::NormForward{x, residual, weight, bias, sum, y, statistics, kEps, {}, offset});
    if (fused) ExpectNear(sum, [&](auto i, auto j) { return x(i, j) + residual(i, j); });

    const Array input = fused ? Read(sum) : x;
    const Array dy = Random(x.rows, x.cols);
    const NormReference expected(input, weight, dy, centred, offset);
    ExpectNear(y, [&](auto i, auto j) {
      return expected.normal[i * x.cols + j] * (weight(j % n) + offset) +
             (centred ? bias(j % n) : 0);
    });

    const Array dx = Blank(x.rows, x.cols);
    const Array dweight = Random(DType::kF32, n, 1);
    const Array dbias = centred ? Random(DType::kF32, n, 1) : Array{};
    const Array sums = centred && x.cols == n ? Random(DType::kF32, n, 1) : Array{};
    Run(kernels::NormBackward{
        input, weight, statistics, dy, residual, dx, dweight, dbias, {}, sums, offset});
    if (sums) ExpectColumnSums(sums, dx);
    const Elements total = [&](auto i, auto j) {
      return expected.dx[i * x.cols + j] + (fused ? residual(i, j) : 0);
    };
    ExpectNear(dx, total, /*slack=*/2);  // the CPU rounds before it adds the residual
    ExpectNear(dweight, [&](auto i, auto) { return dweight(i) + expected.dweight[i]; });
    if (centred) ExpectNear(dbias, [&](auto i, auto) { return dbias(i) + expected.dbias[i]; });
  };
  ForRounds(check, 32);
}

TEST_P(Norm, Sandwich) {
  int round = 0;
  ForRounds([&] {
    const Array x = Random(Between(1, 40), 8 + Width(std::array{120, 3000, 20000}[round++ / 4]));
    const Array branch = Random(dtype(), x.rows, x.cols, 3);
    const Array normed = Blank(x.rows, x.cols);
    const Array sum = Blank(x.rows, x.cols);
    const Array y = Blank(x.rows, x.cols);
    const std::array weights = {Random(x.cols, 1), Random(x.cols, 1)};
    const std::array statistics = {Blank(DType::kF32, x.rows, 2, /*dense=*/true),
                                   Blank(DType::kF32, x.rows, 2, /*dense=*/true)};
    Run(kernels::SandwichNorm{{branch, {}, weights[0], {}, {}, normed, statistics[0], kEps, {}, 1},
                              {x, normed, weights[1], {}, sum, y, statistics[1], kEps, {}, 0}});

    const std::array inputs = {branch, Read(sum)};
    const auto normal = [&](int i) {
      return NormReference(inputs[i], weights[i], x, false, 0).normal;
    };
    const std::array normals = {normal(0), normal(1)};
    ExpectNear(
        sum,
        [&](auto i, auto j) { return x(i, j) + normals[0][i * x.cols + j] * (weights[0](j) + 1); },
        /*slack=*/2);  // the branch's norm is rounded, and then the sum
    ExpectNear(y, [&](auto i, auto j) { return normals[1][i * x.cols + j] * weights[1](j); });
    for (const int norm : {0, 1}) {
      ExpectNear(statistics[norm], [&](auto i, auto j) {
        return j == 0 ? 0 : normals[norm][i * x.cols] / inputs[norm](i, 0);
      });
    }
  });
}

// Two ranks hold the columns, and the test adds up their dots.
TEST_P(Norm, SplitOverRanks) {
  ForRounds([&] {
    const int64_t half = 8 + Width(300);
    const Array x = Random(Between(1, 20), 2 * half);
    const Array dy = Random(x.rows, x.cols);
    const Array weight = Random(x.cols, 1);
    const auto own = [&](const Tensor& t, int64_t rank) { return t.Cols(rank * half, half); };
    const auto summed = [&](const Array& other, bool weighted) {
      std::vector<Array> dots;
      for (const int rank : {0, 1}) {
        const Array part = Blank(DType::kF32, x.rows, 1);
        Run(kernels::RowDot{own(other, rank), own(x, rank),
                            weighted ? weight.Part(rank, 2) : Tensor{}, part});
        dots.push_back(Read(part));
      }
      return Filled(DType::kF32, x.rows, 1, [&](auto i, auto) { return dots[0](i) + dots[1](i); });
    };
    const Array squares = summed(x, /*weighted=*/false);
    const Array dots = summed(dy, /*weighted=*/true);
    const Array y = Blank(x.rows, x.cols);
    const Array dx = Blank(x.rows, x.cols);
    const Array terms = Blank(x.rows, x.cols);
    const auto count = static_cast<float>(x.cols);
    for (const int rank : {0, 1}) {
      const Tensor gain = weight.Part(rank, 2);
      Run(kernels::SplitNorm{own(x, rank), gain, squares, own(y, rank), count, kEps});
      Run(kernels::SplitNorm{own(x, rank), gain, squares, own(dx, rank), count, kEps, own(dy, rank),
                             dots, own(terms, rank)});
    }

    const NormReference expected(x, weight, dy, /*centred=*/false, /*offset=*/0);
    ExpectNear(y, [&](auto i, auto j) { return expected.normal[i * x.cols + j] * weight(j); });
    ExpectNear(dx, [&](auto i, auto j) { return expected.dx[i * x.cols + j]; });
    ExpectNear(terms, [&](auto i, auto j) { return expected.normal[i * x.cols + j] * dy(i, j); });
  });
}

}  // namespace
}  // namespace lockstep::test
