#include "dist/watchdog/heartbeat_tree.h"

#include <gtest/gtest.h>

#include <algorithm>

namespace lockstep::test {
namespace {

// Counts each rank of the subtree, and returns how many links lie below its first.
int VisitSubtree(const Subtree& subtree, std::vector<int>& visits) {
  ++visits.at(subtree.first);
  const std::vector<Subtree> branches = subtree.Branches(static_cast<int>(visits.size()));
  EXPECT_LE(branches.size(), 8);
  int depth = 0;
  for (const Subtree& branch : branches) depth = std::max(depth, 1 + VisitSubtree(branch, visits));
  return depth;
}

TEST(HeartbeatTree, HasEachRankOnceAndIsShallow) {
  for (const auto& [ranks, depth] : {std::pair{1, 0}, {2, 1}, {9, 1}, {10, 2}, {16384, 5}}) {
    for (const int monitor : {0, ranks / 3, ranks - 1}) {
      std::vector<int> visits(ranks);
      EXPECT_EQ(VisitSubtree({monitor, ranks}, visits), depth);
      EXPECT_EQ(std::ranges::count(visits, 1), ranks);
    }
  }
}

}  // namespace
}  // namespace lockstep::test
