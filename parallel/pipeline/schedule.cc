#include "parallel/pipeline/schedule.h"

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

namespace lockstep {
namespace {

using Steps = std::vector<PipelineStep>;

// GPipe, 1F1B with or without interleaving, and ZB-H1 (Qi et al., 2023), which is 1F1B in which
// stage s puts each weight gradient off by s micro-batches.
struct LoopedSchedule {
  int rounds() const { return std::max(micro_batches / map.stages, 1); }

  // A stage's steps of one phase. Micro-batches go in rounds of at least as many as there are
  // stages, and each round goes through all the stage's chunks before the next starts.
  Steps InRounds(int stage, Phase phase) const {
    std::vector<int> chunks = map.ChunksOf(stage);
    if (phase != Phase::kForward) std::ranges::reverse(chunks);
    Steps steps;
    for (int round = 0, first = 0; round < rounds(); ++round) {
      const int size = static_cast<int>(CeilDiv(micro_batches - first, rounds() - round));
      for (const int chunk : chunks) {
        for (int m = first; m < first + size; ++m) steps.push_back({phase, chunk, m});
      }
      first += size;
    }
    return steps;
  }

  // The forward steps that a stage runs before it starts to alternate.
  int WarmUp(int stage) const {
    const int own_chunks = map.chunks() / map.stages;
    const int later_stages = map.stages - 1 - stage;
    if (kind == PipelineSchedule::kGpipe) return micro_batches;
    if (own_chunks == 1) return later_stages;
    return 2 * later_stages + (own_chunks - 1) * static_cast<int>(CeilDiv(micro_batches, rounds()));
  }

  Steps OfTraining(int stage) const {
    const Steps forward = InRounds(stage, Phase::kForward);
    const Steps backward = InRounds(stage, Phase::kInputGradient);
    const Steps weights =
        kind == PipelineSchedule::kZeroBubble ? InRounds(stage, Phase::kWeightGradient) : Steps();
    Steps steps;
    const auto add = [&](const Steps& from, int64_t i) {
      if (i >= 0 && i < std::ssize(from)) steps.push_back(from[i]);
    };
    const int warm_up = WarmUp(stage);
    for (int64_t i = -warm_up; i < std::ssize(backward) + stage; ++i) {
      add(forward, i + warm_up);
      add(backward, i);
      add(weights, i - stage);
    }
    return steps;
  }

  PipelineSchedule kind;
  const StageMap& map;
  int micro_batches;
};

}  // namespace

Schedule MakeSchedule(PipelineSchedule kind, const StageMap& map, int micro_batches,
                      bool training) {
  if (map.stages == 1) kind = PipelineSchedule::k1F1B;
  const LoopedSchedule looped = {kind, map, micro_batches};
  Schedule schedule = {map, {}, kind == PipelineSchedule::kZeroBubble};
  for (int stage = 0; stage < map.stages; ++stage)
    schedule.steps.push_back(training ? looped.OfTraining(stage)
                                      : looped.InRounds(stage, Phase::kForward));
  return schedule;
}

void PlaceOnTimeline(const std::function<int64_t(const PipelineStep&)>& duration,
                     Schedule& schedule) {
  std::map<std::tuple<Phase, int, int>, int64_t> ends;
  const auto input_time = [&](const PipelineStep& step) -> std::optional<int64_t> {
    const int source = step.chunk + (step.phase == Phase::kForward ? -1 : 1);
    if (step.phase == Phase::kWeightGradient || source < 0 || source == schedule.map.chunks())
      return 0;
    const auto end = ends.find({step.phase, source, step.micro_batch});
    return end == ends.end() ? std::nullopt : std::optional(end->second);
  };

  std::vector<size_t> placed(schedule.steps.size());
  for (bool moved = true; std::exchange(moved, false);) {
    for (size_t stage = 0; stage < placed.size(); ++stage) {
      Steps& steps = schedule.steps[stage];
      for (size_t& i = placed[stage]; i < steps.size() && input_time(steps[i]); ++i) {
        PipelineStep& step = steps[i];
        step.start = std::max(*input_time(step), i == 0 ? 0 : steps[i - 1].end);
        step.end = ends[{step.phase, step.chunk, step.micro_batch}] = step.start + duration(step);
        moved = true;
      }
    }
  }
  for (size_t stage = 0; stage < placed.size(); ++stage) {
    LS_CHECK(placed[stage] == schedule.steps[stage].size() && "a schedule waits for itself");
  }
}

}  // namespace lockstep
