#include "graph/zeroes.h"

#include <algorithm>
#include <map>
#include <utility>

#include "kernels/elementwise.h"
#include "kernels/grouped_matmul.h"

namespace lockstep {
namespace {

// What became of one Zero.
struct Zeroed {
  bool IsUntouched(const Tensor& t) const {
    const bool inside = t.dense() && t.offset >= whole.offset && t.end() <= whole.end();
    return inside &&
           std::ranges::none_of(touched, [&](const Tensor& other) { return t.Overlaps(other); });
  }

  void AppendWhatIsLeft(Routine& routine) const {
    const int64_t element = SizeOf(whole.dtype);
    int64_t from = whole.offset;
    const auto zero_up_to = [&](int64_t end) {
      if (end == from) return;
      routine.push_back(Instruction::Of(kernels::Zero{
          whole.Flat().Rows((from - whole.offset) / element, (end - from) / element)}));
    };
    for (const auto& [begin, end] : overwritten) {
      zero_up_to(begin);
      from = end;
    }
    zero_up_to(whole.end());
  }

  Tensor whole;
  std::vector<Tensor> touched;
  std::map<int64_t, int64_t> overwritten;  // runs of bytes
};

template <class K>
bool StopAdding(Instruction& instruction) {
  const auto kernel = instruction.As<K>();
  if (!kernel || !std::exchange(kernel->accumulate, false)) return false;
  instruction.kernel = Instruction::Of(*kernel).kernel;
  return true;
}

}  // namespace

void SkipZeroes(Routine& routine) {
  std::map<size_t, Zeroed> zeroes;  // by position
  std::map<int, Zeroed*> latest;    // by buffer
  for (size_t at = 0; at < routine.size(); ++at) {
    Instruction& instruction = routine[at];
    if (const auto zero = instruction.As<kernels::Zero>()) {
      latest[zero->y.buffer] = &(zeroes[at] = {zero->y});
      continue;
    }
    for (const auto& [tensor, written] : instruction.operands) {
      const auto found = latest.find(tensor.buffer);
      if (found == latest.end()) continue;
      Zeroed& zeroed = *found->second;
      if (written && zeroed.IsUntouched(tensor) &&
          (StopAdding<kernels::Matmul>(instruction) ||
           StopAdding<kernels::GroupedMatmul>(instruction) ||
           StopAdding<kernels::Copy>(instruction))) {
        zeroed.overwritten[tensor.offset] = tensor.end();
      }
      if (std::ranges::count(zeroed.touched, tensor) == 0) zeroed.touched.push_back(tensor);
    }
  }

  Routine edited;
  for (size_t at = 0; at < routine.size(); ++at) {
    const auto found = zeroes.find(at);
    if (found != zeroes.end() && !found->second.overwritten.empty()) {
      found->second.AppendWhatIsLeft(edited);
    } else {
      edited.push_back(std::move(routine[at]));
    }
  }
  routine = std::move(edited);
}

}  // namespace lockstep
