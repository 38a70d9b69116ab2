#include "compiler/passes/offload_state.h"

#include <algorithm>
#include <map>
#include <utility>

#include "kernels/elementwise.h"

namespace lockstep {
namespace {

// An instruction with the moves that it needs. Its device memory is free after the releases.
struct Trip {
  void Release(const Tensor& tensor) {
    releases.push_back(Instruction::Of(kernels::Release{tensor}));
  }

  Routine before;
  Instruction work;
  Routine after;
  Routine releases;
};

// Operands in one buffer, as of a collective in place, share one copy.
Trip ThroughDevice(const Instruction& instruction, Buffers& buffers) {
  std::map<int, Operand> spans;  // by buffer
  for (const auto& [tensor, written] : instruction.operands) {
    if (!buffers.IsOffloaded(tensor)) continue;
    Operand& span = spans.try_emplace(tensor.buffer, Operand{tensor.Flat()}).first->second;
    const int64_t end = std::max(span.tensor.end(), tensor.end());
    span.tensor.offset = std::min(span.tensor.offset, tensor.offset);
    span.tensor.rows = (end - span.tensor.offset) / SizeOf(tensor.dtype);
    span.written |= written;
  }
  Trip trip = {.work = instruction};
  for (const auto& [buffer, span] : spans) {
    const Tensor copy = buffers.New(span.tensor.dtype, span.tensor.rows, 1);
    trip.before.push_back(Instruction::Fetch(span.tensor, copy));
    if (span.written) trip.after.push_back(Instruction::Put(copy, span.tensor));
    trip.Release(copy);
    for (auto& [tensor, written] : trip.work.operands) {
      if (tensor.buffer != buffer) continue;
      tensor.buffer = copy.buffer;
      tensor.offset -= span.tensor.offset;
    }
  }
  return trip;
}

const Tensor& FirstResult(const Instruction& instruction) {
  return std::ranges::find_if(instruction.operands, &Operand::written)->tensor;
}

Trip ToHost(const Instruction& instruction, Buffers& buffers) {
  Trip trip = {.work = instruction};
  trip.work.group = Group::kHost;
  for (auto& [tensor, written] : trip.work.operands) {
    if (buffers.IsOffloaded(tensor)) continue;
    const Tensor here =
        std::exchange(tensor, buffers.NewOffloaded(tensor.dtype, tensor.rows, tensor.cols));
    if (written) {
      trip.after.push_back(Instruction::Fetch(tensor, here));
      trip.Release(here);
    } else {
      trip.before.push_back(Instruction::Put(here, tensor));
    }
  }
  if (trip.releases.empty()) trip.Release(FirstResult(instruction));
  return trip;
}

bool MayPass(const Routine& moves, const Trip& trip) {
  return std::ranges::none_of(moves, [&](const Instruction& move) {
    const auto conflicts = [&](const Instruction& other) { return move.ConflictsWith(other); };
    return conflicts(trip.work) || std::ranges::any_of(trip.after, conflicts);
  });
}

}  // namespace

void StreamState(bool on_host, Program& program, Routine& routine) {
  std::vector<Trip> trips;
  for (const Instruction& instruction : routine) {
    const bool goes = on_host && instruction.kernel && instruction.kernel->traits().runs_on_host &&
                      program.buffers.IsOffloaded(FirstResult(instruction));
    trips.push_back((goes ? ToHost : ThroughDevice)(instruction, program.buffers));
  }
  routine.clear();
  const auto issue = [&](Routine& instructions) {
    routine.insert(routine.end(), instructions.begin(), instructions.end());
    instructions.clear();
  };
  constexpr size_t kInFlight = 2;
  for (size_t i = 0; i < trips.size(); ++i) {
    if (i >= kInFlight) issue(trips[i - kInFlight].releases);
    issue(trips[i].before);
    if (i + 1 < trips.size() && MayPass(trips[i + 1].before, trips[i])) issue(trips[i + 1].before);
    routine.push_back(trips[i].work);
    issue(trips[i].after);
  }
}

}  // namespace lockstep
