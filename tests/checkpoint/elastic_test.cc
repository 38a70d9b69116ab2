#include "tests/checkpoint/saving.h"
#include "tests/support/draws.h"

namespace lockstep::test {
namespace {

using Values = std::vector<std::vector<float>>;

Values WholeState(Trainer& trainer) {
  Values all;
  for (int i = 0; i < std::ssize(trainer.state().tensors); ++i) {
    for (const StateView& which : SavedViews()) all.push_back(trainer.Gather(i, which));
  }
  return all;
}

class RanksResume : public Saving {
 protected:
  // Each layout must get the very state that the one before saved, and find the gradients that it
  // would have found next.
  void ExpectChain(const std::string& model,
                   const std::vector<std::pair<int, std::string>>& layouts,
                   double tolerance = 1e-4) {
    Values state;
    Outcome next;
    for (bool first = true; const auto& link : layouts) {
      SCOPED_TRACE(Cat(link.first, " ranks: ", model, " ", link.second));
      OnRanks(link.first, [&](const World& world) {
        const auto trainer = Start(model + " " + link.second, world);
        if (!first) {
          Checkpoint checkpoint = Must(Checkpoint::Open(checkpoints_.PathOf(step_), world));
          EXPECT_EQ(trainer->Restore(checkpoint, /*with_optimizer=*/true), OkStatus());
          const Values restored = WholeState(*trainer);
          EXPECT_TRUE(!world.is_root() || restored == state);
        }
        const Outcome got =
            OneStep(*trainer, RandomBatch(trainer->job(), world.rank(), step_ + 1), step_ + 1);
        if (!first && world.is_root()) ExpectSameTraining(got, next, tolerance);
        Save(*trainer, world, step_ + 1, {.background = step_ % 3 == 0});
        state = WholeState(*trainer);
        next = OneStep(*trainer, RandomBatch(trainer->job(), world.rank(), step_ + 2), step_ + 2);
      });
      if (IsSkipped()) return;
      ++step_;
      first = false;
    }
  }

  int64_t step_ = 0;
};
LS_ON_BOTH_DEVICES(RanksResume);

TEST_P(RanksResume, BetweenRandomLayouts) {
  if (Everyone().size() < 2) GTEST_SKIP() << "needs 2 ranks";
  for (int seed = 0; seed < Draws(GetParam() == DeviceKind::kCpu ? 15 : 1); ++seed) {
    const Draw first = DrawJob(1000 + seed, Everyone().size());
    const Draw second = DrawAgain(first, seed, Everyone().size());
    AllowingForATie(first.model, [&](const std::string& model) {
      ExpectChain(model, {{first.ranks, first.layout}, {second.ranks, second.layout}});
    });
  }
}

// Wide enough for several tiles each way, and GPT-2's are stored transposed.
TEST_P(RanksResume, FusedWeightsAndTheirMomentsAreExact) {
  for (const char* model : {kQwen3, kGpt2}) {
    ExpectChain(Cat(model, "model.layers=1 model.hidden=300 model.ffn=530 data.global_batch=2"),
                {{4, "parallel.tensor=2 parallel.zero=3"}, {1, ""}, {4, "parallel.tensor=4"}});
  }
}

TEST_P(RanksResume, AtAnotherExpertSize) {
  ExpectChain(
      "model.experts=4 model.shared_experts=1 model.router_bias_rate=0.1 data.micro_batch=3",
      {{4, "parallel.expert=2 parallel.tensor=2"},
       {4, "parallel.expert=4 parallel.zero=3"},
       {3, "parallel.expert_tensor=3 data.micro_batch=4"},
       {1, ""}});
}

TEST_P(RanksResume, AtAnotherPrecision) {
  ExpectChain("data.micro_batch=6",
              {{2, "run.precision=bf16 parallel.zero=1"}, {1, ""}, {2, "run.precision=bf16"}},
              0.05);
}

TEST_P(RanksResume, ReplicasShareTheWritingAndEachRankReadsAboutItsOwn) {
  const std::string model =
      "model.layers=1 model.hidden=1024 model.ffn=2048 data.seq_len=4 data.global_batch=4 ";
  OnRanks(4, [&](const World& world) {
    const auto writer = Start(model, world);
    Save(*writer, world, 1);
    const auto state_bytes = static_cast<double>(3 * writer->program().Bytes(Role::kWeights));
    for (const char* layout : {"parallel.zero=3", "parallel.tensor=2 parallel.zero=1"}) {
      Checkpoint checkpoint = Must(Checkpoint::Open(checkpoints_.PathOf(1), world));
      EXPECT_EQ(checkpoint.shards().size(), 1);
      for (const Shard& shard : checkpoint.shards())
        EXPECT_NEAR(shard.bytes / state_bytes, 0.25, 0.005);
      EXPECT_EQ(Start(model + layout, world)->Restore(checkpoint, /*with_optimizer=*/true),
                OkStatus());
      EXPECT_NEAR(checkpoint.bytes_read() / state_bytes, 0.27, 0.03) << layout;
    }
  });
}

}  // namespace
}  // namespace lockstep::test
