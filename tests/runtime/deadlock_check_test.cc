#include "runtime/deadlock_check.h"

#include "compiler/compile.h"
#include "tests/support/draws.h"
#include "tests/support/training.h"

namespace lockstep::test {
namespace {

using testing::HasSubstr;

std::string Verdict(const std::vector<Program>& programs) {
  std::vector<Trace> traces(programs.size());
  std::vector<const Trace*> pointers;
  std::vector<Groups> groups;
  for (size_t rank = 0; rank < programs.size(); ++rank) {
    pointers.push_back(&(traces[rank] = TraceOf(programs[rank])));
    groups.push_back(programs[rank].groups);
  }
  return CheckTraces(pointers, groups).ToString();
}

std::vector<Program> ProgramsOf(const Job& job) {
  std::vector<Program> programs(job.mesh.ranks());
  for (int rank = 0; rank < job.mesh.ranks(); ++rank) programs[rank] = Compile(job, rank).program;
  return programs;
}

// Ranks 0 and 1, and 2 and 3, are tensor groups; 0 and 2, and 1 and 3, are replicas.
std::string Verdict(const std::array<Routine, 4>& routines) {
  std::vector<Program> programs(4);
  for (int rank = 0; rank < 4; ++rank) {
    programs[rank].groups = Mesh{.data = 2, .tensor = 2}.GroupsOf(rank);
    programs[rank].Add(kGradients) = routines[rank];
  }
  return Verdict(programs);
}

const Tensor eight = Tensor::Dense(DType::kF32, 8, 1);

Instruction Sum(Group group, const Tensor& t = eight) {
  return Instruction::Of(Collective::kAllReduce, group, t, t);
}
Instruction Send(int peer, const Tensor& t = eight) {
  return Instruction::SendRecv(Group::kWorld).Send(t, peer);
}
Instruction Receive(int peer) { return Instruction::SendRecv(Group::kWorld).Receive(eight, peer); }

TEST(Checker, FindsAnotherCountTypeOrCollective) {
  const Instruction sum = Sum(Group::kTensor);
  EXPECT_EQ(Verdict({{{sum}, {sum}}}), "OK");
  for (const Instruction& other :
       {Sum(Group::kTensor, eight.Rows(0, 7)),
        Sum(Group::kTensor, Tensor::Dense(DType::kBf16, 8, 1)),
        Instruction::Of(Collective::kAllToAll, Group::kTensor, eight, eight)}) {
    EXPECT_THAT(Verdict({{{sum}, {other}}}), HasSubstr("does not match: message 0 of rank"));
  }
  EXPECT_THAT(Verdict({{{Send(1, eight.Rows(0, 7))}, {Receive(0)}}}), HasSubstr("does not match"));
}

TEST(Checker, FindsAMissingPartner) {
  EXPECT_THAT(Verdict({{{Sum(Group::kTensor)}}}), HasSubstr("deadlock"));
  EXPECT_THAT(Verdict({{{Send(1)}, {Receive(2)}}}), HasSubstr("a receive of 8 f32 from member 2"));
}

TEST(Checker, BuffersNoSend) {
  EXPECT_THAT(Verdict({{{Send(1), Receive(1)}, {Send(0), Receive(0)}}}), HasSubstr("deadlock"));
  EXPECT_EQ(Verdict({{{Send(1).Receive(eight, 1)}, {Send(0).Receive(eight, 0)}}}), "OK");
}

// Each communicator, taken alone, sees matching calls.
TEST(Checker, FindsACycleAcrossTwoCommunicators) {
  const Routine one_way = {Sum(Group::kTensor), Sum(Group::kReplicas)};
  const Routine other_way = {Sum(Group::kReplicas), Sum(Group::kTensor)};
  EXPECT_EQ(Verdict({one_way, one_way, one_way, one_way}), "OK");
  const std::string verdict = Verdict({one_way, other_way, other_way, one_way});
  EXPECT_THAT(verdict, HasSubstr("rank 0 is all_reduce of 8 f32 in its tensor group"));
  EXPECT_THAT(verdict, HasSubstr("rank 1 is all_reduce of 8 f32 in its replicas group"));
}

TEST(Checker, PassesDrawnLayoutsUntilOneCommunicationIsRemoved) {
  for (int seed = 0; seed < Draws(40); ++seed) {
    const Draw draw = DrawJob(seed, 48);
    SCOPED_TRACE(Cat(draw.ranks, " ranks: ", draw.model, " ", draw.layout));
    auto programs = ProgramsOf(
        Must(SmallJob(Cat(draw.model, " data.valid=synthetic ", draw.layout), draw.ranks)));
    ASSERT_EQ(Verdict(programs), "OK");
    Routine& routine = programs[seed % draw.ranks].Add(kGradients);
    routine.erase(std::ranges::find_if(routine, &Instruction::communicates));
    EXPECT_NE(Verdict(programs), "OK");
  }
}

// A holder knows its own rects, and a matrix's owner works them out.
TEST(Checker, PassesMuonsTransfersAtDrawnLayouts) {
  std::vector<std::pair<std::string, int>> jobs = {
      {"parallel.weight_shards=2 parallel.gradient_shards=6 parallel.optimizer_shards=12 "
       "data.global_batch=24",
       24}};
  for (int seed = 0; seed < Draws(20); ++seed) {
    const Draw draw = DrawJob(seed, 48);
    jobs.emplace_back(Cat(draw.model, " ", draw.layout), draw.ranks);
  }
  for (const auto& [words, ranks] : jobs)
    EXPECT_EQ(Verdict(ProgramsOf(Must(SmallJob(words + " optimizer.name=muon", ranks)))), "OK")
        << words;
}

using RanksCheck = OnDevice;
INSTANTIATE_TEST_SUITE_P(, RanksCheck, testing::Values(DeviceKind::kCpu));

TEST_P(RanksCheck, AFaultOnOneRankStopsAllBeforeTheyStart) {
  OnRanks(4, [&](const World& world) {
    Program program = Compile(Must(SmallJob("parallel.pipeline=2", 4)), world.rank()).program;
    if (world.rank() == 3) program.Add(kUpdate).push_back(Sum(Group::kReplicas));
    EXPECT_THAT(Executor::Create(program, *device_, world).status().ToString(),
                HasSubstr("deadlock"));
  });
}

// Whether the symmetry test passes 2 replicas of 2 tensor ranks, each with `routine(rank)`.
bool PassesAsReplicas(const World& world, const std::function<Routine(int)>& routine) {
  Program program;
  program.groups = Mesh{.data = 2, .tensor = 2}.GroupsOf(world.rank());
  program.Add(kGradients) = routine(world.rank());
  return PassesBySymmetry(TraceOf(program), program.groups, world);
}

TEST_P(RanksCheck, SymmetryPassesNoFaultInAnyReplica) {
  const auto to_partner = [](int rank) {
    return Instruction::SendRecv(Group::kTensor).Send(eight, 1 - rank % 2);
  };
  const auto from_partner = [](int rank, const Tensor& t = eight) {
    return Instruction::SendRecv(Group::kTensor).Receive(t, 1 - rank % 2);
  };
  const auto sound = [&](int rank) -> Routine {
    return {Sum(Group::kTensor), Sum(Group::kReplicas, eight.Rows(0, 7 + rank % 2)),
            rank % 2 == 0 ? to_partner(rank) : from_partner(rank)};
  };
  const std::vector<std::function<void(int, Routine&)>> faults = {
      [](int rank, Routine& r) { r[1] = rank == 2 ? Sum(Group::kReplicas) : r[1]; },
      [&](int rank, Routine& r) { r[2] = rank == 3 ? from_partner(3, eight.Rows(0, 1)) : r[2]; },
      [](int rank, Routine& r) { std::swap(r[0], r[rank == 3 ? 2 : 0]); },
      [](int rank, Routine& r) { std::swap(r[0], r[rank % 2 == 1 ? 2 : 0]); },
      [](int rank, Routine& r) { r.push_back(rank < 2 ? Send(rank + 2) : Send(rank - 2)); }};
  OnRanks(4, [&](const World& world) {
    EXPECT_TRUE(PassesAsReplicas(world, sound));
    for (size_t i = 0; i < faults.size(); ++i) {
      EXPECT_FALSE(PassesAsReplicas(world, [&](int rank) {
        Routine routine = sound(rank);
        faults[i](rank, routine);
        return routine;
      })) << i;
    }
  });
}

TEST_P(RanksCheck, SymmetryPassesNoFaultInMuonsRounds) {
  const Job job = Must(SmallJob("optimizer.name=muon parallel.tensor=2 parallel.zero=1", 4));
  using Transfers = std::vector<Instruction*>;
  const std::vector<std::function<void(const Transfers&, Routine&)>> faults = {
      [](const Transfers& t, Routine&) { ++t[0]->operands[0].tensor.rows; },
      [](const Transfers& t, Routine&) { t[0]->peers[0] = (t[0]->peers[0] + 1) % 3; },
      [](const Transfers& t, Routine&) { std::swap(*t[0], *t[1]); },
      // The rounds rise and each channel keeps its order, but two owners await each other's answer.
      [](const Transfers& t, Routine&) {
        const Instruction back = std::exchange(*t[1], Instruction::SendRecv(Group::kStage));
        t[1]->round = back.round;
        for (size_t n = 0; n < back.peers.size(); ++n) {
          const auto& [tensor, written] = back.operands[n];
          written ? t[0]->Receive(tensor, back.peers[n]) : t[1]->Send(tensor, back.peers[n]);
        }
      },
      // The last transfers wait for a collective that their partners enter after them.
      [](const Transfers& t, Routine& r) {
        std::swap(*t.back(), *std::find_if(r.begin() + (t.back() - r.data()) + 1, r.end(),
                                           std::mem_fn(&Instruction::meets_others)));
      }};
  OnRanks(4, [&](const World& world) {
    const Program sound = Compile(job, world.rank()).program;
    EXPECT_TRUE(PassesBySymmetry(TraceOf(sound), sound.groups, world));
    for (size_t i = 0; i < faults.size(); ++i) {
      Program program = sound;
      Transfers transfers;
      for (Instruction& instruction : program.Add(kUpdate)) {
        if (!instruction.peers.empty()) transfers.push_back(&instruction);
      }
      if (world.rank() >= 2) faults[i](transfers, program.Add(kUpdate));
      EXPECT_FALSE(CheckPrograms(program, world).ok()) << i;
    }
  });
}

TEST_P(RanksCheck, SymmetryPassesShardsThatHoldNoneOfMuonsMatrices) {
  const Job job = Must(
      SmallJob("optimizer.name=muon model.hidden=2 model.ffn=20 model.heads=1 model.kv_heads=1 "
               "model.head_dim=2 parallel.zero=1 parallel.shard_group=4 data.global_batch=8",
               8));
  OnRanks(8, [&](const World& world) {
    const Program program = Compile(job, world.rank()).program;
    EXPECT_TRUE(PassesBySymmetry(TraceOf(program), program.groups, world));
  });
}

TEST_P(RanksCheck, SymmetryPassesDrawnLayoutsWithReplicas) {
  int passed = 0;
  for (int seed = 0; seed < 2 * Draws(40); ++seed) {
    const Draw draw = DrawJob(seed / 2, Everyone().size());
    const Job job = Must(SmallJob(Cat(draw.model, " data.valid=synthetic ", draw.layout,
                                      " optimizer.name=", seed % 2 == 0 ? "adamw" : "muon"),
                                  draw.ranks));
    if (job.mesh.data == 1) continue;
    ++passed;
    OnRanks(draw.ranks, [&](const World& world) {
      const Program program = Compile(job, world.rank()).program;
      EXPECT_TRUE(PassesBySymmetry(TraceOf(program), program.groups, world))
          << seed << ": " << draw.model << " " << draw.layout;
    });
  }
  EXPECT_TRUE(passed > 0 || Everyone().size() == 1);
}

}  // namespace
}  // namespace lockstep::test
