#pragma once

#include <algorithm>

#include "kernels/block_matmul.h"
#include "kernels/clamped_experts.h"
#include "kernels/expert_activation.h"
#include "kernels/grouped_matmul.h"
#include "kernels/permute.h"
#include "kernels/squared_relu.h"

namespace lockstep::kernels {

// Room for a window's sorted rows of one value, in the forms that it takes.
struct SortedRows {
  auto operands() {
    return std::tuple_cat(std::tie(wide), blocks.operands(), transposed.operands());
  }

  Out wide;  // in the activations' type
  OutBlocks blocks;
  OutBlocks transposed;
};

// The experts' matrices of one kind. Only those in FP8 have an amax, and going backward a
// transpose.
struct ExpertWeights {
  auto operands() { return std::tuple_cat(std::tie(values, amax), transposed.operands()); }

  In values;
  In amax;
  InBlocks transposed;
};

// The MLPs of one rank's experts, or with `dy` their gradients, as sequences of kernels.
//
// The sorted rows go through in windows as long as `results`. The first window's activations are
// saved, and its kernels are ordinary instructions. How many more there are depends on the routing,
// so this struct is itself the kernel that runs them, and computes their activations again for the
// gradient.
struct Experts {
  static constexpr const char* kName = "expert_overflow";

  In x;  // x and dy are as PackRows leaves them, if they have travelled in FP8
  In weights;
  In slots;  // slots, entries and starts are from SortChoices
  In entries;
  In starts;
  In total;  // on the host, the last of `starts`
  ExpertWeights gate_up;
  ExpertWeights down;
  In dy;
  Out result;  // y, or the gradient of x
  Out dweights;
  Out dgate_up;
  Out ddown;
  SortedRows rows;    // of x
  SortedRows drows;   // of dy
  SortedRows halves;  // gate and up, or their gradients
  SortedRows hidden;
  Out results;        // the sorted rows of `result`; going forward, it may be those of x
  int64_t first = 0;  // the window's first row
  int64_t expected_rows = 0;
  // With a bias for `gate_up`, the experts are those of kernels/clamped_experts.h.
  In bias;
  Out dbias;
  ClampedSwiGlu curve;

  bool fp8() const { return static_cast<bool>(gate_up.amax); }
  // Experts without a gate have only an up projection in `gate_up`, and ReLU² after it.
  bool gated() const { return gate_up.values.rows > (starts.rows - 1) * down.values.cols; }
  RowGroups groups() const { return RowGroups::Sorted(starts, first, results.rows); }

  // Each part of a window's work calls run(kernel) for its steps.
  template <class Run>
  void SpreadInputs(const Run& run) const {
    Spread(x, rows, run);
  }

  template <class Run>
  void Forward(const Run& run) const {
    Multiply(GroupedMatmul::kForward, rows, gate_up, halves.wide, [&](const auto& gemm) {
      if (bias) return run(Fused(gemm, Clamped(halves.wide)));
      if (gated())
        return run(Fused(gemm, ExpertActivation{halves.wide, OwnEntries(), weights, Activated()}));
      run(gemm);
      run(SquaredRelu{halves.wide, {}, Activated(), {}, OwnEntries(), weights});
    });
    Narrow(hidden, run);
    Multiply(GroupedMatmul::kForward, hidden, down, results, run);
    run(Collect());
  }

  // `saved` holds the forward pass's halves. It does not need `rows`.
  template <class Run>
  void InputGradient(const Tensor& saved, const Run& run) const {
    Spread(dy, drows, run);
    Multiply(GroupedMatmul::kInputGradient, drows, down, hidden.wide, [&](const auto& gemm) {
      if (bias)
        return run(Fused(gemm, ClampedActivationBackward{Clamped(saved), halves.wide, dweights}));
      if (gated())
        return run(Fused(gemm, ExpertActivationBackward{saved, OwnEntries(), weights, Activated(),
                                                        halves.wide, dweights}));
      run(gemm);
      run(SquaredRelu{saved, Activated(), Activated(), halves.wide, OwnEntries(), weights,
                      dweights});
    });
    Narrow(halves, run);
    Narrow(hidden, run);
    Multiply(GroupedMatmul::kInputGradient, halves, gate_up, results, run);
    run(Collect());
  }

  template <class Run>
  void WeightGradient(const Run& run) const {
    constexpr auto kForm = GroupedMatmul::kWeightGradient;
    const auto add = [&](const SortedRows& gradient, const SortedRows& input, const Tensor& sum) {
      fp8() ? run(BlockMatmul{gradient.transposed, input.transposed, groups(), sum, kForm,
                              expected_rows, /*accumulate=*/true})
            : run(GroupedMatmul{gradient.wide, input.wide, starts, sum, kForm, first, expected_rows,
                                /*accumulate=*/true});
    };
    if (bias) run(GroupedColumnSum{halves.wide, starts, dbias, first});
    add(drows, hidden, ddown);
    add(halves, rows, dgate_up);
  }

  template <class Run>
  void WholeWindow(const Run& run) const {
    SpreadInputs(run);
    if (!dy) return Forward(run);
    Multiply(GroupedMatmul::kForward, rows, gate_up, halves.wide, run);
    InputGradient(halves.wide, run);
    WeightGradient(run);
  }

  // In FP8, the cast gathers the rows.
  template <class Run>
  void Spread(const Tensor& tokens, const SortedRows& to, const Run& run) const {
    if (!fp8()) return run(SpreadRows{tokens, slots, to.wide, first});
    const InBlocks from =
        tokens.dtype == DType::kF32 ? PackRows::Unpacked(tokens, result.cols) : InBlocks{tokens};
    run(CastBlocks{from.values, from.amax, groups(), to.blocks, to.transposed, OwnEntries(),
                   static_cast<int>(slots.cols)});
  }
  template <class Run>
  void Narrow(const SortedRows& value, const Run& run) const {
    if (fp8()) run(CastBlocks{value.wide, {}, groups(), value.blocks, value.transposed});
  }
  template <class Run>
  void Multiply(GroupedMatmul::Form form, const SortedRows& a, const ExpertWeights& b,
                const Tensor& c, const Run& run) const {
    if (!fp8()) return run(GroupedMatmul{a.wide, b.values, starts, c, form, first, expected_rows});
    run(BlockMatmul{a.blocks,
                    form == GroupedMatmul::kForward ? InBlocks{b.values, b.amax} : b.transposed,
                    groups(), c, form, expected_rows});
  }
  template <class Gemm, class Activation>
  static ActivatedMatmul<Activation, Gemm> Fused(const Gemm& gemm, const Activation& activation) {
    return {gemm, activation};
  }
  CollectRows Collect() const { return {results, slots, result, first, /*accumulate=*/first > 0}; }
  Tensor OwnEntries() const {
    return entries.Rows(first, std::min(results.rows, entries.rows - first));
  }
  Tensor Activated() const { return hidden.wide.Rows(0, OwnEntries().rows); }
  ClampedActivation Clamped(const Tensor& raw) const {
    return {raw, bias, starts, OwnEntries(), weights, Activated(), first, curve};
  }

  // Rows beyond the first window are not planned for, so no traffic is.
  static int64_t bytes() { return 0; }

  int64_t ScratchBytes(const Target& target) const {
    int64_t most = 0;
    WholeWindow([&](const auto& kernel) {
      if constexpr (requires { kernel.ScratchBytes(target); })
        most = std::max(most, kernel.ScratchBytes(target));
    });
    return most;
  }
  LS_SCALARS(first, expected_rows, curve)
  auto operands() {
    return std::tuple_cat(std::tie(x, weights, slots, entries, starts, total), gate_up.operands(),
                          down.operands(), std::tie(dy, result, dweights, dgate_up, ddown),
                          rows.operands(), drows.operands(), halves.operands(), hidden.operands(),
                          std::tie(results, bias, dbias));
  }
  void OnAnyDevice(Stream& stream) const {
    for (Experts window = *this; window.first < *total.data<int>(); window.first += results.rows)
      window.WholeWindow([&](const auto& kernel) { Launch(stream, kernel); });
  }
};

// A SpreadRows for the backward pass, which sends inputs again only where Experts will need them:
// towards members that got more rows than they saved. All but the rows and slots is on the host.
struct SpreadForOverflow {
  static constexpr const char* kName = "spread_for_overflow";

  In from;
  In slots;
  In totals;  // i32, a row for each member of the expert group: its sorted rows
  In counts;  // i32: the rows that the forward pass sent to each destination, then those received
  Out to;
  Out needed;  // `counts`, less the rows that need not travel
  Destinations destinations;
  int own = 0;  // the destination that this rank is
  int64_t saved = 0;

  bool Overflows(int64_t destination) const {
    const int64_t first = destinations.first_member + destination * destinations.span;
    for (int64_t member = first; member < first + destinations.span; ++member) {
      if (*totals.row<int>(member) > saved) return true;
    }
    return false;
  }

  static int64_t bytes() { return 0; }
  LS_SCALARS(destinations, own, saved)
  auto operands() { return std::tie(from, slots, totals, counts, to, needed); }
  void OnAnyDevice(Stream& stream) const {
    int* need = needed.data<int>();
    for (int64_t i = 0; i < counts.rows; ++i)
      need[i] = Overflows(i < slots.cols ? i : own) ? counts.data<int>()[i] : 0;
    if (std::any_of(need, need + slots.cols, [](int rows) { return rows > 0; }))
      Launch(stream, SpreadRows{from, slots, to});
  }
};

}  // namespace lockstep::kernels
