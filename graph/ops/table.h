#pragma once

#include "graph/builder.h"

namespace lockstep {

// A weight with one row for each id. Using one table twice ties the two uses.
struct Table {
  int parameter = -1;
};

Table NewTable(const Builder& b, Axis ids, int64_t width);

Value Embed(const Builder& b, Table table, Value ids);

// Learned positions, which limit the length of a sequence.
Value EmbedPositions(const Builder& b, int64_t positions, int64_t width);

// The output head and the cross-entropy against the next tokens, which end every model. `z_weight`
// is that of the z-loss on the logits.
void NextTokenLoss(const Builder& b, Table head, Value x, float z_weight);

}  // namespace lockstep
