#include "parallel/expert/expert_parallel.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "graph/ops/moe_op.h"
#include "kernels/elementwise.h"
#include "parallel/expert/separate_dispatch.h"
#include "parallel/expert/token_dispatch.h"

// The choices travel first, and the host reads all of a layer's counts at once. Then the rows
// follow in slices: to a rank of each node that needs them, and from there to the node's other
// ranks. Ranks that split an expert's width each get the row, and their outputs add up on the way
// back. A rank saves the rows that it received, so the backward pass sends only gradients. Inputs
// travel again under selective recomputation, and to a rank that got more rows than it could save.
namespace lockstep {
namespace {

// This rank's index in its expert group.
int MemberOf(const Groups& groups) {
  const Membership& within = groups[Group::kExpertsWithin];
  return groups[Group::kExpertsAcross].index * within.size + within.index;
}

struct LegRoute {
  Group group;
  int64_t members;
  kernels::Destinations to;
};

// A run of this rank's tokens, and its way.
struct Slice {
  Tensor Of(const Tensor& all) const { return all.Rows(first, count); }

  // `meanwhile` runs beside the last leg, which is the slowest.
  void Combine(Emitter& e, std::vector<Tensor> answers, const std::vector<Tensor>& ends,
               const Routine& meanwhile, Chain& chain) const {
    for (size_t h = legs.size(); h-- > 0;) {
      std::vector<Tensor> sums = ends;
      for (Tensor& sum : sums) sum = h == 0 ? Of(sum) : legs[h - 1].Parts(e, sum);
      legs[h].Combine(e, answers, sums, h == 0 ? meanwhile : Routine(), chain);
      answers = sums;
    }
  }

  int64_t first = 0;
  int64_t count = 0;
  std::vector<DispatchLeg> legs;
  LocalExperts experts;
  Tensor relayed;                  // the inputs that reached this node, if they are saved
  DispatchLeg::Overflow overflow;  // absent if no rank can need only some inputs again
};

void Extend(Chain& chain, const Routine& routine) {
  chain.insert(chain.end(), routine.begin(), routine.end());
}

// Rows as they travel to the experts: in FP8, if those are.
Tensor ForTheWay(Emitter& e, const Tensor& rows, Chain& chain) {
  if (!e.Amax(moe::kGateUp)) return rows;
  const Tensor words = e.Temporary(DType::kF32, rows.rows, kernels::PackRows::Words(rows.cols));
  chain.push_back(Instruction::Of(kernels::PackRows{rows, words}));
  return words;
}

// Each chain runs a stretch behind the one before, so one's rows travel while another's are
// computed.
void EmitStaggered(std::vector<Chain> chains, Emitter& e) {
  Routine routine;
  for (size_t started = 1; !std::ranges::all_of(chains, &Chain::empty); ++started) {
    for (size_t i = std::min(started, chains.size()); i-- > 0;) IssueStretch(chains[i], routine);
  }
  for (const Instruction& instruction : routine) e.Emit(instruction);
}

class AllToAllDispatcher : public TokenDispatcher {
 public:
  AllToAllDispatcher(const RoutingOptions& routing, const DispatchOptions& options,
                     const Mesh& mesh, const Groups& groups)
      : routing_(routing),
        own_experts_(routing.experts / mesh.expert),
        copies_(mesh.expert_tensor),
        slices_(options.slices),
        budget_(options.rows),
        shards_gradients_(mesh.expert_shards.gradients > 1) {
    const Membership& across = groups[Group::kExpertsAcross];
    const Membership& within = groups[Group::kExpertsWithin];
    const auto each = static_cast<int>(own_experts_);
    const int first_here = across.index * within.size;
    first_expert_ = MemberOf(groups) / copies_ * own_experts_;
    if (across.size > 1)
      routes_.push_back({Group::kExpertsAcross, across.size, {each, copies_, 0, within.size}});
    if (within.size > 1)
      routes_.push_back({Group::kExpertsWithin, within.size, {each, copies_, first_here, 1}});
  }

  void Forward(Emitter& e, const Router& router) const override {
    auto& slices = e.Memo<std::vector<Slice>>();
    const int64_t tokens = e.Input(moe::kX).rows;
    const int64_t size = CeilDiv(tokens, slices_);
    for (int64_t first = 0; first < tokens; first += size) {
      slices.push_back({first, std::min(size, tokens - first)});
    }
    SendChoices(e, router.choices(), slices);

    std::vector<Chain> chains;
    for (Slice& slice : slices) {
      Chain& chain = chains.emplace_back();
      std::vector here = {ForTheWay(e, slice.Of(e.Input(moe::kX)), chain),
                          slice.Of(router.weights())};
      for (const DispatchLeg& leg : slice.legs) {
        if (&leg != slice.legs.data() && SavesRelayed(e, slice)) slice.relayed = here[0];
        leg.Dispatch(e, here, {}, chain);
      }
      const Tensor y = slice.legs.back().Parts(e, e.Output());
      Extend(chain, slice.experts.Forward(e, here[0], here[1], SizeOf(e, slice), y));
      slice.Combine(e, {y}, {e.Output()}, {}, chain);
    }
    EmitStaggered(chains, e);
  }

  void Backward(Emitter& e, const Tensor& dweights) const override {
    std::vector<Chain> chains;
    for (const Slice& slice : e.Memo<std::vector<Slice>>()) {
      Chain& chain = chains.emplace_back();
      std::vector here = {ForTheWay(e, slice.Of(e.OutputGradient()), chain)};
      if (!slice.relayed && (slice.overflow.totals || !SizeOf(e, slice).with_inputs))
        here.push_back(ForTheWay(e, slice.Of(e.Input(moe::kX)), chain));
      for (const DispatchLeg& leg : slice.legs) {
        if (&leg != slice.legs.data() && slice.relayed) here.push_back(slice.relayed);
        leg.Dispatch(e, here, slice.overflow, chain);
      }
      const std::vector answers = {slice.legs.back().Parts(e, e.Output()),
                                   slice.legs.back().Parts(e, dweights)};
      auto [inputs, overflow, weights] =
          slice.experts.Backward(e, here.back(), here[0], answers[0], answers[1]);
      Extend(chain, inputs);
      // The overflow adds to the same gradients, which ZeRO would then have to reduce twice.
      if (shards_gradients_ && !overflow.empty()) {
        for (Instruction& i : weights) i.origin = {};
        Extend(chain, std::exchange(weights, {}));
      }
      Extend(chain, overflow);
      slice.Combine(e, answers, {e.InputGradient(moe::kX), dweights}, weights, chain);
    }
    EmitStaggered(chains, e);
  }

 private:
  LocalExperts::Size SizeOf(const Emitter& e, const Slice& slice) const {
    const int64_t even = slice.count * routing_.top_k * copies_;
    const auto budget = static_cast<int64_t>(std::ceil(budget_ * static_cast<double>(even)));
    return {even, std::min(MostRows(slice), budget),
            e.options().training && e.recompute() != Recompute::kSelective};
  }
  // Inputs that are not saved for each expert need not cross the network again, if it takes far
  // less memory to save them for each node.
  bool SavesRelayed(const Emitter& e, const Slice& slice) const {
    return !SizeOf(e, slice).with_inputs && 2 * routes_[0].members <= routing_.top_k * copies_;
  }
  int64_t MostRows(const Slice& slice) const {
    int64_t rows = slice.count * std::min(routing_.top_k, own_experts_);
    for (const LegRoute& route : routes_) rows *= route.members;
    return rows;
  }

  void SendChoices(Emitter& e, const Tensor& all_choices, std::vector<Slice>& slices) const {
    int64_t counts_each = own_experts_ + 1;
    for (const LegRoute& route : routes_) counts_each += 2 * route.members;
    const auto can_overflow = [&](const Slice& s) { return SizeOf(e, s).saved < MostRows(s); };
    // To know who needs inputs again, each rank gets the counts of all.
    const bool shared =
        SizeOf(e, slices[0]).with_inputs && std::ranges::any_of(slices, can_overflow);
    const Groups& groups = e.options().groups;
    const int64_t ranks =
        shared ? groups[Group::kExpertsAcross].size * groups[Group::kExpertsWithin].size : 1;
    const Tensor table = e.Temporary(DType::kI32, ranks, std::ssize(slices) * counts_each);
    const Tensor host_table = e.Temporary(DType::kI32, ranks, table.cols, Role::kCounts);
    const Tensor counts = table.Rows(shared ? MemberOf(groups) : 0, 1).Flat();
    const Tensor on_host = host_table.Rows(shared ? MemberOf(groups) : 0, 1).Flat();

    std::vector<Chain> chains;
    int64_t at = 0;
    for (Slice& slice : slices) {
      Chain& chain = chains.emplace_back();
      Tensor choices = slice.Of(all_choices);
      for (const auto& [group, members, to] : routes_) {
        slice.legs.emplace_back(
            e, group, to, choices, counts.Rows(at, 2 * members), on_host.Rows(at, 2 * members),
            ChanceOfAChoice(routing_, own_experts_ * CeilDiv(to.span, copies_)), chain);
        choices = slice.legs.back().choices();
        at += 2 * members;
      }
      const Tensor total = can_overflow(slice) ? on_host.Rows(at + own_experts_, 1) : Tensor{};
      if (total && shared)
        slice.overflow = {host_table.Cols(at + own_experts_, 1), SizeOf(e, slice).saved};
      chain.push_back(
          slice.experts.Sort(e, choices, first_expert_, counts.Rows(at, own_experts_ + 1), total));
      at += own_experts_ + 1;
    }
    EmitStaggered(chains, e);
    if (shared) {
      const Tensor of_node = groups.OwnPart(Group::kExpertsAcross, table);
      for (const auto& [group, whole] :
           {std::pair{Group::kExpertsWithin, of_node}, {Group::kExpertsAcross, table}}) {
        if (groups[group].size > 1)
          e.Emit(Instruction::AllGather(group, groups.OwnPart(group, whole), whole));
      }
    }
    e.Emit(kernels::Download{table, host_table});
  }

  RoutingOptions routing_;
  int64_t own_experts_;
  int copies_;
  int64_t slices_;
  double budget_;
  bool shards_gradients_;
  int64_t first_expert_ = 0;
  std::vector<LegRoute> routes_;
};

}  // namespace

void SplitExperts(const DispatchOptions& options, const Mesh& mesh, const Groups& groups,
                  Graph& graph) {
  if (mesh.expert_group() == 1) return;
  const int member = MemberOf(groups);
  const auto narrow = [&](Axis& axis) {
    if (axis.kind == Axis::kExpertFfn) axis.Narrow(member % mesh.expert_tensor, mesh.expert_tensor);
  };
  for (Parameter& parameter : graph.parameters) {
    if (!graph.TensorOf(parameter).lives_with_experts()) continue;
    const int64_t each = std::ssize(parameter.sections) / mesh.expert;
    const auto own = parameter.sections.begin() + member / mesh.expert_tensor * each;
    parameter.sections = std::vector(own, own + each);
    parameter.matrices /= mesh.expert;
    // One of an adapter's matrices lacks the experts' width, so the ranks that split it hold
    // copies.
    parameter.partial_gradient |= graph.TensorOf(parameter).is_adapter();
    narrow(parameter.cols);
    for (Parameter::Section& section : parameter.sections) narrow(section.axis);
  }
  for (Node& node : graph.nodes) {
    const Routed* routed = node.op->routed();
    if (routed == nullptr) continue;
    node.op = routed->With(
        options.separate
            ? NewSeparateDispatcher(routed->routing(), groups[Group::kExpertsWithin])
            : std::make_shared<AllToAllDispatcher>(routed->routing(), options, mesh, groups));
  }
}

}  // namespace lockstep
