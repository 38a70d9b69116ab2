#include "kernels/embedding.h"

#include "graph/emitter.h"
#include "graph/op.h"
#include "graph/ops/table.h"

namespace lockstep {
namespace {

class EmbeddingOp : public Op {
 public:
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
  return {b.AddParameter({{{b.Matrix("weight", ids.size(), width), 0, ids}}, Axis::Plain(width)})};
}

Value Embed(const Builder& b, Table table, Value ids) {
  const Axis width = b.graph().parameters[table.parameter].cols;
  return b.Apply(std::make_shared<EmbeddingOp>(), {ids}, {table.parameter}, {width})[0];
}

}  // namespace lockstep
