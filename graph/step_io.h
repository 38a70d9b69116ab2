#pragma once

#include <cstdint>

#include "graph/buffer.h"

namespace lockstep {

enum class TokenField : uint8_t {
  kId,
  kTarget,    // negative where there is no loss
  kPosition,  // in the whole sequence
  kSample,    // the sequence's index in the whole run
};
inline constexpr int kTokenFields = 4;

// What the host reads after a step. Both are sums over all ranks.
struct StepTotals {
  double loss = 0;
  double gradient_squares = 0;
};

// The tensors through which the host and a Program meet. Since all that varies between steps is
// here, a Program never changes.
struct StepIo {
  StepIo() = default;
  StepIo(Buffers& buffers, int64_t micro_batches, int64_t tokens_each)
      : tokens(buffers.New(DType::kI32, micro_batches * kTokenFields, tokens_each, Role::kInputs)),
        scalars(buffers.New(DType::kF32, 3, 1, Role::kInputs)),
        totals(buffers.New(DType::kF64, 2, 1, Role::kInputs)) {}

  // Of the first micro-batch.
  Tensor field(TokenField which) const { return tokens.Rows(static_cast<int>(which), 1).Flat(); }
  // 1 over the valid tokens of the global batch.
  Tensor loss_scale() const { return scalars.Rows(0, 1); }
  Tensor lr() const { return scalars.Rows(1, 1); }
  Tensor step() const { return scalars.Rows(2, 1); }
  Tensor loss() const { return totals.Rows(0, 1); }
  Tensor gradient_squares() const { return totals.Rows(1, 1); }

  Tensor tokens;  // i32 [micro-batches · fields, tokens]
  Tensor scalars;
  Tensor totals;  // a StepTotals
};

}  // namespace lockstep
