#pragma once

#include "graph/builder.h"

namespace lockstep {

// A weight with one row for each id. Using one table twice ties the two uses.
struct Table {
  int parameter = -1;
};

Table NewTable(const Builder& b, Axis ids, int64_t width);

Value Embed(const Builder& b, Table table, Value ids);

// The output head and the cross-entropy against the next tokens, which end every model.
void NextTokenLoss(const Builder& b, Table head, Value x);

}  // namespace lockstep
