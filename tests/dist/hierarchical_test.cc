#include "dist/collectives/node_map.h"
#include "tests/dist/communicating.h"

namespace lockstep::test {
namespace {

// Small whole numbers, whose sums are exact in bf16.
float Element(int rank, int64_t i) {
  return static_cast<float>((i * 7 + i / 13 + int64_t{rank} * 5) % 31);
}

float SumOf(int ranks, int64_t i) {
  float sum = 0;
  for (int rank = 0; rank < ranks; ++rank) sum += Element(rank, i);
  return sum;
}

Values Listed(int64_t count, const std::function<float(int64_t)>& element) {
  Values values(count);
  for (int64_t i = 0; i < count; ++i) values[i] = element(i);
  return values;
}

class RanksOnNodes : public Communicating {
 protected:
  void CheckAll(Communicator& c, DType dtype, int64_t part, bool in_place) {
    SCOPED_TRACE(Cat(part, " of ", Name(dtype), in_place ? ", in place" : ""));
    const int n = c.size();
    const int rank = c.rank();
    const auto check = [&](Collective collective, int64_t count,
                           const std::function<float(int64_t)>& expected) {
      const Tensor whole =
          Holding(dtype, Listed(count, [&](int64_t i) { return Element(rank, i); }));
      const Tensor other =
          in_place && collective != Collective::kAllToAll ? whole : New(dtype, count);
      const Tensor in = collective == Collective::kAllGather ? whole.Part(rank, n) : whole;
      const Tensor out = collective == Collective::kReduceScatter ? other.Part(rank, n) : other;
      c.Run(collective, in, out, *stream_);
      EXPECT_TRUE(Read(out) == Listed(out.rows, expected)) << Name(collective);
    };
    check(Collective::kAllReduce, (n - 1) * part + 1, [&](int64_t i) { return SumOf(n, i); });
    check(Collective::kReduceScatter, n * part,
          [&](int64_t i) { return SumOf(n, rank * part + i); });
    check(Collective::kAllGather, n * part,
          [&](int64_t i) { return Element(static_cast<int>(i / part), i); });
    check(Collective::kAllToAll, n * part,
          [&](int64_t i) { return Element(static_cast<int>(i / part), rank * part + i % part); });
  }
};
LS_ON_BOTH_DEVICES(RanksOnNodes);

TEST_P(RanksOnNodes, CollectivesAreRightForAnyNodesAndCount) {
  std::vector<std::vector<int>> placements = {{0, 1, 0, 1}, {0, 1, 1, 0, 1}};
  if (GetParam() == DeviceKind::kCpu) {
    placements.insert(placements.end(), {{0, 0, 1, 1},
                                         {4, 4, 4, 2},
                                         {0, 1, 2, 2, 1, 0},
                                         {2, 0, 0, 1, 1, 1, 2, 0},
                                         {0, 1, 2, 3, 3}});
  }
  for (const std::vector<int>& nodes : placements) {
    SCOPED_TRACE(Join(nodes));
    Connected(nodes, Collectives::kHierarchical, [&](Communicator& c, int /*rank*/) {
      for (const bool in_place : {false, true}) {
        CheckAll(c, DType::kF32, 1, in_place);
        CheckAll(c, DType::kBf16, 77, in_place);
      }
      CheckAll(c, DType::kBf16, 50001, /*in_place=*/false);  // several segments of a rail's ring
      CheckAll(c, DType::kF32, 700001, /*in_place=*/true);   // several pieces
    });
  }
}

TEST_P(RanksOnNodes, NothingCrossesTheNetworkTwice) {
  constexpr int64_t kBytes = 4 << 10;
  for (const std::vector<int>& nodes : {std::vector{0, 0, 1, 1}, {0, 1, 0, 1}}) {
    int64_t crossed = 0;
    Connected(nodes, Collectives::kHierarchical, [&](Communicator& c, int /*rank*/) {
      const Tensor all = Holding(DType::kF32, Values(kBytes / 4));
      traffic_ = {};
      c.AllReduce(all, all, *stream_);
      stream_->Synchronize();
      crossed = traffic_.between_nodes;
    });
    if (IsSkipped()) return;
    EXPECT_EQ(Everyone().Sum(crossed), 2 * kBytes);
  }
}

TEST_P(RanksOnNodes, MessagesPastTwoToThe31Bytes) {
  constexpr int64_t kSize = (int64_t{1} << 29) + 7;
  if (Everyone().Max(-device_->FreeBytes()) > -20 * kSize) GTEST_SKIP() << "needs 11 GB";
  Connected({0, 0, 1}, Collectives::kHierarchical, [&](Communicator& c, int rank) {
    const Tensor big = New(DType::kF32, kSize);
    const Tensor last = big.Rows(kSize - 1, 1);
    stream_->Zero(big.data(), big.bytes());
    stream_->Copy(last.data(), Holding(DType::kF32, {static_cast<float>(rank + 1)}).data(), 4);
    c.AllReduce(big, big, *stream_);
    EXPECT_EQ(Read(last), Values{6});
    c.ReduceScatter(big, big.Part(rank, 3), *stream_);
    c.AllGather(big.Part(rank, 3), big, *stream_);
    EXPECT_EQ(Read(last), Values{18});
  });
}

TEST(NodeMap, AutoChoosesBySize) {
  const NodeMap two({0, 0, 0, 0, 1, 1, 1, 1});
  EXPECT_FALSE(PrefersHierarchical(Collective::kAllReduce, 1 << 10, two));
  EXPECT_TRUE(PrefersHierarchical(Collective::kAllReduce, 16 << 20, two));
  std::vector<int64_t> nodes(64);
  for (int i = 0; i < 64; ++i) nodes[i] = i / 8;
  EXPECT_TRUE(PrefersHierarchical(Collective::kAllToAll, 1 << 10, NodeMap(nodes)));
  EXPECT_FALSE(PrefersHierarchical(Collective::kAllToAll, 16 << 20, NodeMap(nodes)));
}

}  // namespace
}  // namespace lockstep::test
