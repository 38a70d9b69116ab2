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

inline constexpr const char* kOutputZLossMetric = "output_z_loss";

struct LossOptions {
  float z_weight = 0;   // of the z-loss on the logits
  float logit_cap = 0;  // the logits become cap · tanh(logits / cap); 0 is none
  // For multi-token prediction: how far beyond the next token the targets lie, and this loss's
  // weight in the objective.
  int depth = 0;
  float weight = 1;
};

// The output head and the cross-entropy against the next tokens, which end every model.
void NextTokenLoss(const Builder& b, Table head, Value x, const LossOptions& options);

}  // namespace lockstep
