#include "parallel/pipeline/schedule.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>

#include "core/text.h"

namespace lockstep::test {
namespace {

// A V schedule on a timeline, where a chunk's passes take F, I and W.
struct TimedV {
  TimedV(PipelineSchedule kind, int stages, int micro_batches, std::array<int64_t, 3> times)
      : schedule(TrainingSchedule(kind, StageMap::V(stages), micro_batches, /*paired=*/true)) {
    const auto [f, i, w] = times;
    const std::array by_kind = {f, i + w, i, w};
    PlaceOnTimeline([&](const Pass& pass) { return by_kind[pass.kind]; }, schedule);
    for (const std::vector<PipelineStep>& steps : schedule.steps) {
      bubble = std::max(bubble, steps.back().end);
      longest_stage = std::max(longest_stage, steps.back().end - steps.front().start);
    }
    work = int64_t{2} * micro_batches * (f + i + w);
    bubble -= work;
  }

  // The most passes of a chunk over a micro-batch whose activations any stage holds.
  int MostHeld() const {
    int most = 0;
    for (const std::vector<PipelineStep>& steps : schedule.steps) {
      int held = 0;
      for (const PipelineStep& step : steps) {
        most = std::max(most, held += step.pass.kind == Pass::kForward ? 1 : 0);
        const Pass::Kind last = step.backward.value_or(step.pass).kind;
        held -= last == Pass::kBackward || last == Pass::kWeightGradient ? 1 : 0;
      }
      EXPECT_EQ(held, 0);
    }
    return most;
  }

  Schedule schedule;
  int64_t work = 0;  // of a stage
  int64_t bubble = 0;
  int64_t longest_stage = 0;
};

// With equal passes no stage idles between its first and its last. They start one F apart.
TEST(VSchedules, ZbvHasNoBubble) {
  for (const int p : {2, 3, 4, 8}) {
    for (const int m : {2 * p - 1, 2 * p, 5 * p + 1}) {
      SCOPED_TRACE(Cat(p, " stages, ", m, " micro-batches"));
      const TimedV zbv(PipelineSchedule::kZbv, p, m, {7, 7, 7});
      EXPECT_EQ(zbv.longest_stage, zbv.work);
      EXPECT_EQ(zbv.bubble, (p - 1) * 7);
      EXPECT_EQ(zbv.MostHeld(), 2 * p);
    }
  }
}

// DeepSeek's (PP/2 - 1)(F&B + B - 3W) and PP + 1, where PP counts the chunks. An input gradient
// that takes longer than the forward pass leaves less than the formula says.
TEST(VSchedules, DualPipeVMeetsItsFormula) {
  for (const int p : {2, 3, 4, 8}) {
    for (const int m : {2 * p, 2 * p + 1, 5 * p}) {
      for (const auto& [f, i, w] :
           {std::array<int64_t, 3>{7, 7, 7}, {10, 10, 6}, {10, 12, 8}, {10, 15, 5}}) {
        SCOPED_TRACE(Cat(p, " stages, ", m, " micro-batches, W = ", w));
        const TimedV dual(PipelineSchedule::kDualPipeV, p, m, {f, i, w});
        const int64_t b = i + w;
        const int64_t formula = (p - 1) * ((f + b) + b - 3 * w);
        EXPECT_LE(dual.bubble, formula);
        EXPECT_EQ(dual.bubble == formula, i == f);
        EXPECT_EQ(dual.MostHeld(), 2 * p + 1);
      }
    }
  }
}

TEST(VSchedules, TakeAnyNumberOfMicroBatches) {
  for (const PipelineSchedule kind : {PipelineSchedule::kZbv, PipelineSchedule::kDualPipeV}) {
    for (int m = 1; m < 8; ++m) EXPECT_LE(TimedV(kind, 4, m, {10, 12, 8}).MostHeld(), 2 * m);
  }
}

}  // namespace
}  // namespace lockstep::test
