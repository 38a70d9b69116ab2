#include "kernels/stand_in.h"

#include "tests/kernels/kernel_test.h"

namespace lockstep::test {
namespace {

LS_KERNEL_SUITE(StandInTest);

TEST_P(StandInTest, FillsEachResultWithCopiesOfItsSourceAndNoMore) {
  ForRounds([&] {
    const int64_t cols = Width(400);
    const Array source = Filled(
        dtype(), 2, cols, [](int64_t i, int64_t j) { return 1 + i + j % 100; }, true);
    // More results than one launch names, of three rows each, with a row between them.
    constexpr int64_t kResults = 130;
    const Array all = Filled(
        dtype(), 4 * kResults, cols, [](int64_t /*i*/, int64_t /*j*/) { return 0; }, true);
    std::vector<kernels::StandIn::Result> results;
    for (int64_t i = 0; i < kResults; ++i) {
      const Tensor rows = all.Rows(4 * i, 3);
      results.push_back({rows.data(), rows.bytes()});
    }
    Run(kernels::StandIn{results, source, 1e-5});
    ExpectNear(all, [&](int64_t i, int64_t j) { return i % 4 == 3 ? 0 : source(i % 4 % 2, j); });
  });
}

}  // namespace
}  // namespace lockstep::test
