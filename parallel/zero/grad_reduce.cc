#include "parallel/zero/grad_reduce.h"

#include <algorithm>
#include <map>
#include <utility>

#include "graph/chain.h"
#include "kernels/elementwise.h"
#include "parallel/zero/unshard_intervals.h"

namespace lockstep {
namespace {

constexpr int64_t kMaxBucketsOfAUnit = 1024;

Instruction SumOver(Group group, const Tensor& gradients) {
  return Instruction::Of(Collective::kAllReduce, group, gradients, gradients);
}

class ChainBuilder {
 public:
  ChainBuilder(const ParallelSettings& parallel, Program& program)
      : parallel_(parallel), groups_(program.groups), buffers_(program.buffers) {}

  Chain After(const Visit& visit) {
    const Unit& unit = *visit.unit;
    const ShardGroups zero = unit.zero();
    for (const auto& [group, first, count] : unit.shares)
      chain_.push_back(SumOver(group, visit.whole.Rows(first, count)));
    if (visit.whole != unit.kept.gradients) {
      const Tensor part = Scatter(zero.gradients, Scatter(zero.weights, ForTransport(visit.whole)));
      chain_.push_back(
          Instruction::Of(kernels::Copy{part, unit.kept.gradients, /*accumulate=*/true}));
    }
    if (visit.is_final && groups_[zero.optimizer].size * groups_[zero.replicas].size > 1) {
      const Tensor part = Scatter(zero.optimizer, ForTransport(unit.kept.gradients));
      if (groups_[zero.replicas].size > 1) SumInBuckets(zero.replicas, part);
      if (part != unit.own.gradients)
        chain_.push_back(Instruction::Of(kernels::Copy{part, unit.own.gradients}));
    }
    return std::exchange(chain_, {});
  }

 private:
  Tensor ForTransport(const Tensor& gradients) {
    if (parallel_.gradient_transport == Transport::kFp32) return gradients;
    const Tensor narrow = buffers_.New(DType::kBf16, gradients.rows, 1, Role::kReducing);
    chain_.push_back(Instruction::Of(kernels::Copy{gradients, narrow}));
    return narrow;
  }

  // In place. Returns this rank's part of the sum.
  Tensor Scatter(Group group, const Tensor& whole) {
    const Tensor part = groups_.OwnPart(group, whole);
    if (part != whole)
      chain_.push_back(Instruction::Of(Collective::kReduceScatter, group, whole, part));
    return part;
  }

  void SumInBuckets(Group group, const Tensor& gradients) {
    const int64_t count =
        CeilDiv(gradients.bytes(), static_cast<int64_t>(parallel_.bucket_mb * 0x1p20));
    const int64_t size = RoundUp(CeilDiv(gradients.rows, std::min(count, kMaxBucketsOfAUnit)), 64);
    for (int64_t first = 0; first < gradients.rows; first += size) {
      chain_.push_back(
          SumOver(group, gradients.Rows(first, std::min(size, gradients.rows - first))));
    }
  }

  const ParallelSettings& parallel_;
  const Groups& groups_;
  Buffers& buffers_;
  Chain chain_;
};

}  // namespace

void SumGradients(const ParallelSettings& parallel, const State& state, Program& program) {
  Routine& routine = program.gradients;
  // Only the first tensor rank adds a row-parallel linear's bias, so the ranks' last uses of the
  // vectors may differ. A last use that they share keeps their collectives in one order.
  for (const Unit& unit : state.units) {
    if (unit.vectors && program.groups[Group::kTensor].size > 1)
      routine.push_back(Instruction::Of(kernels::Release{unit.whole.gradients}));
  }
  std::multimap<int, Instruction> zeroes;  // by the position that they precede
  std::multimap<int, Chain> chains;        // by the position that they follow
  ChainBuilder builder(parallel, program);
  for (const Visit& visit :
       FindVisits(state, &Flat::gradients, parallel.reshard, program.buffers, routine)) {
    zeroes.emplace(visit.first, Instruction::Of(kernels::Zero{visit.whole}));
    chains.emplace(visit.last, builder.After(visit));
  }

  Routine edited;
  for (const Unit& unit : state.units) {
    if (unit.kept.gradients != unit.whole.gradients)
      edited.push_back(Instruction::Of(kernels::Zero{unit.kept.gradients}));
  }
  std::vector<Chain> open;
  const auto advance = [&] {
    for (Chain& chain : open) IssueStretch(chain, edited);
    std::erase_if(open, [](const Chain& chain) { return chain.empty(); });
  };
  for (int at = 0; at < std::ssize(routine); ++at) {
    while (auto zero = zeroes.extract(at)) edited.push_back(zero.mapped());
    edited.push_back(std::move(routine[at]));
    if (!chains.contains(at)) continue;
    while (auto chain = chains.extract(at)) open.push_back(std::move(chain.mapped()));
    advance();
  }
  while (!open.empty()) advance();

  // The last stage is done with a tied table long before the first, which needs its later sends.
  for (const Unit& unit : state.units) {
    if (unit.tied) edited.push_back(SumOver(Group::kEnds, unit.own.gradients));
  }
  routine = std::move(edited);
}

}  // namespace lockstep
