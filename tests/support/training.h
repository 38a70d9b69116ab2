#pragma once

#include <gtest/gtest-spi.h>

#include "core/log.h"
#include "tests/support/files.h"
#include "tests/support/jobs.h"
#include "tests/support/ranks.h"
#include "train/verify/verify.h"

namespace lockstep::test {

inline constexpr const char* kGpt2 = "model.from=gpt2-124m model.heads=4 ";
inline constexpr const char* kQwen3 =
    "model.from=qwen3-0.6b model.heads=4 model.kv_heads=2 model.head_dim=8 ";

// Tests that train small models. `words` are those of SmallJob.
class Training : public OnDevice {
 protected:
  std::unique_ptr<Trainer> Start(const std::string& words, const World& world) {
    const Job job = Must(SmallJob(words, world.size(), GetParam()));
    const auto per_node = static_cast<int>(job.settings.parallel.ranks_per_node);
    auto trainer = Must(Trainer::Create(
        job, *device_, world.Rearranged(world.rank(), per_node > 0 ? world.rank() / per_node : 0)));
    LS_CHECK(trainer->Initialize().ok());
    return trainer;
  }

  // On the root, the outcome of step `steps`. `edit` sees each rank's batch for that step.
  Outcome Train(int ranks, const std::string& words,
                const std::function<void(Batch&)>& edit = nullptr, int steps = 1) {
    Outcome outcome;
    OnRanks(ranks, [&](const World& world) {
      const auto trainer = Start(words, world);
      auto initial = GatherAll(*trainer, &Trainable::masters);
      for (int step = 1; step < steps; ++step) {
        trainer->ComputeGradients(RandomBatch(trainer->job(), world.rank(), step));
        trainer->Update(step, 1e-3);
      }
      Batch batch = RandomBatch(trainer->job(), world.rank(), steps);
      if (edit) edit(batch);
      outcome = OneStep(*trainer, batch, steps);
      outcome.initial = std::move(initial);
    });
    return Everyone().is_root() ? outcome : Outcome();
  }

  // The layout must start from the same weights as one rank, and find the same gradients.
  void ExpectAsOneRank(const std::string& model, int ranks, const std::string& layout,
                       double tolerance = 2e-5) {
    SCOPED_TRACE(Cat(ranks, " ranks: ", model, " ", layout));
    const Outcome got = Train(ranks, model + " " + layout);
    if (IsSkipped()) return;
    const Outcome expected = Train(1, model);
    ExpectSameTraining(got, expected, tolerance);
    EXPECT_TRUE(got.weights == expected.weights);
  }

  // The same after two updates, which must agree too. With a large epsilon, Adam does not turn the
  // rounding errors of a gradient near zero into whole steps.
  void ExpectAsOneRankLater(const std::string& model, int ranks, const std::string& layout,
                            double tolerance = 1e-4) {
    SCOPED_TRACE(Cat(ranks, " ranks: ", model, " ", layout));
    const std::string words = model + " optimizer.eps=1e-3 ";
    const Outcome got = Train(ranks, words + layout, nullptr, 3);
    if (IsSkipped()) return;
    const Outcome expected = Train(1, words, nullptr, 3);
    ExpectSameTraining(got, expected, tolerance);
    ExpectSameUpdates(got, expected, tolerance);
  }

  // Rounding breaks about one choice of experts in a million differently at two layouts. So a drawn
  // MoE that fails its check gets one more try, with other weights. A fault would fail both.
  static void AllowingForATie(const std::string& model,
                              const std::function<void(const std::string&)>& check) {
    if (model.find("model.experts") == std::string::npos) return check(model);
    testing::TestPartResultArray failures;
    {
      const testing::ScopedFakeTestPartResultReporter reporter(&failures);
      check(model);
    }
    if (!Everyone().Any(failures.size() > 0)) return;
    if (Everyone().is_root()) Log("trying again with other weights: " + model);
    check(model + " run.seed=10000");
  }

  // What `lockstep verify` finds wrong, on all ranks. Below fp32 its bounds are far tighter than
  // any on the distance between two layouts' gradients could be.
  std::string VerdictOf(int ranks, const std::string& words,
                        const std::function<void(Trainer&)>& inspect = nullptr,
                        int most_batches = 0) {
    std::string verdict;
    OnRanks(ranks, [&](const World& world) {
      Trial trial = Must(ShrinkToFit(Must(SmallJob(words, ranks, GetParam())), INT64_MAX, 1));
      // Ranks that share a GPU take turns on it, which makes each collective slow.
      if (GetParam() == DeviceKind::kCuda && ranks > 1) trial.most_batches = 6;
      if (most_batches > 0) trial.most_batches = most_batches;
      verdict = std::string(VerifyTrial(trial, *device_, world, inspect).message());
    });
    return Everyone().Broadcast(verdict);
  }
};

}  // namespace lockstep::test
