#include "compiler/passes/fp8_gathers.h"

#include <map>
#include <optional>
#include <vector>

#include "graph/use_def.h"
#include "kernels/fp8.h"

namespace lockstep {
namespace {

// All the uses of a gathered value, by their positions in the Tape.
struct GatherThenCast {
  std::vector<int> pieces;
  std::optional<int> amax;  // absent if the forward pass has found it
  int cast = 0;
};

std::optional<GatherThenCast> MatchGather(std::span<const UseDef::Use> uses, const Graph& graph,
                                          const Routine& tape) {
  GatherThenCast match;
  auto use = uses.begin();
  for (; use != uses.end() && use->operand->written; ++use) {
    const Instruction& i = tape[use->at];
    if (i.kernel || i.collective != Collective::kAllGather || i.group != Group::kTensor) return {};
    match.pieces.push_back(use->at);
  }
  if (use != uses.end() && tape[use->at].As<kernels::ComputeAmax>()) match.amax = (use++)->at;
  if (match.pieces.empty() || uses.end() - use != 1) return {};
  const auto cast = tape[match.cast = use->at].As<kernels::Cast>();
  const Tensor& piece = uses[0].tensor();
  if (!cast || cast->x != Tensor{piece.dtype, piece.buffer, piece.rows * std::ssize(match.pieces),
                                 piece.cols, piece.cols})
    return {};
  // Only the first tensor rank reads a gradient for the bias, but all must gather alike.
  const bool has_bias = graph.nodes[tape[match.cast].origin.node].parameters.size() > 1;
  return has_bias && cast->type() == DType::kE5M2 ? std::nullopt : std::optional(match);
}

// The instructions that take the gathers' place. `narrow` gets the result.
Routine CastThenGather(const GatherThenCast& match, const Tensor& narrow, const Membership& ranks,
                       Tape& tape) {
  const int64_t pieces = std::ssize(match.pieces);
  const Tensor amax = tape.instructions[match.cast].As<kernels::Cast>()->amax;
  Tensor own = tape.instructions[match.pieces[0]].operands[0].tensor;
  own.rows *= pieces;
  Routine routine;
  if (match.amax) {
    const Tensor amaxes = tape.buffers.New(DType::kF32, ranks.size, 1);
    const Tensor own_amax = amaxes.Rows(ranks.index, 1);
    routine = {Instruction::Of(kernels::ComputeAmax{own, own_amax}),
               Instruction::AllGather(Group::kTensor, own_amax, amaxes),
               Instruction::Of(kernels::ComputeAmax{amaxes, amax})};
  }
  const Tensor own_narrow = tape.buffers.New(narrow.dtype, own.rows, own.cols);
  routine.push_back(Instruction::Of(kernels::Cast{own, amax, own_narrow}));
  for (int64_t i = 0; i < pieces; ++i)
    routine.push_back(
        Instruction::AllGather(Group::kTensor, own_narrow.Part(i, pieces), narrow.Part(i, pieces)));
  return routine;
}

}  // namespace

void GatherInFp8(const Graph& graph, const Membership& tensor_ranks, Tape& tape) {
  if (tensor_ranks.size == 1) return;
  const UseDef use_def(tape.instructions);
  std::map<int, Routine> replacements;  // by position
  for (int buffer = 0, buffers = static_cast<int>(tape.buffers.size()); buffer < buffers;
       ++buffer) {
    const auto match = MatchGather(use_def.Uses(buffer), graph, tape.instructions);
    if (!match) continue;
    const kernels::Cast cast = *tape.instructions[match->cast].As<kernels::Cast>();
    const Tensor narrow =
        cast.y ? Tensor(cast.y) : tape.buffers.New(cast.type(), cast.x.rows, cast.x.cols);
    for (const UseDef::Use& use : use_def.Uses(buffer)) replacements[use.at] = {};
    replacements[match->pieces[0]] = CastThenGather(*match, narrow, tensor_ranks, tape);
    if (cast.transposed)
      replacements[match->cast] = {
          Instruction::Of(kernels::Cast{.x = narrow, .transposed = cast.transposed})};
  }

  Routine edited;
  for (int at = 0; Instruction & original : tape.instructions) {
    const auto found = replacements.find(at++);
    if (found == replacements.end()) {
      edited.push_back(std::move(original));
      continue;
    }
    for (Instruction& i : found->second) edited.emplace_back(std::move(i)).origin = original.origin;
  }
  tape.instructions = std::move(edited);
}

}  // namespace lockstep
