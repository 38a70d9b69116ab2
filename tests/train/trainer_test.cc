#include "train/trainer.h"

#include <chrono>
#include <random>
#include <thread>

#include "tests/support/training.h"

namespace lockstep::test {
namespace {

using RanksTrain = Training;
LS_ON_BOTH_DEVICES(RanksTrain);

TEST_P(RanksTrain, DropoutAndWeightsIgnoreRanksMicroBatchesAndLossChunks) {
  const std::string model = Cat(kGpt2, "model.dropout=0.2 ");
  const Outcome expected = Train(1, model + "data.micro_batch=12");
  const Outcome got = Train(3, model + "data.micro_batch=2 memory.loss_chunk=7");
  ExpectSameTraining(got, expected);
  EXPECT_EQ(got.weights, expected.weights);
  const Outcome plain = Train(1, kGpt2);
  if (Everyone().is_root()) {
    EXPECT_GT(std::abs(plain.result.grad_norm / expected.result.grad_norm - 1), 0.01);
  }
}

TEST_P(RanksTrain, TheLossIsDividedByTheGlobalCountOfValidTokens) {
  const std::string words = "data.seq_len=100 data.global_batch=3 ";
  const auto mask = [](Batch& batch) {
    for (size_t i = 0; i < batch.targets.size(); ++i) {
      const size_t valid = std::array{3, 100, 0}[batch.first_sample + i / 100];
      if (i % 100 >= valid) batch.targets[i] = -1;
    }
  };
  const Outcome expected = Train(1, words + "data.micro_batch=3", mask);
  ExpectSameTraining(Train(1, words, mask), expected);
  ExpectSameTraining(Train(3, words, mask), expected);
  const Outcome none = Train(3, words, [](Batch& batch) { std::ranges::fill(batch.targets, -1); });
  EXPECT_TRUE(!Everyone().is_root() || std::isnan(none.result.loss));
  EXPECT_FALSE(none.result.skipped);
  EXPECT_EQ(none.result.grad_norm, 0);
  if (Everyone().is_root()) {
    EXPECT_NEAR(expected.result.loss, std::log(67), 0.1);
  }
}

class RanksOverlap : public Training {
 protected:
  void ExpectSameBitsWithDelays(const std::string& layout, const World& world) {
    const std::string words =
        "data.global_batch=8 run.deterministic=true parallel.bucket_mb=0.008 " + layout;
    const auto serial = Start(words + "parallel.overlap=false", world);
    const auto overlapped = Start(words, world);
    std::mt19937 random(world.rank());
    const auto delays = overlapped->executor().Observe(
        {.before = [&](const Instruction& instruction, Stream& stream) {
          const std::chrono::microseconds delay(random() %
                                                (instruction.communicates() ? 3000 : 100));
          stream.Enqueue([delay] { std::this_thread::sleep_for(delay); });
        }});
    for (int step = 1; step <= 2; ++step) {
      const Batch batch = RandomBatch(serial->job(), world.rank(), step);
      const Outcome expected = OneStep(*serial, batch, step);
      const Outcome got = OneStep(*overlapped, batch, step);
      EXPECT_EQ(got.gradients, expected.gradients);
      EXPECT_EQ(got.result.grad_norm, expected.result.grad_norm);
    }
  }
};
LS_ON_BOTH_DEVICES(RanksOverlap);

TEST_P(RanksOverlap, WithTinyBucketsAndDelaysGivesTheSameBits) {
  for (const char* layout :
       {"", "parallel.zero=3 parallel.shard_group=2 parallel.gradient_transport=bf16 ",
        "parallel.zero=2 parallel.ranks_per_node=2 parallel.collectives=hierarchical "}) {
    OnRanks(4, [&](const World& world) { ExpectSameBitsWithDelays(layout, world); });
  }
}

TEST_P(RanksTrain, EvaluationHasNoDropoutAndChangesNothing) {
  OnRanks(2, [&](const World& world) {
    const auto plain = Start(kGpt2, world);
    const auto dropping = Start(Cat(kGpt2, "model.dropout=0.5 data.valid=synthetic"), world);
    const Batch batch = RandomBatch(plain->job(), world.rank());
    const Loss loss = dropping->Evaluate(batch);
    EXPECT_EQ(loss.tokens, 12 * 24);
    EXPECT_NEAR(loss.mean(), OneStep(*plain, batch).result.loss, 1e-6);
    ExpectSameTraining(OneStep(*dropping, batch),
                       OneStep(*Start(Cat(kGpt2, "model.dropout=0.5"), world), batch));
  });
}

TEST(DeterministicPrograms, HaveRoomForTheGradientOfAllScoresOnCudnn) {
  const auto bytes = [](const std::string& deterministic) {
    const std::string words =
        "run.precision=bf16 model.heads=4 data.seq_len=32768 data.global_batch=1 "
        "run.deterministic=";
    Job job = Must(SmallJob(words + deterministic, 1, DeviceKind::kCuda));
    job.hardware.target = Target::Gpu(80, /*hopper_kernels_built=*/true);
    return Compile(job, 0).program.arena_bytes;
  };
  EXPECT_NEAR(static_cast<double>(bytes("true") - bytes("false")) / (4 * 2 * 0x1p30), 1, 0.02);
}

}  // namespace
}  // namespace lockstep::test
