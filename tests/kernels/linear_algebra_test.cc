#include "kernels/elementwise.h"
#include "kernels/embedding.h"
#include "kernels/matmul.h"
#include "kernels/reduce.h"
#include "tests/kernels/kernel_test.h"

namespace lockstep::test {
namespace {

LS_KERNEL_SUITE(LinearAlgebra);

// The three GEMMs of a linear layer: forward, input gradient and weight gradient.
TEST_P(LinearAlgebra, Matmul) {
  ForRounds([&] {
    const Array x = Random(Width(70), Width(90));
    const Array w = Random(Width(50), x.cols);
    const Array bias = Random(w.rows, 1);
    const Array dy = Random(x.rows, w.rows);
    const auto sum = [](int64_t count, const auto& term) {
      double total = 0;
      for (int64_t k = 0; k < count; ++k) total += term(k);
      return total;
    };

    const Array y = Blank(x.rows, w.rows);
    Run(kernels::Matmul{.a = x, .b = w, .bias = bias, .c = y, .transpose_b = true});
    const Elements forward = [&](auto i, auto j) {
      return bias(j) + sum(x.cols, [&](auto k) { return x(i, k) * w(j, k); });
    };
    ExpectNear(y, forward, /*slack=*/2);  // a library may round before it adds the bias

    const Array dx = Blank(x.rows, x.cols);
    Run(kernels::Matmul{.a = dy, .b = w, .c = dx});
    ExpectNear(dx, [&](auto i, auto j) {
      return sum(w.rows, [&](auto k) { return dy(i, k) * w(k, j); });
    });

    const Array dw = Random(DType::kF32, w.rows, w.cols);
    Run(kernels::Matmul{.a = dy, .b = x, .c = dw, .transpose_a = true, .accumulate = true});
    ExpectNear(dw, [&](auto i, auto j) {
      return dw(i, j) + sum(x.rows, [&](auto k) { return dy(k, i) * x(k, j); });
    });
  });
}

TEST_P(LinearAlgebra, AddCopyAndZero) {
  ForRounds([&] {
    const Array a = Random(Between(1, 40), Width(300));
    const Array b = Random(a.rows, a.cols);
    const Array y = Blank(a.rows, a.cols);
    Run(kernels::Add{a, b, y});
    ExpectNear(y, [&](auto i, auto j) { return a(i, j) + b(i, j); });

    const Array wide = Random(DType::kF32, a.rows, a.cols);
    Run(kernels::Copy{.from = wide, .to = y});
    ExpectNear(y, wide);
    Run(kernels::Copy{.from = a, .to = wide, .accumulate = true});
    ExpectNear(wide, [&](auto i, auto j) { return wide(i, j) + a(i, j); });

    const Array flat = Random(a.size(), 1);
    Run(kernels::Zero{flat});
    ExpectNear(flat, [](auto, auto) { return 0; });
  });
}

TEST_P(LinearAlgebra, ColumnSum) {
  ForRounds([&] {
    const Array x = Random(Between(1, 700), Width(400));
    const Array sums = Random(DType::kF32, x.cols, 1);
    Run(kernels::ColumnSum{x, sums});
    ExpectNear(sums, [&](auto col, auto) {
      double total = sums(col);
      for (int64_t row = 0; row < x.rows; ++row) total += x(row, col);
      return total;
    });
  });
}

TEST_P(LinearAlgebra, Sum) {
  ForRounds([&] {
    const Array x = Random(DType::kF32, Width(50000), 1);
    for (const bool squares : {false, true}) {
      double expected = 1000;
      const Array total = Scalar(DType::kF64, expected);
      for (const double value : x.values) expected += squares ? value * value : value;
      Run(kernels::Sum{x, total, squares});
      ExpectNear(total, [&](auto, auto) { return expected; });
    }
  });
}

// Few ids, so that they collide, and some outside this rank's slice of the table.
TEST_P(LinearAlgebra, Embedding) {
  ForRounds([&] {
    const Array table = Random(Between(1, 30), Width(300));
    const int64_t first = Between(0, 5);
    const Array ids = Integers(Between(1, 400), 0, first + table.rows + 3);
    const auto row_of = [&](int64_t token) { return static_cast<int64_t>(ids(token)) - first; };

    const Array y = Blank(ids.rows, table.cols);
    Run(kernels::EmbeddingForward{ids, table, y, first});
    ExpectNear(y, [&](auto i, auto j) {
      return row_of(i) >= 0 && row_of(i) < table.rows ? table(row_of(i), j) : 0;
    });

    const Array dy = Random(y.rows, y.cols);
    const Array dtable = Random(DType::kF32, table.rows, table.cols);
    Run(kernels::EmbeddingBackward{ids, dy, dtable, first});
    ExpectNear(dtable, [&](auto row, auto j) {
      double total = dtable(row, j);
      for (int64_t i = 0; i < ids.rows; ++i) total += row_of(i) == row ? dy(i, j) : 0;
      return total;
    });
  });
}

}  // namespace
}  // namespace lockstep::test
