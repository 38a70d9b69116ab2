#include "dist/world.h"

#include "tests/support/ranks.h"

namespace lockstep::test {
namespace {

using RanksWorld = OnDevice;
INSTANTIATE_TEST_SUITE_P(, RanksWorld, testing::Values(DeviceKind::kCpu),
                         [](const auto&) { return "Cpu"; });

TEST_P(RanksWorld, GathersTextsOfAnyLengthInOrderOnTheRootAlone) {
  const auto text_of = [](int rank) {
    return std::string(rank % 3 * 70'000, static_cast<char>('a' + rank));
  };
  for (int ranks = 1; ranks <= Everyone().size(); ++ranks) {
    OnRanks(ranks, [&](const World& world) {
      std::vector<std::string> expected(world.is_root() ? ranks : 0);
      for (int rank = 0; std::string & text : expected) text = text_of(rank++);
      EXPECT_TRUE(world.Gather(text_of(world.rank())) == expected) << ranks << " ranks";
    });
  }
}

}  // namespace
}  // namespace lockstep::test
