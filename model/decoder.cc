#include "model/decoder.h"

#include "graph/ops/pointwise.h"
#include "graph/ops/table.h"

namespace lockstep {
namespace {

Value AddBranch(const Builder& block, Value x, const BranchSpec& branch, const ModelSpec& m) {
  const auto norm = [&](const std::string& name, Value y) {
    return name.empty() ? y : m.norm.Apply(block.Scope(name), y);
  };
  const Part& part = m.parts.Get(branch.part);
  const Builder b = block.Scope(part.scope);
  const Value y = part.Build(b, norm(branch.norm_before, x), m);
  const Value dropped = Dropout(b.Scope("dropout"), y, m.residual_dropout.value_or(0));
  return Add(block, x, norm(branch.norm_after, dropped));
}

}  // namespace

void Decoder(const Builder& b, const ModelSpec& m) {
  const Builder embedding = b.Scope(m.names.embedding);
  const Table words = NewTable(embedding, Axis::Vocab(m.vocab), m.hidden);
  Value x = Embed(embedding, words, b.Input(tokens::kId));
  if (m.learned_positions > 0)
    x = Add(b, x, EmbedPositions(b.Scope(m.names.positions), m.learned_positions, m.hidden));
  x = Dropout(b.Scope(m.names.dropout), x, m.embedding_dropout.value_or(0));

  const auto block = [&](const Builder& scope, int64_t index, Value y) {
    y = AddBranch(scope, y, m.blocks[index].mixer, m);
    return AddBranch(scope, y, m.blocks[index].feed_forward, m);
  };
  x = b.Scope(m.names.blocks).Blocks(std::ssize(m.blocks), x, block);

  x = m.norm.Apply(b.Scope(m.names.final_norm), x);
  const Builder head = b.Scope(m.names.head);
  NextTokenLoss(head, m.tied ? words : NewTable(head, Axis::Vocab(m.vocab), m.hidden), x,
                m.z_loss_weight);
}

}  // namespace lockstep
