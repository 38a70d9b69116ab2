#include "compiler/passes/qk_clip.h"

#include <utility>

#include "kernels/elementwise.h"
#include "kernels/qk_clip.h"

namespace lockstep {

QkClip::QkClip(const Graph& graph, float threshold, Program& program)
    : graph_(graph), threshold_(threshold) {
  if (threshold == 0 || graph.logit_sources.empty()) return;
  int64_t heads = 0;
  for (const LogitSource& source : graph.logit_sources) {
    if (columns_.try_emplace(source.attention, heads, source.heads).second) heads += source.heads;
  }
  largest_ =
      program.buffers.New(DType::kF32, program.groups[Group::kStage].size, heads, Role::kGradients);
  own_ = program.groups.OwnPart(Group::kStage, largest_);
}

void QkClip::Observe(Routine& routine) const {
  if (!largest_) return;
  Routine edited = {Instruction::Of(kernels::Zero{own_})};
  for (Instruction& instruction : routine) {
    const Origin origin = instruction.origin;
    const auto attention = instruction.As<kernels::AttentionForward>();
    edited.push_back(std::move(instruction));
    if (!attention || origin.phase != Phase::kForward) continue;
    const auto found = columns_.find(graph_.nodes[origin.node].name);
    if (found == columns_.end()) continue;
    const Tensor heads = own_.Cols(found->second.first, found->second.second);
    edited.push_back(Instruction::Of(kernels::LargestLogits::Of(*attention, heads, threshold_)));
    edited.back().origin = origin;
  }
  routine = std::move(edited);
}

void QkClip::Share(Routine& routine) const {
  if (own_ != largest_) routine.push_back(Instruction::AllGather(Group::kStage, own_, largest_));
}

Routine QkClip::Clip(const State& state) const {
  Routine routine;
  if (!largest_) return routine;
  for (const LogitSource& source : graph_.logit_sources) {
    const auto [first, heads] = columns_.at(source.attention);
    for (const ShardRect& rect : state.rects) {
      const int64_t row = rect.first_row - source.first_row;
      if (rect.tensor != source.tensor || !rect.state.gradients || row + rect.rows <= 0 ||
          row >= heads * source.stride)
        continue;
      const Tensor weights = rect.state.narrow_weights() ? rect.Of(&Trainable::weights) : Tensor{};
      routine.push_back(Instruction::Of(
          kernels::ClipHeads{largest_.Cols(first, heads), rect.Of(&Trainable::masters), weights,
                             row, source.rows, source.stride, threshold_, source.power}));
    }
  }
  return routine;
}

}  // namespace lockstep
