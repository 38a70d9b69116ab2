#include "parallel/pipeline/pipeline.h"

#include <algorithm>
#include <cmath>
#include <map>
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

// Copies a Tape's instructions into a Program. Each micro-batch gets passing buffers of its own,
// and all share the state.
class Unroller {
 public:
  Unroller(const Tape& tape, const State& state, Program& program)
      : tape_(tape), program_(program), lasting_(tape.buffers.size()) {
    for (size_t p = 0; p < state.weights.size(); ++p) {
      lasting_[tape.weights[p].buffer] = state.weights[p];
      if (tape.gradients[p]) lasting_[tape.gradients[p].buffer] = state.gradients[p];
      if (tape.amaxes[p]) lasting_[tape.amaxes[p].buffer] = state.amaxes[p];
    }
    lasting_[tape.io.tokens.buffer] = program.io.tokens;
    lasting_[tape.io.scalars.buffer] = program.io.scalars;
    lasting_[tape.io.totals.buffer] = program.io.totals;
    if (tape.io.logits) lasting_[tape.io.logits.buffer] = program.io.logits;
  }

  // The Program's view for one of the Tape's.
  Tensor Map(Tensor tensor, int micro_batch) {
    const Buffer& buffer = tape_.buffers[tensor.buffer];
    if (!Lasts(buffer.role)) {
      const auto [entry, is_new] = passing_.try_emplace({micro_batch, tensor.buffer});
      if (is_new) entry->second = program_.buffers.Add(buffer);
      tensor.buffer = entry->second;
      return tensor;
    }
    const Tensor& home = lasting_[tensor.buffer];
    if (tensor.buffer == tape_.io.tokens.buffer) tensor.offset += micro_batch * buffer.bytes;
    tensor.offset += home.offset;
    tensor.buffer = home.buffer;
    return tensor;
  }

  void Append(std::span<const Instruction> instructions, int micro_batch, Routine& routine) {
    for (Instruction instruction : instructions) {
      for (Operand& operand : instruction.operands)
        operand.tensor = Map(operand.tensor, micro_batch);
      instruction.origin.micro_batch = micro_batch;
      routine.push_back(std::move(instruction));
    }
  }

 private:
  const Tape& tape_;
  Program& program_;
  std::vector<Tensor> lasting_;                 // by the Tape's buffer
  std::map<std::pair<int, int>, int> passing_;  // by micro-batch and the Tape's buffer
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

void Pipeline::Append(const std::vector<Chunk>& chunks, Schedule schedule, const Tape& tape,
                      const State& state, Program& program, Routine& routine) const {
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

  Unroller unroller(tape, state, program);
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
