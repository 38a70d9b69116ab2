#include "tests/dist/communicating.h"

namespace lockstep::test {
namespace {

using RanksCommunicate = Communicating;
LS_ON_BOTH_DEVICES(RanksCommunicate);

TEST_P(RanksCommunicate, InEveryWay) {
  Connected({0, 0, 0}, Collectives::kFlat, [&](Communicator& c, int rank) {
    const auto r = static_cast<float>(rank);
    for (const DType dtype : {DType::kF32, DType::kBf16}) {
      const Tensor in = Holding(dtype, {r, 10 + r, 20 + r});
      const Tensor out = New(dtype, 3);
      c.AllReduce(in, out, *stream_);
      EXPECT_EQ(Read(out), (Values{3, 33, 63}));
      c.ReduceScatter(in, out.Rows(0, 1), *stream_);
      EXPECT_EQ(Read(out)[0], 3 + 30 * r);
      c.AllGather(in.Rows(1, 1), out, *stream_);
      EXPECT_EQ(Read(out), (Values{10, 11, 12}));
      c.AllToAll(in, out, *stream_);
      EXPECT_EQ(Read(out), (Values{10 * r, 10 * r + 1, 10 * r + 2}));
      c.SendRecv({{(rank + 1) % 3, true, in}, {(rank + 2) % 3, false, out}}, *stream_);
      EXPECT_EQ(Read(out)[0], (rank + 2) % 3);
      c.ReduceScatter(in, in.Rows(rank, 1), *stream_);
      EXPECT_EQ(Read(in)[rank], 3 + 30 * r);
    }
  });
}

TEST_P(RanksCommunicate, MessagesPastTwoToThe31Bytes) {
  constexpr int64_t kSize = (int64_t{1} << 29) + 6;
  if (GetParam() == DeviceKind::kCuda) GTEST_SKIP() << "NCCL counts in size_t";
  if (Everyone().Max(-device_->FreeBytes()) > -16 * kSize) GTEST_SKIP() << "needs 8.6 GB";
  Connected({0, 0}, Collectives::kFlat, [&](Communicator& c, int rank) {
    const Tensor big = New(DType::kF32, kSize);
    const Tensor own = big.Part(rank, 2);
    const auto end_of = [&](int part) -> float& {
      return *big.row<float>((part + 1) * own.rows - 1);
    };
    std::fill_n(big.data<float>(), kSize, static_cast<float>(rank + 1));
    c.AllReduce(big, big, *stream_);
    c.ReduceScatter(big, own, *stream_);
    stream_->Synchronize();
    EXPECT_EQ(end_of(rank), 6);
    end_of(rank) = static_cast<float>(7 + rank);
    c.AllGather(own, big, *stream_);
    stream_->Synchronize();
    EXPECT_EQ(end_of(1 - rank), 8 - rank);
    end_of(1) = static_cast<float>(rank);
    c.SendRecv({{1 - rank, rank == 0, big}}, *stream_);
    stream_->Synchronize();
    EXPECT_EQ(end_of(1), 0);
  });
}

TEST_P(RanksCommunicate, OneRanksErrorReachesAll) {
  OnRanks(3, [](const World& world) {
    EXPECT_TRUE(world.Agree(OkStatus()).ok());
    EXPECT_TRUE(
        Refused(world.Agree(world.rank() == 2 ? BadInput("x") : OkStatus()), {"rank 2: x"}));
  });
}

}  // namespace
}  // namespace lockstep::test
