#include <cmath>

#include "graph/ops/linear.h"
#include "graph/ops/pointwise.h"
#include "graph/ops/table.h"
#include "model/family.h"

namespace lockstep {
namespace {

Value AddBranch(const Builder& block, Value x, const BranchSpec& branch, const ModelSpec& m) {
  if (!branch.exists()) return x;
  const auto norm = [&](const std::string& name, Value y) {
    return name.empty() ? y : m.norm.Apply(block.Scope(name), y);
  };
  const Part& part = m.parts.Get(branch.part);
  const Builder b = block.Scope(part.scope);
  const Value y = part.Build(b, norm(branch.norm_before, x), m);
  const Value dropped = Dropout(b.Scope("dropout"), y, m.residual_dropout.value_or(0));
  return Add(block, x, norm(branch.norm_after, dropped));
}

Value AddBlock(const Builder& b, Value x, const BlockSpec& block, const ModelSpec& m) {
  return AddBranch(b, AddBranch(b, x, block.mixer, m), block.feed_forward, m);
}

Value EmbedWords(const Builder& b, Table words, const TokenField& ids, const ModelSpec& m) {
  const Value x = Embed(b, words, b.Input(ids));
  return m.scaled_embedding ? Scale(b, x, std::sqrt(static_cast<float>(m.hidden))) : x;
}

// DeepSeek-V3's multi-token prediction. Depth k joins the state at a token with the embedding of
// the one k ahead, and through one more block like the last predicts the token after that. Files
// hold it as the block after the last.
void PredictFurther(const Builder& root, Table words, Table head, Value x, const ModelSpec& m) {
  for (int depth = 1; depth <= m.mtp_layers; ++depth) {
    const Builder b =
        root.OnlyInTraining().Scope(Cat(m.names.blocks, ".", m.blocks.size() + depth - 1));
    const Value ahead =
        m.norm.Apply(b.Scope("enorm"), EmbedWords(b, words, tokens::AheadBy(depth).id, m));
    const Value both = Concat(b, ahead, m.norm.Apply(b.Scope("hnorm"), x));
    x = AddBlock(b, Linear(b.Scope("eh_proj"), both, x.axis()), m.blocks.back(), m);
    x = m.norm.Apply(b.Scope("shared_head.norm"), x);
    NextTokenLoss(b, head, x,
                  {.logit_cap = static_cast<float>(m.logit_cap),
                   .depth = depth,
                   .weight = m.mtp_weight / static_cast<float>(m.mtp_layers)});
  }
}

}  // namespace

void Decoder(const Builder& b, const ModelSpec& m) {
  const Builder embedding = b.Scope(m.names.embedding);
  const Table words = NewTable(embedding, Axis::Vocab(m.vocab), m.hidden);
  Value x = EmbedWords(embedding, words, tokens::kId, m);
  if (m.learned_positions > 0)
    x = Add(b, x, EmbedPositions(b.Scope(m.names.positions), m.learned_positions, m.hidden));
  x = Dropout(b.Scope(m.names.dropout), x, m.embedding_dropout.value_or(0));

  const auto block = [&](const Builder& scope, int64_t index, Value y) {
    return AddBlock(scope, y, m.blocks[index], m);
  };
  x = b.Scope(m.names.blocks).Blocks(std::ssize(m.blocks), x, block);

  x = m.norm.Apply(b.Scope(m.names.final_norm), x);
  const Builder last = b.Scope(m.names.head);
  const Table head = m.tied ? words : NewTable(last, Axis::Vocab(m.vocab), m.hidden);
  NextTokenLoss(last, head, x, {m.z_loss_weight, static_cast<float>(m.logit_cap)});
  PredictFurther(b, words, head, x, m);
}

}  // namespace lockstep
