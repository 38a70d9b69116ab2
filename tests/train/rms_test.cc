#include "train/metrics/rms.h"

#include <cmath>

#include "tests/support/draws.h"
#include "tests/support/training.h"

namespace lockstep::test {
namespace {

class RanksRms : public Training {
 protected:
  // On the root, those of the first step. `outcome` gets the weights before and after it.
  StepRms Measure(int ranks, const std::string& words, Outcome* outcome = nullptr) {
    StepRms rms;
    OnRanks(ranks, [&](const World& world) {
      const auto trainer = Start(words + " log.rms_every=1 optimizer.eps=1e-3", world);
      const Batch batch = RandomBatch(trainer->job(), world.rank());
      RmsMeter meter(*trainer, batch, world);
      if (outcome != nullptr) outcome->initial = GatherAll(*trainer, &Trainable::masters);
      trainer->ComputeGradients(batch);
      trainer->Update(1, 1e-2);
      rms = meter.Finish();
      if (outcome != nullptr) outcome->weights = GatherAll(*trainer, &Trainable::masters);
    });
    return Everyone().is_root() ? rms : StepRms();
  }

  static void ExpectNear(const StepRms::Named& got, const StepRms::Named& expected) {
    ASSERT_EQ(got.size(), expected.size());
    for (size_t i = 0; const auto& [name, value] : expected) {
      EXPECT_EQ(got[i].first, name);
      EXPECT_NEAR(got[i++].second, value, 1e-4 * value + 1e-7) << name;
    }
  }
};
LS_ON_BOTH_DEVICES(RanksRms);

TEST_P(RanksRms, AreOneRanksAtRandomLayouts) {
  if (Everyone().size() < 2) GTEST_SKIP() << "needs 2 ranks";
  for (int seed = 0; seed < Draws(GetParam() == DeviceKind::kCpu ? 14 : 4); ++seed) {
    const Draw draw = DrawJob(seed, Everyone().size());
    AllowingForATie(draw.model, [&](const std::string& model) {
      SCOPED_TRACE(model + " " + draw.layout);
      const StepRms got = Measure(draw.ranks, model + " " + draw.layout);
      const StepRms expected = Measure(1, model);
      for (const auto kind : {&StepRms::weights, &StepRms::updates, &StepRms::activations})
        ExpectNear(got.*kind, expected.*kind);
    });
  }
}

TEST_P(RanksRms, AreThoseOfTheWholeTensors) {
  Outcome outcome;
  const StepRms rms = Measure(
      4,
      Cat(kGpt2, "run.precision=bf16 parallel.tensor=2 parallel.zero=3 memory.offload=optimizer"),
      &outcome);
  StepRms expected;
  for (const auto& [name, value] : rms.weights) {
    const std::vector<float>& before = outcome.initial.at(name);
    double weights = 0;
    double updates = 0;
    for (size_t i = 0; i < before.size(); ++i) {
      weights += std::pow(before[i], 2);
      updates += std::pow(outcome.weights.at(name)[i] - before[i], 2);
    }
    expected.weights.emplace_back(name, std::sqrt(weights / static_cast<double>(before.size())));
    expected.updates.emplace_back(name, std::sqrt(updates / static_cast<double>(before.size())));
  }
  EXPECT_TRUE(!Everyone().is_root() || rms.weights.size() == outcome.weights.size());
  ExpectNear(rms.weights, expected.weights);
  ExpectNear(rms.updates, expected.updates);
}

}  // namespace
}  // namespace lockstep::test
