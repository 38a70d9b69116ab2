#pragma once

#include <cstdint>

#include "graph/buffer.h"
#include "graph/graph.h"

namespace lockstep {

enum class TokenField : uint8_t {
  kId,
  kTarget,    // negative where there is no loss
  kIndex,     // in the whole sequence
  kPosition,  // in its document if those are masked, and else the index
  kSample,    // the sequence's index in the whole run
  kPadding,   // 1 if the id is in data.ignore_ids, and else 0
};
inline constexpr int kTokenFields = 6;

// What the host reads after a step: sums over all ranks. The experts' loads follow them, and
// then the layers' squared gradient norms.
struct StepTotals {
  double loss = 0;
  double gradient_squares = 0;
  double balance_loss = 0;  // this and the next two are sums over the routers too
  double z_loss = 0;
  double dropped = 0;
  double output_z_loss = 0;
};
inline constexpr int64_t kStepTotals = sizeof(StepTotals) / sizeof(double);

// The tensors through which the host and a Program meet. Since all that varies between steps is
// here, a Program never changes.
struct StepIo {
  StepIo() = default;
  StepIo(Buffers& buffers, int64_t micro_batches, const Graph& graph)
      : tokens(buffers.New(DType::kI32,
                           micro_batches * (kTokenFields + graph.masked_len / graph.seq_len),
                           graph.sequences * graph.seq_len, Role::kInputs)),
        scalars(buffers.New(DType::kF32, 4, 1, Role::kInputs)),
        totals(buffers.New(
            DType::kF64,
            kStepTotals + graph.routers * graph.experts + (graph.layer_norms ? graph.layers : 0), 1,
            Role::kInputs)),
        checksums(buffers.New(DType::kF64, 256, 1, Role::kInputs)),
        logits(graph.predicted > 0 ? buffers.New(DType::kF32, 1, graph.predicted, Role::kInputs)
                                   : Tensor{}),
        experts(graph.experts),
        layers(graph.layer_norms ? graph.layers : 0) {}

  // These two are of the first micro-batch, in the StepIo of a Tape.
  Tensor field(TokenField which) const { return tokens.Rows(static_cast<int>(which), 1).Flat(); }
  // For each token of the whole sequences, where the next document starts. It may be absent.
  Tensor ends(int64_t sequences) const {
    const Tensor rest = tokens.Rows(kTokenFields, tokens.rows - kTokenFields);
    return rest ? rest.Reshaped(sequences, rest.size() / sequences) : Tensor{};
  }
  // 1 over the valid tokens of the global batch.
  Tensor loss_scale() const { return scalars.Rows(0, 1); }
  Tensor lr() const { return scalars.Rows(1, 1); }
  Tensor step() const { return scalars.Rows(2, 1); }
  // 1 over the tokens of the global batch that are not padding.
  Tensor router_scale() const { return scalars.Rows(3, 1); }
  Tensor loss() const { return totals.Rows(0, 1); }
  Tensor gradient_squares() const { return totals.Rows(1, 1); }
  Tensor balance_loss() const { return totals.Rows(2, 1); }
  Tensor z_loss() const { return totals.Rows(3, 1); }
  Tensor dropped() const { return totals.Rows(4, 1); }
  Tensor output_z_loss() const { return totals.Rows(5, 1); }
  Tensor layer_squares() const { return totals.Rows(totals.rows - layers, layers); }
  // How often each of a router's experts was chosen.
  Tensor loads(int router) const { return totals.Rows(kStepTotals + router * experts, experts); }

  Tensor tokens;  // i32 [rows, tokens]: each micro-batch's fields, and then its ends
  Tensor scalars;
  Tensor totals;     // f64
  Tensor checksums;  // 64 bits each, for checked steps
  Tensor logits;
  int64_t experts = 0;
  int64_t layers = 0;  // that have norms
};

}  // namespace lockstep
