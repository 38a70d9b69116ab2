#include "parallel/pipeline/pipeline.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>
#include <utility>

namespace lockstep {
namespace {

// Something that a stage does: a step at its start, or a transfer of a step's results at its end.
struct TimelineEntry {
  enum Kind { kSend, kReceive, kStep };

  int64_t time;
  Kind kind;
  PipelineStep step;
};

}  // namespace

Pipeline::Pipeline(const StageMap& map, std::span<const int64_t> blocks,
                   std::span<const double> layer_costs, int stage)
    : map_(map), stage_(stage), chunk_of_layer_{0} {
  const double mean = std::accumulate(layer_costs.begin() + 1, layer_costs.end() - 1, 0.0) /
                      static_cast<double>(layer_costs.size() - 2);
  const auto hundredths = [&](size_t first, int64_t layers) {
    const std::span<const double> own = layer_costs.subspan(first, layers);
    return std::lround(100 * std::accumulate(own.begin(), own.end(), 0.0) / mean);
  };
  for (int chunk = 0; chunk < map.chunks(); ++chunk) {
    costs_.push_back(std::max<int64_t>(hundredths(chunk_of_layer_.size(), blocks[chunk]), 1));
    chunk_of_layer_.insert(chunk_of_layer_.end(), blocks[chunk], chunk);
  }
  costs_.back() += hundredths(chunk_of_layer_.size(), 1);
  chunk_of_layer_.push_back(map.chunks() - 1);
}

std::vector<bool> Pipeline::OwnLayers() const {
  std::vector<bool> own;
  own.reserve(chunk_of_layer_.size());
  for (const int chunk : chunk_of_layer_) own.push_back(StageOf(chunk) == stage_);
  return own;
}

std::vector<Chunk> Pipeline::Cut(const Tape& tape, const Schedule& schedule) const {
  const Phase last =
      schedule.defers_weight_gradients ? Phase::kWeightGradient : Phase::kInputGradient;
  std::vector<Chunk> chunks(map_.chunks());
  std::vector<const Origin*> writers(tape.buffers.size());
  std::set<std::pair<int, int>> handed;  // a buffer, and a stage that gets it
  for (const Instruction& instruction : tape.instructions) {
    const int chunk = chunk_of_layer_[instruction.origin.layer];
    for (const auto& [tensor, written] : instruction.operands) {
      const Buffer& buffer = tape.buffers[tensor.buffer];
      const Origin*& writer = writers[tensor.buffer];
      if (writer == nullptr) writer = &instruction.origin;
      const int source = chunk_of_layer_[writer->layer];
      if (buffer.role != Role::kPassing || StageOf(source) == StageOf(chunk)) continue;
      LS_CHECK(!written);
      if (!handed.emplace(tensor.buffer, StageOf(chunk)).second) continue;
      Tensor whole = Tensor::Dense(tensor.dtype, buffer.bytes / SizeOf(tensor.dtype), 1);
      whole.buffer = tensor.buffer;
      chunks[source].handovers[static_cast<int>(writer->phase)].push_back({whole, StageOf(chunk)});
    }
    if (StageOf(chunk) != stage_) continue;
    chunks[chunk].passes[static_cast<int>(std::min(instruction.origin.phase, last))].push_back(
        instruction);
  }
  return chunks;
}

void Pipeline::Append(const std::vector<Chunk>& chunks, Schedule schedule, Unroller& unroller,
                      Routine& routine) const {
  // By Phase, in tenths of the forward pass. Attention has no weight gradient, so the two halves of
  // the backward pass differ; taken as equal, they would tie transfers together that are far apart.
  const std::array<int64_t, 3> tenths = {10, schedule.defers_weight_gradients ? 12 : 20, 8};
  PlaceOnTimeline(
      [&](const PipelineStep& s) { return costs_[s.chunk] * tenths[static_cast<int>(s.phase)]; },
      schedule);

  std::vector<TimelineEntry> entries;
  for (const std::vector<PipelineStep>& steps : schedule.steps) {
    for (const PipelineStep& step : steps) {
      const bool own = StageOf(step.chunk) == stage_;
      if (own) entries.push_back({step.start, TimelineEntry::kStep, step});
      entries.push_back({step.end, own ? TimelineEntry::kSend : TimelineEntry::kReceive, step});
    }
  }
  std::ranges::stable_sort(entries, {},
                           [](const TimelineEntry& e) { return std::pair(e.time, e.kind); });

  // The transfers of one moment progress together.
  int64_t open_at = -1;
  for (const auto& [time, kind, step] : entries) {
    const auto phase = static_cast<int>(step.phase);
    if (kind == TimelineEntry::kStep) {
      unroller.Append(chunks[step.chunk].passes[phase], step.micro_batch, routine);
      continue;
    }
    for (const auto& [result, stage] : chunks[step.chunk].handovers[phase]) {
      if (kind == TimelineEntry::kReceive && stage != stage_) continue;
      if (std::exchange(open_at, time) != time)
        routine.push_back(Instruction::SendRecv(Group::kPipeline));
      const Tensor tensor = unroller.Map(result, step.micro_batch);
      kind == TimelineEntry::kSend ? routine.back().Send(tensor, stage)
                                   : routine.back().Receive(tensor, StageOf(step.chunk));
    }
  }
}

}  // namespace lockstep
