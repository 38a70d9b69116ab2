#include "dist/route.h"

#include "tests/support/ranks.h"

namespace lockstep::test {
namespace {

class RanksRoute : public OnDevice {};
INSTANTIATE_TEST_SUITE_P(, RanksRoute, testing::Values(DeviceKind::kCpu));

TEST_P(RanksRoute, EachRowReachesItsRankOnce) {
  for (const int ranks : {1, 2, 3, 7}) {
    OnRanks(ranks, [&](const World& world) {
      std::vector<int64_t> own;
      std::vector<int64_t> expected;
      const auto destination = [&](int64_t row) { return row * row / 5 % ranks; };
      for (int64_t row = 0; row < 200; ++row) {
        if (row % ranks == world.rank()) own.push_back(row);
        if (destination(row) == world.rank()) expected.push_back(row);
      }
      std::vector<int64_t> got = RouteRows(world, own, destination);
      std::ranges::sort(got);
      EXPECT_EQ(got, expected);
    });
  }
}

}  // namespace
}  // namespace lockstep::test
