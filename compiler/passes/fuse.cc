#include "compiler/passes/fuse.h"

#include <algorithm>
#include <optional>
#include <span>
#include <utility>

#include "graph/use_def.h"
#include "kernels/adamw.h"
#include "kernels/adapted_matmul.h"
#include "kernels/elementwise.h"
#include "kernels/fp8_blocks.h"
#include "kernels/fused_matmul.h"
#include "kernels/norm.h"
#include "kernels/rope.h"
#include "kernels/sandwich_norm.h"

// A rule only proposes one kernel for two instructions. Whether that keeps the routine's meaning is
// decided for all rules alike, by IsSound.
namespace lockstep {
namespace {

using kernels::ActivationBackward;
using kernels::ActivationForward;
using kernels::Matmul;
using kernels::MatmulActivation;
using kernels::MatmulActivationBackward;
using kernels::NormBackward;
using kernels::NormForward;

constexpr int kReach = 16;  // instructions

struct Fusion {
  Instruction both;
  // A result of the first instruction that the kernel, on some device, hands on without storing it.
  Tensor unstored;
};
using Proposal = std::optional<Fusion>;
using FusionRule = Proposal (*)(const Instruction& first, const Instruction& second);

// A residual add and the norm of its sum.
Proposal AddThenNorm(const Instruction& first, const Instruction& second) {
  const auto add = first.As<kernels::Add>();
  const auto norm = add ? second.As<NormForward>() : nullptr;
  if (!norm || norm->residual || Tensor(norm->x) != add->y) return {};
  norm->x = add->a;
  norm->residual = add->b;
  norm->sum = add->y;
  return Fusion{Instruction::Of(*norm)};
}

// The norm of a branch, and a norm that has taken in that branch's residual add.
Proposal TwoNorms(const Instruction& first, const Instruction& second) {
  const auto after = first.As<NormForward>();
  const auto before = after ? second.As<NormForward>() : nullptr;
  if (!before || after->residual || after->amax || Tensor(before->residual) != after->y) return {};
  for (const NormForward& norm : {*after, *before}) {
    if (norm.bias || norm.weight.size() != norm.x.cols) return {};
  }
  return Fusion{Instruction::Of(kernels::SandwichNorm{*after, *before}), after->y};
}

// A norm's share of a gradient and its addition to the residual's share.
Proposal NormThenAdd(const Instruction& first, const Instruction& second) {
  const auto norm = first.As<NormBackward>();
  const auto add = norm ? second.As<kernels::Add>() : nullptr;
  if (!add || norm->residual || Tensor(add->a) != norm->dx) return {};
  norm->residual = add->b;
  norm->dx = add->y;
  return Fusion{Instruction::Of(*norm), add->a};
}

// The queries' and the keys', where both turn in place and lie side by side.
Proposal TwoRopes(const Instruction& first, const Instruction& second) {
  auto left = first.As<kernels::Rope>();
  auto right = second.As<kernels::Rope>();
  if (!left || !right) return {};
  if (left->y.offset > right->y.offset) std::swap(left, right);
  const Tensor both = left->y.JoinedWith(right->y);
  const bool in_place = Tensor(left->x) == left->y && Tensor(right->x) == right->y;
  if (!both || !in_place || !left->TurnsLike(*right)) return {};
  left->x = both;
  left->y = both;
  return Fusion{Instruction::Of(*left)};
}

// The instruction as a GEMM that can take an epilogue, or null. Hopper's kernels never add to their
// result, and take the forms of a linear's forward pass and of its input gradient.
std::unique_ptr<Matmul> WithRoomForEpilogue(const Instruction& instruction, Phase phase) {
  auto gemm = instruction.As<Matmul>();
  if (!gemm || gemm->accumulate || gemm->transpose_a) return nullptr;
  const bool forward = gemm->transpose_b && gemm->a.dtype != DType::kE5M2;
  const bool fits = phase == Phase::kForward ? forward : !forward && !gemm->bias;
  return fits ? std::move(gemm) : nullptr;
}

Proposal MatmulThenActivation(const Instruction& first, const Instruction& second) {
  const auto gemm = WithRoomForEpilogue(first, Phase::kForward);
  const auto next = gemm ? second.As<ActivationForward>() : nullptr;
  if (!next || (next->up ? next->x.JoinedWith(next->up) : Tensor(next->x)) != gemm->c) return {};
  return Fusion{Instruction::Of(MatmulActivation{{*next, *gemm}})};
}

Proposal MatmulThenActivationBackward(const Instruction& first, const Instruction& second) {
  const auto gemm = WithRoomForEpilogue(first, Phase::kInputGradient);
  const auto next = gemm ? second.As<ActivationBackward>() : nullptr;
  if (!next || Tensor(next->dy) != gemm->c) return {};
  return Fusion{Instruction::Of(MatmulActivationBackward{{*next, *gemm}}), next->dy};
}

// An adapted GEMM takes the epilogues that its base's would by that rule.
template <FusionRule kOfBase, class Activation>
Proposal AdaptedThen(const Instruction& first, const Instruction& second) {
  const auto gemm = first.As<kernels::AdaptedMatmul>();
  Proposal fusion = gemm ? kOfBase(Instruction::Of(gemm->base), second) : std::nullopt;
  if (fusion)
    fusion->both =
        Instruction::Of(kernels::AdaptedMatmulThen<Activation>{{*second.As<Activation>(), *gemm}});
  return fusion;
}

// In training the gradient takes the logits' place, and is stored.
Proposal MatmulThenCrossEntropy(const Instruction& first, const Instruction& second) {
  const auto gemm = WithRoomForEpilogue(first, Phase::kForward);
  const auto next = gemm && !gemm->bias ? second.As<kernels::CrossEntropy>() : nullptr;
  if (!next || next->statistics || Tensor(next->logits) != gemm->c) return {};
  return Fusion{Instruction::Of(kernels::MatmulCrossEntropy{{*next, *gemm}}),
                next->scale ? Tensor{} : Tensor(next->logits)};
}

Proposal MatmulThenLatentKeys(const Instruction& first, const Instruction& second) {
  const auto gemm = WithRoomForEpilogue(first, Phase::kForward);
  const auto next = gemm && !IsFp8(gemm->a.dtype) ? second.As<kernels::LatentKeys>() : nullptr;
  if (!next || Tensor(next->kv) != gemm->c) return {};
  return Fusion{Instruction::Of(kernels::MatmulLatentKeys{{*next, *gemm}}), next->kv};
}

template <class K>
Proposal ThenComputeAmax(const Instruction& first, const Instruction& second) {
  const auto find = second.As<kernels::ComputeAmax>();
  const auto producer = find ? first.As<K>() : nullptr;
  if (!producer || producer->amax || producer->result() != find->x) return {};
  producer->amax = find->amax;
  return Fusion{Instruction::Of(*producer)};
}

// A cast that gathers would compute a row once for each of its experts.
template <class K>
Proposal ThenCastBlocks(const Instruction& first, const Instruction& second) {
  const auto cast = second.As<kernels::CastBlocks>();
  const auto producer = cast && !cast->entries ? first.As<K>() : nullptr;
  if (!producer || producer->amax || producer->result() != cast->x) return {};
  return Fusion{Instruction::Of(kernels::ActivatedCast<K>{*producer, *cast}), cast->x};
}

template <class K>
Proposal ThenColumnSum(const Instruction& first, const Instruction& second) {
  const auto sum = second.As<kernels::ColumnSum>();
  const auto producer = sum ? first.As<K>() : nullptr;
  if (!producer || producer->sums || !producer->CanSum() || producer->result() != sum->x) return {};
  producer->sums = sum->sums;
  return Fusion{Instruction::Of(*producer)};
}

constexpr std::array kRules = {AddThenNorm,
                               NormThenAdd,
                               TwoRopes,
                               MatmulThenActivation,
                               MatmulThenActivationBackward,
                               AdaptedThen<MatmulThenActivation, ActivationForward>,
                               AdaptedThen<MatmulThenActivationBackward, ActivationBackward>,
                               MatmulThenCrossEntropy,
                               MatmulThenLatentKeys,
                               ThenComputeAmax<NormForward>,
                               ThenComputeAmax<NormBackward>,
                               ThenComputeAmax<ActivationForward>,
                               ThenComputeAmax<ActivationBackward>,
                               ThenComputeAmax<MatmulActivation>,
                               ThenComputeAmax<MatmulActivationBackward>,
                               ThenComputeAmax<kernels::AdamW>,
                               ThenCastBlocks<ActivationForward>,
                               ThenCastBlocks<ActivationBackward>,
                               ThenColumnSum<NormBackward>,
                               ThenColumnSum<MatmulActivationBackward>};

// A later rule's second instruction is one that kRules made.
constexpr std::array kLaterRules = {TwoNorms};

// One kernel's threads keep no order, so the second must not write what the first still reads. A
// value may stay unstored only if the second, which stands at `at`, is its one reader.
bool IsSound(const Fusion& fusion, const Instruction& first, const Instruction& second, int at,
             const UseDef& use_def, const std::set<int>& local) {
  for (const auto& [tensor, written] : first.operands) {
    if (!written && !first.Writes(tensor) && second.Writes(tensor)) return false;
  }
  const Tensor& value = fusion.unstored;
  if (!value) return true;
  return local.contains(value.buffer) &&
         use_def.UsesAfter(value, use_def.ReachingDef(value, at)) == 1;
}

// With `alike`, a fusion spans no place at which a pipeline may cut a pass, and reaches past any
// number of recomputed kernels.
void FuseBy(std::span<const FusionRule> rules, Routine& routine, const std::set<int>& local,
            bool alike = false) {
  const UseDef use_def(routine);
  Routine fused;
  // The instruction moves up past none that it conflicts with.
  const auto absorb = [&](const Instruction& second, int at) {
    const auto in_other_layer = [&](const Instruction& i) {
      return i.origin.layer != second.origin.layer;
    };
    const auto end = alike ? std::find_if(fused.rbegin(), fused.rend(), in_other_layer)
                           : fused.rbegin() + std::min<int64_t>(std::ssize(fused), kReach);
    const auto first = std::find_if(fused.rbegin(), end,
                                    [&](const Instruction& i) { return second.ConflictsWith(i); });
    if (first == end || (alike && first->origin.phase != second.origin.phase)) return false;
    for (const FusionRule rule : rules) {
      Proposal fusion = rule(*first, second);
      if (!fusion || !IsSound(*fusion, *first, second, at, use_def, local)) continue;
      fusion->both.origin = first->origin;
      *first = std::move(fusion->both);
      return true;
    }
    return false;
  };
  for (int at = 0; at < std::ssize(routine); ++at) {
    if (!absorb(routine[at], at)) fused.push_back(routine[at]);
  }
  routine = std::move(fused);
}

}  // namespace

void Fuse(Routine& routine, const std::set<int>& local) {
  FuseBy(kRules, routine, local);
  FuseBy(kLaterRules, routine, local);
}

// A sandwich norm sums in another order than the norms that recomputation would run in its place.
void FuseAlikeAtAnyLayout(Routine& routine, const std::set<int>& local) {
  FuseBy(kRules, routine, local, /*alike=*/true);
}

}  // namespace lockstep
