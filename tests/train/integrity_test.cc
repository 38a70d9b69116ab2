#include "train/guards/integrity.h"

#include "tests/support/training.h"

namespace lockstep::test {
namespace {

using testing::HasSubstr;
using testing::StartsWith;

constexpr const char* kExperts = "model.experts=4 model.top_k=2 model.expert_ffn=16 ";

// Changes several bits of the last element's mantissa, which stays finite.
void Corrupt(Executor& executor, const Tensor& tensor) {
  std::byte* at = executor.Bind(tensor).base + tensor.end() - SizeOf(tensor.dtype);
  std::byte low{};
  executor.stream().Download(&low, at, 1);
  low ^= std::byte{0x55};
  executor.stream().Upload(at, &low, 1);
}

class RanksIntegrity : public Training {
 protected:
  using Harm = std::function<void(Trainer&)>;

  // What the check of step 2 says. `victim` alone comes to harm, before or after the seal.
  std::string Check(int ranks, const std::string& words, int victim = -1,
                    const Harm& before = nullptr, const Harm& after = nullptr) {
    std::string message;
    OnRanks(ranks, [&](const World& world) {
      const auto trainer = Start("guard.check_every=2 data.global_batch=8 " + words, world);
      Integrity integrity(*trainer, world);
      trainer->ComputeGradients(RandomBatch(trainer->job(), world.rank(), 1));
      trainer->Update(1, 1e-3);
      if (world.rank() == victim && before) before(*trainer);
      integrity.Seal(1);
      if (world.rank() == victim && after) after(*trainer);
      const auto corruption =
          integrity.ComputeGradients(RandomBatch(trainer->job(), world.rank(), 2));
      if (corruption) message = corruption->message;
    });
    return Everyone().Broadcast(message);
  }

  // Corrupts, once, the first result of the kernel or what the collective brings.
  Harm InResultOf(const std::string& name, Phase phase = Phase::kForward) {
    return [=, this](Trainer& trainer) {
      const auto after = [=, &trainer, done = false](const Instruction& i, Stream& stream) mutable {
        if (i.name() != name || i.origin.phase != phase || std::exchange(done, true)) return;
        stream.Synchronize();
        Corrupt(trainer.executor(), std::ranges::find(i.operands, true, &Operand::written)->tensor);
        trainer.executor().stream().Synchronize();
      };
      observation_ = trainer.executor().Observe({.after = after});
    };
  }

  static void InWeights(Trainer& t) {
    Corrupt(t.executor(), t.state().buckets.back().kept.weights);
  }
  static void InMoments(Trainer& t) { Corrupt(t.executor(), t.state().buckets[0].slots[1]); }

 private:
  Executor::Observation observation_;
};
LS_ON_BOTH_DEVICES(RanksIntegrity);

void ExpectOnly(const std::string& message, int rank, const std::string& finding) {
  if (testing::Test::IsSkipped()) return;
  EXPECT_THAT(message, StartsWith(Cat("rank ", rank, " on ")));
  EXPECT_THAT(message, HasSubstr(finding));
  EXPECT_THAT(message, testing::Not(HasSubstr(";")));
}

TEST_P(RanksIntegrity, SoundRanksRaiseNoAlarmAtAnyLayout) {
  for (const std::string& layout : {
           Cat(kGpt2, "parallel.tensor=2 parallel.pipeline=2 model.dropout=0.1"),
           Cat("run.precision=fp8 parallel.zero=3 parallel.shard_group=2 memory.recompute=full"),
           Cat("run.precision=bf16 parallel.context=2 parallel.zero=2 parallel.ranks_per_node=2"),
           Cat("parallel.pipeline=2 parallel.schedule=zero-bubble parallel.zero=1 "
               "run.deterministic=true"),
           Cat(kExperts, "run.precision=bf16 parallel.expert=2 model.router_bias_rate=0.01"),
           Cat(kExperts,
               "parallel.expert=4 parallel.tensor=2 parallel.sequence=true model.capacity_factor=1 "
               "run.deterministic=true"),
       }) {
    EXPECT_EQ(Check(4, layout), "") << layout;
  }
}

TEST_P(RanksIntegrity, AShardThatChangesAtRestIsNamed) {
  ExpectOnly(Check(4, "parallel.zero=3 run.precision=bf16", 2, nullptr, InWeights), 2,
             "weights than its last update");
  ExpectOnly(Check(2, "parallel.zero=1", 1, nullptr, InMoments), 1,
             "optimizer state than its last update");
}

TEST_P(RanksIntegrity, AnEarlierChangeIsOutvotedByReplicas) {
  ExpectOnly(Check(4, "parallel.zero=2", 3, InWeights), 3, "weights than its replicas");
  const std::string tie = Check(4, "parallel.tensor=2", 3, InMoments);
  if (!IsSkipped()) {
    EXPECT_THAT(tie, StartsWith("ranks 1, 3 should hold the same optimizer state"));
  }
}

TEST_P(RanksIntegrity, AWrongActivationIsLaidToTheRankThatMadeItNotToThoseItReached) {
  const std::string layout = "run.precision=bf16 parallel.tensor=2 parallel.pipeline=2";
  ExpectOnly(Check(4, layout, 1, nullptr, InResultOf("matmul")), 1,
             "same inputs in matmul (forward");
  ExpectOnly(
      Check(2, "run.deterministic=true", 1, nullptr, InResultOf("matmul", Phase::kWeightGradient)),
      1, "same inputs in matmul (weight gradient");
}

TEST_P(RanksIntegrity, AWrongMessageIsLaidToNoKernel) {
  const std::string message =
      Check(2, "parallel.tensor=2 parallel.sequence=false run.deterministic=true", 1, nullptr,
            InResultOf("all_reduce"));
  if (IsSkipped()) return;
  EXPECT_THAT(message, testing::ContainsRegex("rank 1 on [^ ]+ received two different inputs"));
  EXPECT_THAT(message, testing::Not(HasSubstr("same inputs")));
}

using RanksSkipping = Training;
LS_ON_BOTH_DEVICES(RanksSkipping);

// NaN must stay neither in padding nor in memory that a later step reads.
TEST_P(RanksSkipping, AStepThatIsNotFiniteLeavesNoTrace) {
  for (const std::string& layout :
       {Cat("run.precision=fp8 parallel.zero=2 parallel.pipeline=2"),
        Cat(kExperts, "run.precision=bf16 parallel.expert=2 model.router_bias_rate=0.1")}) {
    OnRanks(4, [&](const World& world) {
      const std::string words = "run.deterministic=true optimizer.clip=0 " + layout;
      const auto harmed = Start(words, world);
      const Batch batch = RandomBatch(harmed->job(), world.rank());
      auto observation =
          harmed->executor().Observe({.after = [&](const Instruction& i, Stream& stream) {
            if (world.rank() != 3 || i.name() != std::string("rope")) return;
            const uint32_t nan = ~0U;
            const Tensor result = std::ranges::find(i.operands, true, &Operand::written)->tensor;
            stream.Upload(harmed->executor().Bind(result).data(), &nan, sizeof nan);
          }});
      EXPECT_TRUE(OneStep(*harmed, batch).result.skipped) << layout;
      observation = nullptr;
      const auto sound = Start(words, world);
      for (int step = 1; step <= 2; ++step)
        EXPECT_EQ(OneStep(*harmed, batch, step).gradients, OneStep(*sound, batch, step).gradients);
    });
  }
}

}  // namespace
}  // namespace lockstep::test
