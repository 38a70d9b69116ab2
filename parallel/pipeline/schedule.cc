#include "parallel/pipeline/schedule.h"

#include <algorithm>
#include <map>
#include <tuple>
#include <utility>

#include "core/check.h"
#include "core/portable.h"
#include "parallel/pipeline/v_schedules.h"

namespace lockstep {
namespace {

using Steps = std::vector<PipelineStep>;

// GPipe, 1F1B with or without interleaving, and ZB-H1 (Qi et al., 2023), which is 1F1B in which
// stage s puts each weight gradient off by s micro-batches.
struct LoopedSchedule {
  int rounds() const { return std::max(micro_batches / map.stages, 1); }

  // A stage's passes of one kind. Micro-batches go in rounds of at least as many as there are
  // stages, and each round goes through all the stage's chunks before the next starts.
  Steps InRounds(int stage, Pass::Kind of) const {
    std::vector<int> chunks = map.ChunksOf(stage);
    if (of != Pass::kForward) std::ranges::reverse(chunks);
    Steps steps;
    for (int round = 0, first = 0; round < rounds(); ++round) {
      const int size = static_cast<int>(CeilDiv(micro_batches - first, rounds() - round));
      for (const int chunk : chunks) {
        for (int m = first; m < first + size; ++m) steps.push_back({{of, chunk, m}});
      }
      first += size;
    }
    return steps;
  }

  // The forward passes that a stage runs before it starts to alternate. A paired one goes from
  // stage to stage no faster than a backward pass, and its partner cannot be its own.
  int WarmUp(int stage) const {
    const int own_chunks = map.chunks() / map.stages;
    const int later_stages = map.stages - 1 - stage;
    if (kind == PipelineSchedule::kGpipe) return micro_batches;
    if (own_chunks == 1 && !paired) return later_stages;
    return 2 * later_stages + (paired ? 1 : 0) +
           (own_chunks - 1) * static_cast<int>(CeilDiv(micro_batches, rounds()));
  }

  Steps OfTraining(int stage) const {
    const bool defers = kind == PipelineSchedule::kZeroBubble;
    const Steps forward = InRounds(stage, Pass::kForward);
    const Steps backward = InRounds(stage, defers ? Pass::kInputGradient : Pass::kBackward);
    const Steps weights = defers ? InRounds(stage, Pass::kWeightGradient) : Steps();
    Steps steps;
    const auto add = [&](const Steps& from, int64_t i) {
      if (i >= 0 && i < std::ssize(from)) steps.push_back(from[i]);
    };
    const int warm_up = WarmUp(stage);
    for (int64_t i = -warm_up; i < std::ssize(backward) + stage; ++i) {
      add(forward, i + warm_up);
      if (paired && i >= 0 && i + warm_up < std::ssize(forward)) {
        steps.back().backward = backward[i].pass;
      } else {
        add(backward, i);
      }
      add(weights, i - stage);
    }
    return steps;
  }

  const StageMap& map;
  int micro_batches;
  PipelineSchedule kind = PipelineSchedule::k1F1B;
  bool paired = false;
};

// When each pass's result exists, by whether it goes forward, its chunk and its micro-batch.
class Results {
 public:
  explicit Results(int chunks) : chunks_(chunks) {}

  std::optional<int64_t> InputOf(const Pass& pass) const {
    const bool forward = pass.kind == Pass::kForward;
    const int source = pass.chunk + (forward ? -1 : 1);
    if (pass.kind == Pass::kWeightGradient || source < 0 || source == chunks_) return 0;
    const auto end = ends_.find({forward, source, pass.micro_batch});
    return end == ends_.end() ? std::nullopt : std::optional(end->second);
  }
  void Add(const Pass& pass, int64_t end) {
    ends_.try_emplace({pass.kind == Pass::kForward, pass.chunk, pass.micro_batch}, end);
  }

 private:
  int chunks_;
  std::map<std::tuple<bool, int, int>, int64_t> ends_;
};

}  // namespace

Schedule TrainingSchedule(PipelineSchedule kind, const StageMap& map, int micro_batches,
                          bool paired) {
  if (map.stages == 1) kind = PipelineSchedule::k1F1B;
  Schedule schedule = {map};
  for (int stage = 0; stage < map.stages; ++stage) {
    if (IsVShaped(kind)) {
      schedule.steps.push_back((kind == PipelineSchedule::kZbv ? ZbvSteps : DualPipeVSteps)(
          stage, map.stages, micro_batches));
    } else {
      schedule.steps.push_back(LoopedSchedule{map, micro_batches, kind, paired}.OfTraining(stage));
    }
  }
  return schedule;
}

Schedule ForwardSchedule(const StageMap& map, int micro_batches) {
  Schedule schedule = {map};
  for (int stage = 0; stage < map.stages; ++stage)
    schedule.steps.push_back(LoopedSchedule{map, micro_batches}.InRounds(stage, Pass::kForward));
  return schedule;
}

void PlaceOnTimeline(const std::function<int64_t(const Pass&)>& duration, Schedule& schedule) {
  Results results(schedule.map.chunks());
  const auto place = [&](PipelineStep& step, int64_t free) {
    const std::optional<int64_t> first = results.InputOf(step.pass);
    const std::optional<int64_t> second = step.backward ? results.InputOf(*step.backward) : 0;
    if (!first || !second) return false;
    step.start = std::max({free, *first, *second});
    step.end = step.start + duration(step.pass) + (step.backward ? duration(*step.backward) : 0);
    results.Add(step.pass, step.end);
    if (step.backward) results.Add(*step.backward, step.end);
    return true;
  };

  std::vector<size_t> placed(schedule.steps.size());
  for (bool moved = true; std::exchange(moved, false);) {
    for (size_t stage = 0; stage < placed.size(); ++stage) {
      Steps& steps = schedule.steps[stage];
      size_t& i = placed[stage];
      for (; i < steps.size() && place(steps[i], i == 0 ? 0 : steps[i - 1].end); ++i) moved = true;
    }
  }
  for (size_t stage = 0; stage < placed.size(); ++stage) {
    LS_CHECK(placed[stage] == schedule.steps[stage].size() && "a schedule waits for itself");
  }
}

}  // namespace lockstep
