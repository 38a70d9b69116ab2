#include "compiler/passes/offload_state.h"

#include <algorithm>
#include <map>
#include <utility>

#include "kernels/elementwise.h"

namespace lockstep {
namespace {

// An instruction with the moves that it needs. Its device memory is free after the releases.
struct Trip {
  Routine before;
  Instruction work;
  Routine after;
  Routine releases;
};

// Operands in one buffer, as of a collective in place, share one copy.
Trip ThroughDevice(const Instruction& instruction, Buffers& buffers) {
  if (IsLocal(instruction.group)) return {.work = instruction};  // a move already
  std::map<int, Operand> spans;                                  // by buffer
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
    trip.releases.push_back(Instruction::Of(kernels::Release{copy}));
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

// Takes kernels to their state on the host. Operands pass through a ring of lasting buffers there,
// so the compute stream waits for none of the trips.
class HostTrips {
 public:
  explicit HostTrips(Buffers& buffers) : buffers_(buffers) {}

  Trip Next(const Instruction& instruction) {
    Trip trip = {.work = instruction};
    trip.work.group = Group::kHost;
    for (size_t index = 0; auto& [tensor, written] : trip.work.operands) {
      ++index;
      if (buffers_.IsOffloaded(tensor)) continue;
      const Tensor here = tensor;
      if (written) {
        trip.after.push_back(Instruction::Fetch(tensor = Slot(index, here), here));
      } else if (here.size() > 1) {
        trip.before.push_back(Instruction::Put(here, tensor = Slot(index, here)));
      } else {
        tensor = Scalar(here, trip);
      }
    }
    ++trips_;
    return trip;
  }

 private:
  static constexpr int kSlots = 3;  // one on its way out, one at work, and one on its way back

  Tensor Slot(size_t operand, const Tensor& like) {
    Tensor& slot = slots_[{operand, trips_ % kSlots}];
    if (!slot) slot = buffers_.NewOffloaded(like.dtype, 1, 1, Role::kOptimizer);
    int64_t& bytes = buffers_[slot.buffer].bytes;
    bytes = std::max(bytes, like.bytes());
    Tensor view = Tensor::Dense(like.dtype, like.rows, like.cols);
    view.buffer = slot.buffer;
    return view;
  }

  // The rate, the step and the norm go out once, which frees them for the next step.
  Tensor Scalar(const Tensor& here, Trip& trip) {
    Tensor& copy = scalars_[{here.buffer, here.offset}];
    if (!copy) {
      copy = buffers_.NewOffloaded(here.dtype, 1, 1, Role::kOptimizer);
      trip.before.push_back(Instruction::Put(here, copy));
    }
    return copy;
  }

  Buffers& buffers_;
  int trips_ = 0;
  std::map<std::pair<size_t, int>, Tensor> slots_;
  std::map<std::pair<int, int64_t>, Tensor> scalars_;
};

bool MayPass(const Routine& moves, const Trip& trip) {
  return std::ranges::none_of(moves, [&](const Instruction& move) {
    const auto conflicts = [&](const Instruction& other) { return move.ConflictsWith(other); };
    return conflicts(trip.work) || std::ranges::any_of(trip.after, conflicts);
  });
}

}  // namespace

void StreamState(bool on_host, Program& program, Routine& routine) {
  std::vector<Trip> trips;
  HostTrips to_host(program.buffers);
  for (const Instruction& instruction : routine) {
    const bool goes = on_host && instruction.kernel && instruction.kernel->traits().runs_on_host &&
                      program.buffers.IsOffloaded(FirstResult(instruction));
    trips.push_back(goes ? to_host.Next(instruction) : ThroughDevice(instruction, program.buffers));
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
