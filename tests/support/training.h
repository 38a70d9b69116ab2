#pragma once

#include "tests/support/files.h"
#include "tests/support/jobs.h"
#include "tests/support/ranks.h"

namespace lockstep::test {

inline constexpr const char* kGpt2 = "model.from=gpt2-124m model.heads=4 ";
inline constexpr const char* kQwen3 =
    "model.from=qwen3-0.6b model.heads=4 model.kv_heads=2 model.head_dim=8 ";

// Tests that train small models. `words` are those of SmallJob.
class Training : public OnDevice {
 protected:
  std::unique_ptr<Trainer> Start(const std::string& words, const World& world) {
    return Must(Trainer::Create(Must(SmallJob(words, world.size(), GetParam())), *device_, world));
  }

  // On the root, the outcome of the first step, after `edit` has seen each rank's batch.
  Outcome Train(int ranks, const std::string& words,
                const std::function<void(Batch&)>& edit = nullptr) {
    Outcome outcome;
    OnRanks(ranks, [&](const World& world) {
      const auto trainer = Start(words, world);
      Batch batch = RandomBatch(trainer->job(), world.rank());
      if (edit) edit(batch);
      outcome = OneStep(*trainer, batch);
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
};

}  // namespace lockstep::test
