#include "parallel/pipeline/pipeline.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace lockstep {
namespace {

// The chunk to which a pass hands its results, which may not exist.
int Receiver(const Pass& pass) {
  if (pass.phase == Phase::kWeightGradient) return -1;
  return pass.chunk + (pass.phase == Phase::kForward ? 1 : -1);
}

// Something that a stage does: a pass at its start, or a transfer of a pass's results at its end.
struct Entry {
  enum Kind { kSend, kReceive, kPass };

  int64_t time;
  Kind kind;
  Pass pass;
};

}  // namespace

Pipeline::Pipeline(const Job& job, int stage) : stage_(stage) {
  const ParallelSettings& p = job.settings.parallel;
  const bool staged = job.mesh.pipeline > 1;
  const std::vector<int64_t> blocks = staged ? p.layers : std::vector{job.model.layers};
  shape_ = {.schedule = staged ? p.schedule : PipelineSchedule::k1F1B,
            .stages = job.mesh.pipeline,
            .chunks = static_cast<int>(blocks.size()),
            .micro_batches = static_cast<int>(job.micro_batches())};
  chunk_of_layer_ = {0};
  for (int chunk = 0; chunk < shape_.chunks; ++chunk) {
    chunk_of_layer_.insert(chunk_of_layer_.end(), blocks[chunk], chunk);
    costs_.push_back(std::max<int64_t>(100 * blocks[chunk], 1));
  }
  chunk_of_layer_.push_back(shape_.chunks - 1);
  costs_.back() += std::lround(100 * job.head_flops / job.block_flops);
}

std::vector<bool> Pipeline::OwnLayers() const {
  std::vector<bool> own;
  own.reserve(chunk_of_layer_.size());
  for (const int chunk : chunk_of_layer_) own.push_back(StageOf(chunk) == stage_);
  return own;
}

std::vector<Chunk> Pipeline::Cut(const Tape& tape) const {
  std::vector<Chunk> chunks(shape_.chunks);
  std::vector<int> writers(tape.buffers.size(), -1);  // by buffer: a chunk
  std::vector<bool> handed(tape.buffers.size());
  for (const Instruction& instruction : tape.instructions) {
    const int chunk = chunk_of_layer_[instruction.origin.layer];
    for (const auto& [tensor, written] : instruction.operands) {
      const Buffer& buffer = tape.buffers[tensor.buffer];
      int& writer = writers[tensor.buffer];
      if (writer < 0) writer = chunk;
      if (buffer.role != Role::kPassing || writer == chunk || handed[tensor.buffer]) continue;
      LS_CHECK(std::abs(writer - chunk) == 1 && !written);
      handed[tensor.buffer] = true;
      Tensor whole = Tensor::Dense(tensor.dtype, buffer.bytes / SizeOf(tensor.dtype), 1);
      whole.buffer = tensor.buffer;
      chunks[writer].results[writer < chunk ? 0 : 1].push_back(whole);
    }
    const bool deferred = shape_.schedule == PipelineSchedule::kZeroBubble;
    const Phase last = deferred ? Phase::kWeightGradient : Phase::kInputGradient;
    if (StageOf(chunk) != stage_) continue;
    chunks[chunk].passes[static_cast<int>(std::min(instruction.origin.phase, last))].push_back(
        instruction);
  }
  return chunks;
}

Schedule Pipeline::Timeline(bool training) const {
  PipelineShape shape = shape_;
  shape.training = training;
  Schedule schedule = MakeSchedule(shape);
  // By Phase, in tenths of the forward pass. Attention has no weight gradient, so the two halves of
  // the backward pass differ; taken as equal, they would tie transfers together that are far apart.
  const bool deferred = shape.schedule == PipelineSchedule::kZeroBubble;
  const std::array<int64_t, 3> tenths = {10, deferred ? 12 : 20, 8};
  const auto duration = [&](const Pass& pass) {
    return costs_[pass.chunk] * tenths[static_cast<int>(pass.phase)];
  };
  PlaceOnTimeline(duration, schedule);
  return schedule;
}

void Pipeline::Append(const std::vector<Chunk>& chunks, bool training, Unroller& unroller,
                      Routine& routine) const {
  std::vector<Entry> entries;
  for (const std::vector<Pass>& passes : Timeline(training)) {
    for (const Pass& pass : passes) {
      const bool own = StageOf(pass.chunk) == stage_;
      if (own) entries.push_back({pass.start, Entry::kPass, pass});
      if (Receiver(pass) < 0 || Receiver(pass) == shape_.chunks) continue;
      if (own) entries.push_back({pass.end, Entry::kSend, pass});
      if (StageOf(Receiver(pass)) == stage_) entries.push_back({pass.end, Entry::kReceive, pass});
    }
  }
  std::ranges::stable_sort(entries, {}, [](const Entry& e) { return std::pair(e.time, e.kind); });

  // The transfers of one moment progress together.
  int64_t open_at = -1;
  for (const auto& [time, kind, pass] : entries) {
    const auto phase = static_cast<int>(pass.phase);
    if (kind == Entry::kPass) {
      unroller.Append(chunks[pass.chunk].passes[phase], pass.micro_batch, routine);
      continue;
    }
    if (std::exchange(open_at, time) != time)
      routine.push_back(Instruction::SendRecv(Group::kPipeline));
    for (const Tensor& result : chunks[pass.chunk].results[phase]) {
      const Tensor tensor = unroller.Map(result, pass.micro_batch);
      if (kind == Entry::kSend) routine.back().Send(tensor, StageOf(Receiver(pass)));
      if (kind == Entry::kReceive) routine.back().Receive(tensor, StageOf(pass.chunk));
    }
  }
}

}  // namespace lockstep
