#include "parallel/pipeline/schedule.h"

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

namespace lockstep {
namespace {

// A stage's passes of one phase. Micro-batches go in rounds of at least as many as there are
// stages, and each round goes through all the stage's chunks before the next starts.
std::vector<Pass> InRounds(const PipelineShape& shape, int stage, Phase phase) {
  const int rounds = std::max(shape.micro_batches / shape.stages, 1);
  const int own_chunks = shape.chunks / shape.stages;
  std::vector<Pass> passes;
  for (int round = 0, first = 0; round < rounds; ++round) {
    const int size = static_cast<int>(CeilDiv(shape.micro_batches - first, rounds - round));
    for (int i = 0; i < own_chunks; ++i) {
      const int chunk = stage + shape.stages * (phase == Phase::kForward ? i : own_chunks - 1 - i);
      for (int m = first; m < first + size; ++m) passes.push_back({phase, chunk, m});
    }
    first += size;
  }
  return passes;
}

// The forward passes that a stage runs before it starts to alternate.
int WarmUp(const PipelineShape& shape, int stage) {
  const int own_chunks = shape.chunks / shape.stages;
  const int later_stages = shape.stages - 1 - stage;
  if (shape.schedule == PipelineSchedule::kGpipe) return shape.micro_batches;
  if (own_chunks == 1) return later_stages;
  const int64_t round =
      CeilDiv(shape.micro_batches, std::max(shape.micro_batches / shape.stages, 1));
  return 2 * later_stages + (own_chunks - 1) * static_cast<int>(round);
}

// ZB-H1 (Qi et al., 2023) is 1F1B in which stage s puts each weight gradient off by s
// micro-batches.
std::vector<Pass> PassesOf(const PipelineShape& shape, int stage) {
  std::vector<Pass> forward = InRounds(shape, stage, Phase::kForward);
  if (!shape.training) return forward;
  const std::vector<Pass> backward = InRounds(shape, stage, Phase::kInputGradient);
  const std::vector<Pass> weights = shape.schedule == PipelineSchedule::kZeroBubble
                                        ? InRounds(shape, stage, Phase::kWeightGradient)
                                        : std::vector<Pass>();
  std::vector<Pass> passes;
  const auto add = [&](const std::vector<Pass>& from, int64_t i) {
    if (i >= 0 && i < std::ssize(from)) passes.push_back(from[i]);
  };
  const int warm_up = WarmUp(shape, stage);
  for (int64_t i = -warm_up; i < std::ssize(backward) + stage; ++i) {
    add(forward, i + warm_up);
    add(backward, i);
    add(weights, i - stage);
  }
  return passes;
}

}  // namespace

std::vector<int64_t> BalanceBlocks(int64_t blocks, double head, int stages, int chunks_of_a_stage) {
  const int chunks = stages * chunks_of_a_stage;
  std::vector<int64_t> counts(chunks);
  std::vector<double> stage_costs(stages);
  stage_costs.back() = head;
  const auto give = [&](int chunk) {
    ++counts[chunk];
    ++stage_costs[chunk % stages];
    --blocks;
  };
  const auto load = [&](int chunk) {
    return std::pair(stage_costs[chunk % stages],
                     static_cast<double>(counts[chunk]) + (chunk == chunks - 1 ? head : 0));
  };
  for (int chunk = 1; chunk < chunks - 1; ++chunk) give(chunk);
  while (blocks > 0) {
    // Ties go to later stages, which hold fewer micro-batches.
    int lightest = 0;
    for (int chunk = 1; chunk < chunks; ++chunk)
      lightest = load(chunk) <= load(lightest) ? chunk : lightest;
    give(lightest);
  }
  return counts;
}

Schedule MakeSchedule(const PipelineShape& shape) {
  Schedule schedule(shape.stages);
  for (int stage = 0; stage < shape.stages; ++stage) schedule[stage] = PassesOf(shape, stage);
  return schedule;
}

void PlaceOnTimeline(const std::function<int64_t(const Pass&)>& duration, Schedule& schedule) {
  int last_chunk = 0;
  for (const Pass& pass : schedule.back()) last_chunk = std::max(last_chunk, pass.chunk);
  std::map<std::tuple<Phase, int, int>, int64_t> ends;
  const auto input_time = [&](const Pass& pass) -> std::optional<int64_t> {
    const int source = pass.chunk + (pass.phase == Phase::kForward ? -1 : 1);
    if (pass.phase == Phase::kWeightGradient || source < 0 || source > last_chunk) return 0;
    const auto end = ends.find({pass.phase, source, pass.micro_batch});
    return end == ends.end() ? std::nullopt : std::optional(end->second);
  };

  std::vector<size_t> placed(schedule.size());
  for (bool moved = true; std::exchange(moved, false);) {
    for (size_t stage = 0; stage < schedule.size(); ++stage) {
      std::vector<Pass>& passes = schedule[stage];
      for (size_t& i = placed[stage]; i < passes.size() && input_time(passes[i]); ++i) {
        Pass& pass = passes[i];
        pass.start = std::max(*input_time(pass), i == 0 ? 0 : passes[i - 1].end);
        pass.end = ends[{pass.phase, pass.chunk, pass.micro_batch}] = pass.start + duration(pass);
        moved = true;
      }
    }
  }
  for (size_t stage = 0; stage < schedule.size(); ++stage) {
    LS_CHECK(placed[stage] == schedule[stage].size() && "a schedule waits for itself");
  }
}

}  // namespace lockstep
