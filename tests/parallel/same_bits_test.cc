#include <bit>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <numeric>
#include <sstream>
#include <string>
#include <vector>

#include "checkpoint/export.h"
#include "core/io/disk.h"
#include "parallel/layout/layout.h"
#include "parallel/layout/nearest_layout.h"
#include "plan/overlap.h"
#include "plan/search.h"
#include "tests/checkpoint/saving.h"
#include "tests/support/dice.h"
#include "tests/support/draws.h"
#include "train/metrics/weights_checksum.h"

namespace lockstep::test {
namespace {

constexpr const char* kReproducible = " run.reproducible=true ";
constexpr const char* kAlignedExperts = "model.experts=6 model.top_k=3 model.expert_ffn=16 ";

// A drawn model, with all else that its bits may depend on.
std::string DrawGivens(Dice& dice, uint64_t seed, DeviceKind device, int most_ranks) {
  const std::string model = (seed % 4 == 3 ? DrawAdaptedJob : DrawJob)(seed, most_ranks).model;
  while (true) {
    const int tensor = dice.OneOf({1, 1, 1, 1, 2, 2, 3, 4});
    const int context = dice.OneOf({1, 1, 1, 1, 2, 3});
    const int micro_batch = dice.Between(1, 2);
    std::ostringstream words;
    words << model << kReproducible << "data.valid=synthetic data.micro_batch=" << micro_batch
          << " data.global_batch=" << micro_batch * dice.OneOf({4, 6, 6, 6, 12, 10, 14})
          << " parallel.tensor=" << tensor << " parallel.context=" << context
          << " parallel.sequence=" << dice.OneOf({"true", "false"})
          << " parallel.context_mode=" << dice.OneOf({"ring", "ulysses"})
          << " memory.loss_chunk=" << dice.OneOf({0, 5})
          << " run.precision=" << dice.OneOf({"fp32", "bf16", "bf16", "fp8"})
          << " run.fp8_scaling=" << dice.OneOf({"tensor", "block"}) << " optimizer.name="
          << dice.OneOf({"adamw", "adamw", "muon", "muon", "shampoo", "soap", "galore", "apollo"})
          << " optimizer.block_size=20 optimizer.rank=4 optimizer.refresh_every=2"
          << " optimizer.moments=" << dice.OneOf({"fp32", "fp32", "bf16"})
          << " optimizer.clip=" << dice.OneOf({0.01, 1.0});
    if (2 * tensor * context <= std::max(most_ranks, 2) &&
        SmallJob(words.str(), tensor * context, device).ok())
      return words.str();
  }
}

// A layout for those, on another number of ranks than `other_ranks`.
Draw DrawLayoutFor(const std::string& givens, Dice& dice, DeviceKind device, int most_ranks,
                   int other_ranks) {
  const Settings s = Must(ReadWords(givens));
  const auto divisor = [&](int64_t number, int64_t most) {
    const std::vector<int64_t> all = Divisors(number, most);
    return all[dice.Between(0, static_cast<int>(all.size()) - 1)];
  };
  const int64_t split = s.parallel.tensor * s.parallel.context;
  while (true) {
    const int64_t stage = split * divisor(s.data.global_batch / s.data.micro_batch, most_ranks);
    const int pipeline = dice.OneOf({1, 1, 2, 2, 3, 4});
    const auto ranks = static_cast<int>(stage * pipeline);
    if (ranks > most_ranks || ranks == other_ranks) continue;
    const int64_t most_experts = s.model.experts > 0 ? std::gcd(s.model.experts, stage) : 1;
    const std::string schedule =
        dice.OneOf({"gpipe", "1f1b", "interleaved", "zero-bubble", "zbv", "dualpipev"});
    std::ostringstream words;
    words << " parallel.pipeline=" << pipeline << " parallel.schedule=" << schedule
          << " parallel.chunks=" << (schedule == "interleaved" ? dice.Between(2, 3) : 0)
          << " parallel.overlap_passes=" << dice.OneOf({"off", "on"})
          << " parallel.overlap=" << dice.OneOf({"true", "true", "false"})
          << " parallel.expert=" << (dice.OneIn(3) ? divisor(most_experts, stage) : most_experts)
          << " parallel.zero=" << dice.Between(0, 3)
          << " parallel.shard_group=" << dice.OneOf({0, 0, 0, 2, 3})
          << " parallel.reshard=" << dice.OneOf({"true", "true", "false"})
          << " parallel.bucket_mb=" << dice.OneOf({0.004, 128.0})
          << " parallel.collectives=" << dice.OneOf({"auto", "flat", "hierarchical"})
          << " parallel.ranks_per_node=" << dice.OneOf({0, 2, 3, 4})
          << " memory.recompute=" << dice.OneOf({"none", "selective", "full"})
          << dice.OneOf({"", "", "", " memory.offload=optimizer", " memory.offload=weights",
                         " memory.offload=optimizer,weights,activations memory.offload_pace=1000"});
    if (SmallJob(givens + words.str(), ranks, device).ok()) return {givens, words.str(), ranks};
  }
}

class RanksSameBits : public Saving {
 protected:
  // On the root: what some steps leave, all of which must be the same at any layout.
  struct Bits {
    std::vector<double> numbers;  // the metrics of each step, and a validation's loss
    std::vector<uint64_t> checksums;
    std::string exported;
  };

  Bits BitsOf(int ranks, const std::string& words, int steps = 3) {
    Bits bits;
    const int64_t save = ++saves_;
    OnRanks(ranks, [&](const World& world) {
      const auto trainer = Start(words, world);
      for (int step = 1; step <= steps; ++step) {
        trainer->ComputeGradients(RandomBatch(trainer->job(), world.rank(), step));
        const StepResult result = trainer->Update(step, 1e-2);
        EXPECT_FALSE(result.skipped);
        bits.numbers.insert(bits.numbers.end(), {result.loss, result.grad_norm});
        for (const auto& [name, sums] : result.metrics)
          bits.numbers.insert(bits.numbers.end(), sums.begin(), sums.end());
        bits.checksums.push_back(WeightsChecksum(*trainer, world));
      }
      if (trainer->program().Has(kEvaluate))
        bits.numbers.push_back(trainer->Evaluate(RandomBatch(trainer->job(), world.rank())).sum);
      Save(*trainer, world, save);
    });
    if (!Everyone().is_root() || IsSkipped()) return {};
    const Scratch folder;
    testing::internal::CaptureStderr();  // its warning that there is no tokenizer
    const auto exported = Export(checkpoints_.PathOf(save), folder.Path("model"), {});
    testing::internal::GetCapturedStderr();
    Must(exported);
    bits.exported = Must(ReadBytes(folder.Path("model/model.safetensors")));
    std::filesystem::remove_all(checkpoints_.PathOf(save));
    return bits;
  }

  static void ExpectSame(const Bits& got, const Bits& expected) {
    if (!Everyone().is_root() || IsSkipped()) return;
    EXPECT_EQ(got.numbers, expected.numbers);
    EXPECT_EQ(got.checksums, expected.checksums);
    EXPECT_TRUE(got.exported == expected.exported);
    EXPECT_NE(got.checksums.front(), got.checksums.back());
  }

  void ExpectSameAt(const std::string& givens, int ranks,
                    const std::vector<std::pair<int, std::string>>& layouts) {
    const Bits expected = BitsOf(ranks, givens + kReproducible);
    for (const auto& [more_ranks, layout] : layouts) {
      SCOPED_TRACE(Cat(more_ranks, " ranks: ", givens, " ", layout));
      ExpectSame(BitsOf(more_ranks, Cat(givens, kReproducible, layout)), expected);
    }
  }

 private:
  int64_t saves_ = 0;
};
LS_ON_BOTH_DEVICES(RanksSameBits);

TEST_P(RanksSameBits, AtRandomPairsOfLayouts) {
  const int most = Everyone().size();
  if (most < 2) GTEST_SKIP() << "needs 2 ranks";
  std::map<std::string, int> seen;
  const char* from = std::getenv("LOCKSTEP_FIRST_DRAW");
  const int first = from == nullptr ? 9 : std::stoi(from);  // by default, most have experts
  for (int seed = first; seed < first + Draws(GetParam() == DeviceKind::kCpu ? 4 : 2); ++seed) {
    Dice dice(seed + 1'000'000);
    const std::string givens = DrawGivens(dice, seed, GetParam(), most);
    const Draw a = DrawLayoutFor(givens, dice, GetParam(), most, 0);
    const Draw b = DrawLayoutFor(givens, dice, GetParam(), most, a.ranks);
    SCOPED_TRACE(Cat("seed ", seed, ": ", givens, "\n", a.ranks, " ranks:", a.layout, "\n", b.ranks,
                     " ranks:", b.layout));
    const Bits expected = BitsOf(a.ranks, givens + a.layout);
    ExpectSame(BitsOf(b.ranks, givens + b.layout), expected);

    const Settings s = Must(ReadWords(givens + a.layout));
    const ParallelSettings other = Must(ReadWords(givens + b.layout)).parallel;
    ++seen[Cat(s.model.experts > 0 ? "experts, " : "dense, ", s.optimizer.name)];
    if (s.parallel.expert != other.expert) ++seen["two expert splits"];
    if (s.parallel.pipeline != other.pipeline) ++seen["two pipeline depths"];
    if (!std::has_single_bit<unsigned>(a.ranks * b.ranks)) ++seen["ranks that are no power of two"];
  }
  for (const auto& [kind, pairs] : seen) {
    if (Everyone().is_root()) Print(Cat(pairs, " pairs: ", kind));
  }
}

// Two layouts could agree on a gradient that is wrong.
TEST_P(RanksSameBits, WithTheGradientsOfAPlainRank) {
  if (Everyone().size() < 2) GTEST_SKIP() << "needs 2 ranks";
  for (int seed = 0; seed < Draws(GetParam() == DeviceKind::kCpu ? 3 : 1); ++seed) {
    const Draw draw = DrawJob(11 * seed, Everyone().size());
    const std::string layout =
        Cat(draw.layout, kReproducible, "parallel.tensor_pieces=1 parallel.expert_tensor=1",
            GetParam() == DeviceKind::kCuda ? " parallel.expert=1" : "");
    AllowingForATie(draw.model, [&](const std::string& model) {
      ExpectAsOneRank(model, draw.ranks, layout, 1e-4);
    });
  }
}

TEST_P(RanksSameBits, OnOneTwoAndThreeRanksInBf16) {
  ExpectSameAt("run.precision=bf16 data.micro_batch=2", 1,
               {{2, "parallel.zero=3 memory.recompute=full"},
                {3, "parallel.pipeline=3 parallel.schedule=zero-bubble"}});
  ExpectSameAt(Cat(kAlignedExperts, "run.precision=bf16 data.micro_batch=2 optimizer.name=muon"), 1,
               {{2, "parallel.expert=2 parallel.zero=1"}, {3, "parallel.expert=3"}});
}

TEST_P(RanksSameBits, WithAdaptersOnSplitExperts) {
  ExpectSameAt(Cat(kAlignedExperts, "run.precision=bf16 lora.rank=8 lora.init=random"), 1,
               {{2, "parallel.expert=2"}});
}

// On CUDA these shapes take the tensor cores.
TEST_P(RanksSameBits, WithRecurrentMixers) {
  for (const char* preset : {"qwen3.5-9b", "nemotron-h-8b", "kimi-linear-48b-a3b"}) {
    ExpectSameAt(Cat("model.from=", preset, " model.heads=2 model.kv_heads=2 model.linear_heads=",
                     preset[0] == 'k' ? "2 model.dense_layers=2" : "4 model.linear_key_heads=2",
                     " model.linear_head_dim=16 run.precision=bf16 data.seq_len=136 "
                     "data.global_batch=2"),
                 1, {{2, "parallel.zero=3 memory.recompute=full"}});
  }
}

TEST_P(RanksSameBits, WhereverTensorRanksLie) {
  for (const char* sequence : {"true", "false"}) {
    ExpectSameAt(Cat("data.micro_batch=6 parallel.tensor=4 parallel.sequence=", sequence), 4,
                 {{4, "parallel.collectives=hierarchical parallel.ranks_per_node=3"}});
  }
}

TEST_P(RanksSameBits, WithAnyNumberOfThreads) {
  if (GetParam() != DeviceKind::kCpu) GTEST_SKIP() << "has no threads";
  const auto with_threads = [&](int threads) {
    device_ = OpenCpu(threads);
    return BitsOf(1,
                  Cat("model.layers=1 model.heads=1 model.kv_heads=1 data.seq_len=1024 "
                      "model.vocab=300 data.global_batch=1",
                      kReproducible),
                  2);
  };
  const Bits expected = with_threads(1);
  ExpectSame(with_threads(7), expected);
  device_ = OpenForTest(GetParam());  // which sets the threads back
}

TEST_P(RanksSameBits, WhichVerifyChecksToTheLastBit) {
  const std::string words = Cat("data.micro_batch=6 parallel.zero=1", kReproducible);
  EXPECT_EQ(VerdictOf(2, words), "");
  if (IsSkipped()) return;
  const auto plant = [](Trainer& trainer) {
    for (const ShardRect& rect : trainer.state().rects) {
      if (trainer.state().tensors[rect.tensor].name != "model.norm.weight") continue;
      uint32_t bits = 0;
      trainer.executor().Download(&bits, rect.state.gradients.Rows(0, 1));
      bits ^= 1;
      trainer.executor().Upload(rect.state.gradients.Rows(0, 1), &bits);
    }
  };
  EXPECT_THAT(VerdictOf(2, words, plant),
              testing::HasSubstr("at step 1 in the bits of the gradient of model.norm.weight"));
}

TEST(SameBits, WhatCannotKeepThemIsRefusedByName) {
  using enum DeviceKind;
  const std::string experts = Cat(kAlignedExperts, "run.precision=bf16 ");
  for (const auto& [others, culprit, device] :
       std::vector<std::tuple<std::string, std::string, DeviceKind>>{
           {"", "parallel.gradient_transport=bf16", kCpu},
           {"parallel.tensor=2", "parallel.tensor_pieces=2", kCpu},
           {experts, "parallel.expert_tensor=2", kCpu},
           {"run.precision=bf16 memory.offload=optimizer", "memory.update_on=host", kCuda},
           {experts + "run.precision=fp32", "parallel.expert=2", kCuda},
           {experts + "model.expert_ffn=12", "parallel.expert=2", kCuda}}) {
    const std::string words = Cat(others, " ", culprit);
    EXPECT_TRUE(SmallJob(words, 2, device).ok()) << words;
    EXPECT_TRUE(Refused(SmallJob(words + kReproducible, 2, device), {"run.reproducible", culprit}));
  }
}

TEST(SameBits, AJobThatLosesRanksKeepsItsMicroBatchAndItsSplit) {
  const auto refit = [](const std::string& words, int most_ranks) {
    const Job job = Must(SmallJob("data.micro_batch=3 parallel.tensor=2" + words, 8));
    return FitToFewerRanks(job.settings, job.model, most_ranks);
  };
  EXPECT_EQ(refit("", 6).value_or(Refit()).settings.data.micro_batch, 2);
  const Refit kept = refit(kReproducible, 6).value_or(Refit());
  EXPECT_EQ(kept.ranks, 4);
  EXPECT_EQ(kept.settings.data.micro_batch, 3);
  EXPECT_TRUE(refit("", 1).has_value());
  EXPECT_FALSE(refit(kReproducible, 1).has_value());
}

TEST(SameBits, AutomaticChoicesLeaveThemAlone) {
  const std::string words =
      "model.from=llama3-8b model.layers=2 data.seq_len=4096 data.global_batch=16 "
      "data.micro_batch=2 parallel.tensor=4 plan.cluster=dgx-h100 plan.gpus=8 "
      "parallel.overlap_passes=off ";
  const auto job = [&](const std::string& more) {
    return Must(PlanOf(Must(ReadWords(words + more)), Detail::kQuick)).job;
  };
  EXPECT_TRUE(HasOverlapChoice(job("")));  // of tensor pieces
  EXPECT_FALSE(HasOverlapChoice(job(kReproducible)));
  const Job chosen = job(Cat(kReproducible, "parallel.auto=true"));
  EXPECT_EQ(chosen.mesh.tensor, 4);
  EXPECT_EQ(chosen.mesh.context, 1);
  EXPECT_EQ(chosen.settings.data.micro_batch, 2);
}

}  // namespace
}  // namespace lockstep::test
