#include "dist/watchdog/diagnosis.h"

#include <gmock/gmock.h>

#include "core/text.h"

namespace lockstep::test {
namespace {

// Rank r is on host r, and all have done 7 collectives in each group. Ranks 0 and 1, and 2 and 3,
// are tensor groups; 0 and 2, and 1 and 3, are pipelines.
class Stall : public testing::Test {
 protected:
  enum Kind { kTensor, kPipeline, kHosts };

  Stall() {
    for (int rank = 0; rank < 4; ++rank) {
      records_.push_back({.position = "step 5",
                          .groups = {{"tensor", rank / 2 * 2, rank % 2, 7},
                                     {"pipeline", rank % 2, rank / 2, 7},
                                     {kHostsGroup, 0, rank, 7}},
                          .rank = rank,
                          .host = Cat("host", rank)});
    }
  }

  void Wait(int rank, Kind kind, const std::vector<int>& peers = {}) {
    records_[rank].groups[kind].waits_in = peers.empty() ? "all_reduce" : "send_recv";
    records_[rank].groups[kind].peers = peers;
  }

  Diagnosis Diagnose(std::optional<int> first_lost = {}) const {
    std::vector<FlightRecord> sent;
    sent.reserve(records_.size());
    for (const FlightRecord& record : records_)
      sent.push_back(FlightRecord::FromLine(record.ToLine()));
    return Diagnosis::Of(sent, {0, 1, 2, 3}, first_lost, "stalled");
  }

  std::vector<FlightRecord> records_;
};

TEST_F(Stall, NamesTheRankAtTheEndOfTheChainAndNoOther) {
  Wait(0, kTensor);
  Wait(1, kPipeline, {1});
  Wait(2, kTensor);
  const Diagnosis diagnosis = Diagnose();
  EXPECT_EQ(diagnosis.report,
            "stalled, so the job ends. At send_recv, rank 1 waits, but rank 3 on host3 did not "
            "arrive. At all_reduce, number 8 of that group, rank 2 waits, but rank 3 on host3 did "
            "not arrive. The ranks were last here:\n  ranks 0-3: step 5");
  EXPECT_THAT(diagnosis.hosts, testing::ElementsAre("host3"));
  EXPECT_THAT(
      diagnosis.collectives,
      testing::HasSubstr("  tensor group of rank 2: 7 collectives done; waits in all_reduce"));
}

TEST_F(Stall, SuspectsTheNetworkIfAllHaveArrived) {
  Wait(0, kTensor);
  Wait(1, kTensor);
  Wait(2, kPipeline, {0});
  Wait(3, kPipeline, {0});
  EXPECT_THAT(Diagnose().report, testing::HasSubstr("ranks 0-1 wait though all have arrived"));
  EXPECT_THAT(Diagnose().hosts, testing::IsEmpty());
}

TEST_F(Stall, NamesEveryLinkOfACycle) {
  Wait(0, kTensor);
  Wait(1, kPipeline, {1});
  Wait(3, kTensor);
  Wait(2, kPipeline, {0});
  for (int rank = 0; rank < 4; ++rank)
    EXPECT_THAT(Diagnose().report, testing::HasSubstr(Cat("host", rank, " did not arrive")));
  EXPECT_THAT(Diagnose().hosts, testing::IsEmpty());
}

TEST_F(Stall, BlamesNoHostForWorkBetweenStepsSinceTheDiskMayBeAtFault) {
  for (const int rank : {1, 2, 3}) Wait(rank, kHosts);
  EXPECT_THAT(Diagnose().report, testing::HasSubstr("ranks 1-3 wait, but rank 0 on host0 did not"));
  EXPECT_THAT(Diagnose().hosts, testing::IsEmpty());
}

TEST_F(Stall, AFailedConnectionNamesItsHostAndBlamesOnlyADeadPeer) {
  records_[1].fault = "NCCL reports a timeout";
  EXPECT_THAT(Diagnose(1).report,
              testing::StartsWith("rank 1 on host1 lost a connection, so the job ends. On rank 1, "
                                  "NCCL reports a timeout."));
  EXPECT_THAT(Diagnose(1).hosts, testing::IsEmpty());
  records_[3].state = FlightRecord::kDead;
  EXPECT_THAT(Diagnose(1).hosts, testing::ElementsAre("host3"));
}

TEST_F(Stall, ALaterDeathOnAnotherHostIsNotBlamed) {
  records_[1].state = records_[2].state = FlightRecord::kDead;
  EXPECT_THAT(Diagnose(2).report, testing::StartsWith("rank 2 on host2 died, so"));
  EXPECT_THAT(Diagnose(2).hosts, testing::ElementsAre("host2"));
}

}  // namespace
}  // namespace lockstep::test
