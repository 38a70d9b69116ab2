#include "kernels/embedding.h"

#include "graph/emitter.h"
#include "graph/op.h"
#include "graph/ops/table.h"

namespace lockstep {
namespace {

class EmbeddingOp : public Op {
 public:
  void Forward(Lowering& l) const override {
    l.Emit(kernels::EmbeddingForward{.ids = l.Input(0),
                                     .table = l.Weight(0).Rows(0, l.RowAxis(0).size()),
                                     .y = l.Output(),
                                     .first_id = l.RowAxis(0).start()});
  }
  void WeightGradient(Lowering& l) const override {
    l.Emit(kernels::EmbeddingBackward{.ids = l.Input(0),
                                      .dy = l.OutputGradient(),
                                      .dtable = l.WeightGradient(0).Rows(0, l.RowAxis(0).size()),
                                      .first_id = l.RowAxis(0).start()});
  }
};

}  // namespace

Table NewTable(const Builder& b, Axis ids, int64_t width) {
  return {b.AddParameter({{{b.Matrix("weight", ids.size(), width), 0, ids}}, Axis::Plain(width)})};
}

Value Embed(const Builder& b, Table table, Value ids) {
  const Axis width = b.graph().parameters[table.parameter].cols;
  return b.Apply(std::make_shared<EmbeddingOp>(), {ids}, {table.parameter}, {width})[0];
}

}  // namespace lockstep
