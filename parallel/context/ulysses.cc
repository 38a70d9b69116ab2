#include "parallel/context/ulysses.h"

#include <utility>

#include "graph/emitter.h"
#include "graph/op.h"
#include "kernels/elementwise.h"

namespace lockstep {
namespace {

// Turns "some positions of all heads" into "all positions of some heads", or back, for several
// values at once. On the side of whole sequences they lie side by side.
class HeadsAllToAllOp : public Op {
 public:
  // `heads` are the values' axes on the side of some positions.
  HeadsAllToAllOp(bool to_sequences, std::vector<Axis> heads, ValueTypes outputs)
      : to_sequences_(to_sequences), heads_(std::move(heads)), outputs_(std::move(outputs)) {}

  const char* name() const override { return "all_to_all"; }
  StatusOr<ValueTypes> Outputs(const Signature& /*s*/) const override { return outputs_; }
  Reach reach() const override { return Reach::Sequence(); }
  ShardingRules Rules(const Signature& s) const override { return {ByFeature(s)}; }

  void Forward(Emitter& e) const override {
    if (to_sequences_) return ToSequences(e, Each(e, &Emitter::Input), e.Output());
    FromSequences(e, e.Input(0), {e.Output()});
  }
  void InputGradient(Emitter& e) const override {
    if (to_sequences_)
      return FromSequences(e, e.OutputGradient(), Each(e, &Emitter::InputGradient));
    ToSequences(e, {e.OutputGradient()}, e.InputGradient(0));
  }

 private:
  static int Ranks(const Emitter& e) { return e.options().groups[Group::kContext].size; }

  template <class Get>
  std::vector<Tensor> Each(Emitter& e, Get get) const {
    std::vector<Tensor> tensors(heads_.size());
    for (int i = 0; Tensor & tensor : tensors) tensor = (e.*get)(i++);
    return tensors;
  }

  void ToSequences(Emitter& e, const std::vector<Tensor>& tensors, const Tensor& whole) const {
    const Tensor by_rank = e.TemporaryLike(whole);
    ForShares(e, tensors, by_rank, [&](const Tensor& heads, const Tensor& packed, bool /*copy*/) {
      e.Emit(kernels::Copy{heads, packed});
    });
    AllToAll(e, by_rank, whole, /*to_sequences=*/true);
  }

  // What comes back for copies of a head is summed.
  void FromSequences(Emitter& e, const Tensor& whole, const std::vector<Tensor>& tensors) const {
    const Tensor by_rank = e.TemporaryLike(whole);
    AllToAll(e, by_rank, whole, /*to_sequences=*/false);
    ForShares(e, tensors, by_rank, [&](const Tensor& heads, const Tensor& packed, bool copy) {
      e.Emit(kernels::Copy{packed, heads, /*accumulate=*/copy});
    });
  }

  // Calls body(a rank's heads in a tensor, their place in `by_rank`, whether the rank before has
  // them too).
  template <class Body>
  void ForShares(const Emitter& e, const std::vector<Tensor>& tensors, const Tensor& by_rank,
                 const Body& body) const {
    for (int rank = 0; rank < Ranks(e); ++rank) {
      int64_t col = 0;
      for (size_t i = 0; i < tensors.size(); ++i) {
        const auto share_of = [&](int r) {
          Axis share = Axis::Heads(heads_[i].count, heads_[i].width);
          share.Narrow(r, Ranks(e));
          return share;
        };
        const Axis share = share_of(rank);
        body(tensors[i].Cols(share.start(), share.size()),
             by_rank.Part(rank, Ranks(e)).Cols(col, share.size()),
             rank > 0 && share == share_of(rank - 1));
        col += share.size();
      }
    }
  }

  // by_rank is [rank][sequence][position], and whole is [sequence][rank][position].
  static void AllToAll(Emitter& e, const Tensor& by_rank, const Tensor& whole, bool to_sequences) {
    Instruction transfers = Instruction::SendRecv(Group::kContext);
    for (int rank = 0; rank < Ranks(e); ++rank) {
      for (int64_t sequence = 0; sequence < e.sequences(); ++sequence) {
        Tensor from = by_rank.Part(rank, Ranks(e)).Part(sequence, e.sequences());
        Tensor to = whole.Part(sequence, e.sequences()).Part(rank, Ranks(e));
        if (!to_sequences) std::swap(from, to);
        transfers.Send(from, rank).Receive(to, rank);
      }
    }
    e.Emit(transfers);
  }

  bool to_sequences_;
  std::vector<Axis> heads_;
  ValueTypes outputs_;
};

}  // namespace

void AppendWithWholeSequences(Node node, const Membership& ranks, Graph& graph) {
  // Replaces `value` by one of whole sequences, and returns it as it was.
  const auto transpose = [&](int& value) {
    ValueType type = graph.values[value];
    type.rows *= ranks.size;
    type.axis.Narrow(ranks.index, ranks.size);
    return std::exchange(value, graph.AddValue(type));
  };

  node.share = ranks.index;
  node.shares = ranks.size;
  // Gates of one column for each head go apart, or they would spoil the alignment of the others'
  // rows.
  for (const bool gates : {false, true}) {
    Node before = node.Beside(nullptr, {}, {});
    std::vector<Axis> heads;
    ValueTypes gathered;
    for (int& input : node.inputs) {
      const Axis axis = graph.values[input].axis;
      if (!axis.has_heads() || (axis.width == 1) != gates) continue;
      heads.push_back(axis);
      before.inputs.push_back(transpose(input));
      before.outputs.push_back(input);
      gathered.push_back(graph.values[input]);
    }
    if (heads.empty()) continue;
    before.op = std::make_shared<HeadsAllToAllOp>(/*to_sequences=*/true, heads, gathered);
    for (const int output : before.outputs)
      graph.values[output].needs_gradient = graph.NeedsGradient(before);
    graph.nodes.push_back(std::move(before));
  }

  const int result = transpose(node.outputs[0]);
  const ValueType& type = graph.values[result];
  Node after = node.Beside(std::make_shared<HeadsAllToAllOp>(
                               /*to_sequences=*/false, std::vector{type.axis}, ValueTypes{type}),
                           node.outputs, {result});
  graph.nodes.insert(graph.nodes.end(), {std::move(node), std::move(after)});
}

}  // namespace lockstep
