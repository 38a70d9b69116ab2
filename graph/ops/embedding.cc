#include "kernels/embedding.h"

#include <algorithm>

#include "graph/emitter.h"
#include "graph/op.h"
#include "graph/ops/table.h"

namespace lockstep {
namespace {

class EmbeddingOp : public TokenwiseOp {
 public:
  const char* name() const override { return "embedding"; }
  StatusOr<ValueTypes> Outputs(const Signature& s) const override {
    return ValueTypes{s.hidden.With(s.parameters[0]->cols)};
  }
  // A rank writes zeros for the ids outside its share of a vocabulary.
  ShardingRules Rules(const Signature& s) const override {
    if (!s.parameters[0]->row_axis().tensor_parallel()) return PointwiseRules(s);
    return {ByFeature(s, Placement::kPartial)};
  }

  void Forward(Emitter& e) const override {
    e.Emit(kernels::EmbeddingForward{.ids = e.Input(0),
                                     .table = e.Weight(0).Rows(0, e.RowAxis(0).size()),
                                     .y = e.Output(),
                                     .first_id = e.RowAxis(0).start()});
  }
  void WeightGradient(Emitter& e) const override {
    e.Emit(kernels::EmbeddingBackward{.ids = e.Input(0),
                                      .dy = e.OutputGradient(),
                                      .dtable = e.WeightGradient(0).Rows(0, e.RowAxis(0).size()),
                                      .first_id = e.RowAxis(0).start()});
  }
};

}  // namespace

Table NewTable(const Builder& b, Axis ids, int64_t width) {
  const int table = b.Matrix("weight", LogicalTensor::kHead, ids.size(), width);
  return {b.AddParameter({{{table, 0, ids}}, Axis::Plain(width)})};
}

Value Embed(const Builder& b, Table table, Value ids) {
  Graph& graph = b.graph();
  graph.tensors[graph.parameters[table.parameter].sections[0].tensor].use =
      LogicalTensor::kEmbedding;
  return b.Apply(std::make_shared<EmbeddingOp>(), {ids}, {table.parameter})[0];
}

Value EmbedPositions(const Builder& b, int64_t positions, int64_t width) {
  int64_t& limit = b.graph().max_seq_len;
  limit = limit == 0 ? positions : std::min(limit, positions);
  return Embed(b, NewTable(b, Axis::Plain(positions), width), b.Input(tokens::kPosition));
}

}  // namespace lockstep
