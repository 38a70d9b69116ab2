#include <cmath>
#include <numeric>

#include "core/hash.h"
#include "kernels/fp8_moments.h"
#include "kernels/refresh.h"
#include "tests/checkpoint/saving.h"
#include "tests/support/draws.h"

namespace lockstep::test {
namespace {

constexpr std::array kMatrixOptimizers = {"shampoo", "soap", "galore", "apollo"};

std::string WithSmallState(const char* optimizer) {
  return Cat(" optimizer.name=", optimizer,
             " optimizer.block_size=16 optimizer.rank=4 optimizer.refresh_every=2 ");
}

class RanksOptimizers : public Saving {
 protected:
  // Drawn gradients have the same bits at all layouts, and a model's differ by their rounding.
  enum Gradients : uint8_t { kDrawn, kOfTheModel };

  static void UpdateFromDrawnGradients(Trainer& trainer, int step) {
    for (const ShardRect& rect : trainer.state().rects) {
      if (!rect.state.gradients) continue;
      const LogicalTensor& tensor = trainer.state().tensors[rect.tensor];
      std::vector<float> values(rect.rows * rect.cols);
      for (int64_t i = 0; i < std::ssize(values); ++i) {
        values[i] = Normal(Hash(tensor.name, step), (rect.first_row + i / rect.cols) * tensor.cols +
                                                        rect.first_col + i % rect.cols);
      }
      trainer.executor().Upload(rect.state.gradients, values.data());
    }
    EXPECT_FALSE(trainer.Update(step, 1e-3).skipped);
  }

  // Two steps at one layout and three at the next must be five steps of one rank.
  void ExpectAsOneRankAcrossAResume(const std::string& words, const Draw& first, const Draw& second,
                                    Gradients gradients = kDrawn) {
    SCOPED_TRACE(Cat(words, "; ", first.ranks, " ranks: ", first.layout, "; ", second.ranks,
                     " ranks: ", second.layout));
    // The large epsilon is that of ExpectAsOneRankLater.
    const std::string model =
        words + (gradients == kDrawn ? " optimizer.clip=0 " : " optimizer.eps=1e-3 ");
    const auto train = [&](Trainer& trainer, const World& world, int from, int to) {
      Outcome last;
      for (int step = from; step <= to; ++step) {
        if (gradients == kDrawn) {
          UpdateFromDrawnGradients(trainer, step);
        } else {
          last = OneStep(trainer, RandomBatch(trainer.job(), world.rank(), step), step);
        }
      }
      last.weights = GatherAll(trainer, &Trainable::masters);
      return last;
    };
    const int64_t save = ++saves_;
    Outcome got;
    Outcome expected;
    OnRanks(first.ranks, [&](const World& world) {
      const auto trainer = Start(model + first.layout, world);
      train(*trainer, world, 1, 2);
      Save(*trainer, world, save);
    });
    if (IsSkipped()) return;
    OnRanks(second.ranks, [&](const World& world) {
      const auto trainer = Start(model + second.layout, world);
      Checkpoint checkpoint = Must(Checkpoint::Open(checkpoints_.PathOf(save), world));
      EXPECT_EQ(trainer->Restore(checkpoint, /*with_optimizer=*/true), OkStatus());
      got = train(*trainer, world, 3, 5);
    });
    if (IsSkipped()) return;
    OnRanks(1, [&](const World& world) {
      const auto trainer = Start(model, world);
      auto initial = GatherAll(*trainer, &Trainable::masters);
      expected = train(*trainer, world, 1, 5);
      expected.initial = std::move(initial);
    });
    if (!Everyone().is_root()) return;
    // The bound is that of `verify`: Shampoo's roots and ties between FP8's codes magnify rounding.
    if (gradients == kOfTheModel) return ExpectSameTraining(got, expected, 1e-3);
    // A GPU's GEMMs round by the height of their stack, and so by the ranks.
    ExpectSameUpdates(got, expected, GetParam() == DeviceKind::kCpu ? 1e-6 : 1e-2);
  }

 private:
  int64_t saves_ = 0;
};
LS_ON_BOTH_DEVICES(RanksOptimizers);

TEST_P(RanksOptimizers, KeepWholeMatricesStateAcrossLayouts) {
  for (const char* optimizer : kMatrixOptimizers) {
    ExpectAsOneRankAcrossAResume(
        "model.experts=4" + WithSmallState(optimizer),
        {.layout = "parallel.expert=2 parallel.pipeline=2 memory.offload=optimizer", .ranks = 4},
        {.layout = "parallel.zero=3", .ranks = 3});
  }
}

TEST_P(RanksOptimizers, TrainAsOneRankAcrossDrawnLayouts) {
  if (Everyone().size() < 2) GTEST_SKIP() << "needs 2 ranks";
  for (int seed = 0; seed < Draws(GetParam() == DeviceKind::kCpu ? 8 : 2); ++seed) {
    const Draw first = DrawJob(seed, Everyone().size());
    Draw second = DrawAgain(first, seed, Everyone().size());
    if (seed % 3 == 0) second.layout += " memory.offload=optimizer";
    const std::string words =
        first.model + " model.mup_base_hidden=0" + WithSmallState(kMatrixOptimizers[seed % 4]);
    if (GetParam() == DeviceKind::kCpu) ExpectAsOneRankAcrossAResume(words, first, second, kDrawn);
    AllowingForATie(words, [&](const std::string& model) {
      ExpectAsOneRankAcrossAResume(model, first, second, kOfTheModel);
    });
  }
}

// The MLP's rows of 96 keep fp32, so a bucket has moments of both types.
TEST_P(RanksOptimizers, KeepMomentsInFp8AcrossLayouts) {
  for (const char* words :
       {"model.ffn=96", "model.experts=2 model.expert_ffn=64 optimizer.name=muon"}) {
    ExpectAsOneRankAcrossAResume(
        Cat("optimizer.moments=fp8 model.hidden=128 model.layers=1 ", words),
        {.layout = "parallel.zero=3 memory.offload=optimizer", .ranks = 3},
        {.layout = "parallel.tensor=2 parallel.zero=1", .ranks = 4});
  }
}

TEST_P(RanksOptimizers, KeepMomentsInFp8AcrossDrawnLayouts) {
  if (Everyone().size() < 2) GTEST_SKIP() << "needs 2 ranks";
  constexpr std::array kModels = {"", "optimizer.name=muon",
                                  "model.experts=4 model.expert_ffn=128"};
  for (int seed = 0; seed < Draws(GetParam() == DeviceKind::kCpu ? 6 : 1); ++seed) {
    const Draw model = {
        Cat("optimizer.moments=fp8 model.hidden=64 model.heads=4 model.kv_heads=2 "
            "model.head_dim=64 model.ffn=256 ",
            kModels[seed % kModels.size()])};
    Draw second = DrawAgain(model, 1000 + seed, Everyone().size());
    if (seed % 2 == 0) second.layout += " memory.offload=optimizer";
    const Draw first = DrawAgain(model, seed, Everyone().size());
    for (const Gradients gradients : {kDrawn, kOfTheModel})
      ExpectAsOneRankAcrossAResume(model.model, first, second, gradients);
  }
}

// 16 tokens leave every gradient a null space, whose basis rounding must not choose.
TEST_P(RanksOptimizers, PassVerifyWithGradientsOfLowRank) {
  for (const char* optimizer : kMatrixOptimizers) {
    EXPECT_EQ(
        VerdictOf(2,
                  Cat("optimizer.name=", optimizer,
                      " optimizer.lr=0.01 parallel.tensor=2 data.seq_len=8 data.global_batch=2")),
        "")
        << optimizer;
  }
}

TEST_P(RanksOptimizers, ClipTheHeadsOfOneRank) {
  const std::string words = "optimizer.name=muon optimizer.qk_clip=0.01 ";
  ExpectAsOneRankLater(words + kGpt2, 4, "parallel.tensor=2 parallel.zero=3", 1e-3);
  ExpectAsOneRankLater(words, 4, "parallel.context=2 parallel.pipeline=2 memory.recompute=full",
                       1e-3);
  ExpectAsOneRankLater(
      words, 2, "parallel.context=2 parallel.context_mode=ulysses memory.offload=optimizer", 1e-3);
}

// At a rate of 0 the gradients stay those of one rank. One node sends all that it holds.
TEST_P(RanksOptimizers, LoseNothingThatPowerSgdHoldsBackAsNodesChange) {
  const std::string model = "model.experts=2 ";
  std::map<std::string, std::vector<double>> missing;  // of all gradients so far
  const auto step_on = [&](int step, int ranks, const std::string& layout) {
    const auto add = [&](Trainer& trainer, const World& world, double sign) {
      trainer.ComputeGradients(RandomBatch(trainer.job(), world.rank(), step));
      for (const auto& [name, values] : GatherAll(trainer, &Trainable::gradients)) {
        missing[name].resize(values.size());
        for (size_t i = 0; i < values.size(); ++i) missing[name][i] += sign * values[i];
      }
      return trainer.Update(step, 0).grad_norm;
    };
    OnRanks(ranks, [&](const World& world) {
      const auto trainer = Start(model + "parallel.compression=powersgd " + layout, world);
      if (step > 1) {
        Checkpoint checkpoint = Must(Checkpoint::Open(checkpoints_.PathOf(step - 1), world));
        EXPECT_EQ(trainer->Restore(checkpoint, /*with_optimizer=*/true), OkStatus());
      }
      add(*trainer, world, -1);
      Save(*trainer, world, step);
    });
    double norm = 1;
    OnRanks(1, [&](const World& world) { norm = add(*Start(model, world), world, 1); });
    double squares = 0;
    for (const auto& [name, values] : missing)
      squares = std::inner_product(values.begin(), values.end(), values.begin(), squares);
    return std::sqrt(squares) / norm;
  };
  if (Everyone().size() < 4) GTEST_SKIP() << "needs 4 ranks";
  const double after_two_nodes = step_on(1, 4, "parallel.ranks_per_node=2 parallel.zero=3");
  step_on(2, 3, "parallel.ranks_per_node=1");
  step_on(3, 4, "parallel.ranks_per_node=2 parallel.tensor=2 parallel.expert=2");
  const double after_one_node = step_on(4, 2, "parallel.ranks_per_node=2");
  if (!Everyone().is_root()) return;
  EXPECT_GT(after_two_nodes, 0.1);
  EXPECT_LT(after_one_node, 1e-4);
}

// One node that picks every coefficient sends its gradient and all that it holds.
TEST_P(RanksOptimizers, LoseNothingThatDeMoHoldsBackAsNodesChange) {
  if (Everyone().size() < 3) GTEST_SKIP() << "needs 3 ranks";
  const std::string demo = "optimizer.name=demo parallel.ranks_per_node=1 optimizer.demo_decay=1 ";
  const auto restored = [&](const std::string& words, int save, const World& world) {
    auto trainer = Start(demo + words, world);
    Checkpoint checkpoint = Must(Checkpoint::Open(checkpoints_.PathOf(save), world));
    EXPECT_EQ(trainer->Restore(checkpoint, /*with_optimizer=*/true), OkStatus());
    return trainer;
  };
  const std::string all = "optimizer.demo_top_k=4096 optimizer.demo_chunk=8";
  const auto step = [](Trainer& trainer, const World& world) {
    trainer.ComputeGradients(RandomBatch(trainer.job(), world.rank()));
    return trainer.Update(1, 0).grad_norm;
  };
  OnRanks(3, [&](const World& world) {
    const auto trainer = Start(demo + "optimizer.demo_top_k=1", world);
    step(*trainer, world);
    Save(*trainer, world, 1);
  });
  if (IsSkipped()) return;
  OnRanks(2, [&](const World& world) { Save(*restored("", 1, world), world, 2); });
  OnRanks(1, [&](const World& world) {
    const double fresh = step(*Start(demo + all, world), world);
    const double held = step(*restored(all, 1, world), world);
    EXPECT_GT(held, 1.5 * fresh);
    EXPECT_NEAR(step(*restored(all, 2, world), world), held, 1e-5 * held);
  });
}

TEST(Factorisations, AreSpreadOverRanksAndSteps) {
  constexpr int kRanks = 4;
  constexpr int kEvery = 6;
  const Job job = Must(SmallJob(Cat("model.layers=8 parallel.zero=1", WithSmallState("shampoo"),
                                    "optimizer.refresh_every=", kEvery),
                                kRanks));
  // A block of the model has 30 blocks of 16 x 16, each with two factors.
  constexpr int kFactors = 8 * 30 * 2;
  std::array<int, kEvery> by_step{};
  for (int rank = 0; rank < kRanks; ++rank) {
    int own = 0;
    for (const Instruction& i : Compile(job, rank).program[kUpdate]) {
      const auto refresh = i.As<kernels::RefreshRoots>();
      for (int block = 0; refresh && block < refresh->factors.rows / 16; ++block, ++own) {
        for (int step = 0; step < kEvery; ++step)
          by_step[step] += refresh->cadence.IsDue(2 + step, block) ? 1 : 0;
      }
    }
    EXPECT_EQ(own, kFactors / kRanks);
  }
  EXPECT_THAT(by_step, testing::Each(testing::AllOf(testing::Ge(kFactors / kEvery - 4),
                                                    testing::Le(kFactors / kEvery + 4))));
}

TEST(Fp8Moments, TakeUnderTwoPointTwoBytesAWeight) {
  const Job job = Must(SmallJob("optimizer.moments=fp8 model.hidden=256 model.ffn=512", 1));
  int64_t weights = 0;
  for (const LogicalTensor& tensor : job.model.graph->tensors) weights += tensor.size();
  const auto bytes = static_cast<double>(Compile(job, 0).program.Bytes(Role::kOptimizer));
  EXPECT_THAT(bytes / static_cast<double>(weights),
              testing::AllOf(testing::Gt(2), testing::Lt(2.2)));
}

TEST(Fp8Moments, KeepTheirBitsThroughACheckpointAndNeverVanish) {
  using Group = std::array<float, kernels::kMomentGroup>;
  const auto rounded = [](Group values) {
    std::array<E4M3, kernels::kMomentGroup> codes{};
    kernels::MomentRange range{};
    const kernels::Fp8Moment moment = {Tensor::Dense(DType::kE4M3, codes.size(), 1, codes.data()),
                                       Tensor::Dense(DType::kI32, 1, 1, &range)};
    moment.Write(0, kernels::Solo{}, values.data());
    moment.Read(0, kernels::Solo{}, values.data());
    return values;
  };
  for (int seed = 0; seed < 2000; ++seed) {
    const float spread = std::array{0.F, 1e-3F, 0.1F, 1.F, 8.F}[seed % 5];
    Group values{};
    for (int i = seed % 67; i < kernels::kMomentGroup; ++i)
      values[i] = (i % 2 == 0 ? 1e-7F : -1e-7F) * std::exp(spread * Normal(seed, i));
    const Group once = rounded(values);
    ASSERT_EQ(rounded(once), once) << seed;
    for (int i = 0; i < kernels::kMomentGroup; ++i) {
      ASSERT_EQ(once[i] == 0, values[i] == 0) << seed;
      // Without the expansion, E4M3 would be up to 6% off.
      if (spread <= 1e-3F) {
        ASSERT_NEAR(once[i], values[i], 0x1p-7 * std::abs(values[i])) << seed;
      }
    }
  }
}

TEST(Optimizers, RefuseWhatTheyDoNotWorkWith) {
  for (const auto& [words, cause] : std::vector<std::pair<std::string, std::string>>{
           {"optimizer.name=soap optimizer.moments=bf16", "optimizer.moments must be fp32"},
           {"optimizer.name=galore model.mup_base_hidden=16", "model.mup_base_hidden"},
           {"phase=[{from_step=2,optimizer.rank=2}]", "cannot set optimizer.rank"},
           {"optimizer.moments=fp8 model.hidden=64 parallel.tensor=2", "groups of 64"},
           {"optimizer.qk_clip=100", "needs optimizer.name=muon"},
           {Cat(kQwen3, "optimizer.name=muon optimizer.qk_clip=100"), "QK-norm"},
           {"optimizer.name=demo run.reproducible=true", "depends on the nodes"},
           {"optimizer.name=demo parallel.pipeline=2", "parallel.pipeline=2"},
           {"optimizer.name=demo model.ffn=47 parallel.tensor=2", "width of 47"},
           {"parallel.compression=powersgd optimizer.name=muon", "needs optimizer.name=adamw"}}) {
    EXPECT_THAT(std::string(SmallJob(words, 2).status().message()), testing::HasSubstr(cause))
        << words;
  }
}

}  // namespace
}  // namespace lockstep::test
