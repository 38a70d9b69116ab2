#include "parallel/pipeline/v_schedules.h"

#include <algorithm>
#include <array>
#include <deque>
#include <utility>

namespace lockstep {
namespace {

// A stage's chunk on the way down the V, and that on the way up.
enum Leg { kDown, kUp };

// Lists a stage's steps. Each call takes a leg's next micro-batch. The patterns below need enough
// micro-batches to fill the V; with fewer, the passes of those that do not exist are left out.
class VStage {
 public:
  VStage(int stage, int stages, int micro_batches)
      : chunks_{stage, 2 * stages - 1 - stage}, micro_batches_(micro_batches) {}

  void Forward(Leg leg) { Add(Next(Pass::kForward, leg)); }
  void Backward(Leg leg) { Add(Next(Pass::kBackward, leg)); }
  void InputGradient(Leg leg) { Add(deferred_.emplace_back(Next(Pass::kInputGradient, leg))); }
  // The one that was deferred first.
  void WeightGradient() {
    Add({Pass::kWeightGradient, deferred_.front().chunk, deferred_.front().micro_batch});
    deferred_.pop_front();
  }
  // A forward pass on one leg, with a backward pass on the other.
  void Pair(Leg forward) {
    const size_t before = steps_.size();
    Forward(forward);
    Backward(forward == kDown ? kUp : kDown);
    if (steps_.size() < before + 2) return;
    steps_[before].backward = steps_.back().pass;
    steps_.pop_back();
  }

  std::vector<PipelineStep> Finish() && {
    while (!deferred_.empty()) WeightGradient();
    return std::move(steps_);
  }

 private:
  Pass Next(Pass::Kind kind, Leg leg) {
    return {kind, chunks_[leg], (kind == Pass::kForward ? forward_ : backward_)[leg]++};
  }
  void Add(const Pass& pass) {
    if (pass.micro_batch < micro_batches_) steps_.push_back({pass});
  }

  std::array<int, 2> chunks_;  // by Leg, as are the counts of passes
  std::array<int, 2> forward_{};
  std::array<int, 2> backward_{};
  int micro_batches_;
  std::deque<Pass> deferred_;
  std::vector<PipelineStep> steps_;
};

}  // namespace

std::vector<PipelineStep> ZbvSteps(int stage, int stages, int micro_batches) {
  VStage v(stage, stages, micro_batches);
  const int below = stages - stage;  // this stage, and those nearer the V's tip
  const int total = std::max(micro_batches, 2 * stages - 1);
  const auto split_backward = [&](Leg leg) {
    v.InputGradient(leg);
    v.WeightGradient();
  };
  for (int i = 0; i < 2 * below - 1; ++i) v.Forward(kDown);
  for (int i = 0; i < stage; ++i) {
    v.Forward(kUp);
    v.Forward(kDown);
  }
  for (int i = 0; i < total - stage; ++i) {
    if (i >= below) {
      v.Forward(kDown);
      split_backward(kDown);
    }
    v.Forward(kUp);
    split_backward(kUp);
  }
  for (int i = 0; i < stage; ++i) {
    v.InputGradient(kDown);
    v.InputGradient(kUp);
  }
  for (int i = 0; i < below; ++i) split_backward(kDown);
  return std::move(v).Finish();
}

std::vector<PipelineStep> DualPipeVSteps(int stage, int stages, int micro_batches) {
  VStage v(stage, stages, micro_batches);
  const int below = stages - 1 - stage;  // the stages nearer the V's tip
  // Warm-up: until the first micro-batch has come back up, and then until its gradient has.
  for (int i = 0; i < 2 * below; ++i) v.Forward(kDown);
  for (int i = 0; i <= stage; ++i) {
    v.Forward(kDown);
    v.Forward(kUp);
  }
  for (int i = 0; i < below; ++i) {
    v.InputGradient(kUp);
    v.WeightGradient();
    v.Forward(kUp);
  }
  // The steady state. At the tip, the first forward pass cannot wait for its partner's input.
  for (int i = 0; i <= std::max(micro_batches - 2 * stages, 0) + stage; ++i) {
    if (i == 0 && below == 0) {
      v.Forward(kDown);
      v.Backward(kUp);
    } else {
      v.Pair(kDown);
    }
    v.Pair(kUp);
  }
  // Cool-down, in which deferred weight gradients fill the gaps.
  for (int i = 0; i < below; ++i) {
    v.Backward(kUp);
    v.Pair(kUp);
  }
  for (int i = 0; i < 2 * (stage + 1); ++i) {
    const Leg leg = i % 2 == 0 ? kUp : kDown;
    i <= stage ? v.Backward(leg) : v.InputGradient(leg);
  }
  for (int i = 0; i < below; ++i) {
    v.WeightGradient();
    v.InputGradient(kDown);
  }
  return std::move(v).Finish();
}

}  // namespace lockstep
