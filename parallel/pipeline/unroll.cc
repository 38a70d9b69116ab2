#include "parallel/pipeline/unroll.h"

namespace lockstep {

Unroller::Unroller(const Tape& tape, const State& state, Program& program)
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

Tensor Unroller::Map(Tensor tensor, int micro_batch) {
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

void Unroller::Append(std::span<const Instruction> instructions, int micro_batch,
                      Routine& routine) {
  for (Instruction instruction : instructions) {
    for (Operand& operand : instruction.operands) operand.tensor = Map(operand.tensor, micro_batch);
    instruction.origin.micro_batch = micro_batch;
    routine.push_back(std::move(instruction));
  }
}

}  // namespace lockstep
