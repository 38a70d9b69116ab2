#pragma once

#include <algorithm>

#include "kernels/clamped_experts.h"
#include "kernels/expert_activation.h"
#include "kernels/grouped_matmul.h"
#include "kernels/permute.h"

namespace lockstep::kernels {

// The gated MLPs of one rank's experts, or with `dy` their gradients, as sequences of kernels.
//
// The sorted rows go through in windows as long as `rows`. The first window's activations are
// saved, and its kernels are ordinary instructions. How many more there are depends on the routing,
// so this struct is itself the kernel that runs them, and computes their activations again for the
// gradient.
struct Experts {
  static constexpr const char* kName = "expert_overflow";

  In x;
  In weights;
  In slots;  // slots, entries and starts are from SortChoices
  In entries;
  In starts;
  In total;  // on the host, the last of `starts`
  In gate_up;
  In down;
  In dy;
  Out result;  // y, or the gradient of x
  Out dweights;
  Out dgate_up;
  Out ddown;
  // Room for a window's sorted rows.
  Out rows;     // of x
  Out drows;    // of dy
  Out results;  // of `result`; going forward, it may be `rows`
  Out halves;   // gate and up, or their gradients
  Out hidden;
  int64_t first = 0;  // the window's first row
  int64_t expected_rows = 0;
  // With a bias for `gate_up`, the experts are those of kernels/clamped_experts.h.
  In bias;
  Out dbias;
  ClampedSwiGlu curve;

  // Each part of a window's work calls run(kernel) for its steps. All but the first need `rows`.
  SpreadRows SpreadInputs() const { return {x, slots, rows, first}; }

  template <class Run>
  void Forward(const Run& run) const {
    if (bias) {
      run(ActivatedMatmul<ClampedActivation>{Widen(), Clamped(halves)});
    } else {
      run(ActivatedMatmul<ExpertActivation>{Widen(), {halves, OwnEntries(), weights, Activated()}});
    }
    run(Gemm(GroupedMatmul::kForward, hidden, down, results));
    run(Collect());
  }

  // `saved` holds the forward pass's halves. It does not need `rows`.
  template <class Run>
  void InputGradient(const Tensor& saved, const Run& run) const {
    run(SpreadRows{dy, slots, drows, first});
    const GroupedMatmul back = Gemm(GroupedMatmul::kInputGradient, drows, down, hidden);
    if (bias) {
      run(ActivatedMatmul<ClampedActivationBackward>{back, {Clamped(saved), halves, dweights}});
    } else {
      run(ActivatedMatmul<ExpertActivationBackward>{
          back, {saved, OwnEntries(), weights, Activated(), halves, dweights}});
    }
    run(Gemm(GroupedMatmul::kInputGradient, halves, gate_up, results));
    run(Collect());
  }

  template <class Run>
  void WeightGradient(const Run& run) const {
    if (bias) run(GroupedColumnSum{halves, starts, dbias, first});
    run(Gemm(GroupedMatmul::kWeightGradient, drows, hidden, ddown));
    run(Gemm(GroupedMatmul::kWeightGradient, halves, rows, dgate_up));
  }

  template <class Run>
  void WholeWindow(const Run& run) const {
    run(SpreadInputs());
    if (!dy) return Forward(run);
    run(Widen());
    InputGradient(halves, run);
    WeightGradient(run);
  }

  GroupedMatmul Gemm(GroupedMatmul::Form form, const Tensor& a, const Tensor& b,
                     const Tensor& c) const {
    return {a, b, starts, c, form, first, expected_rows, form == GroupedMatmul::kWeightGradient};
  }
  GroupedMatmul Widen() const { return Gemm(GroupedMatmul::kForward, rows, gate_up, halves); }
  CollectRows Collect() const { return {results, slots, result, first, /*accumulate=*/first > 0}; }
  Tensor OwnEntries() const {
    return entries.Rows(first, std::min(hidden.rows, entries.rows - first));
  }
  Tensor Activated() const { return hidden.Rows(0, OwnEntries().rows); }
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
    return std::tie(x, weights, slots, entries, starts, total, gate_up, down, dy, result, dweights,
                    dgate_up, ddown, rows, drows, results, halves, hidden, bias, dbias);
  }
  void OnCpu(Stream& stream) const {
    for (Experts window = *this; window.first < *total.data<int>(); window.first += rows.rows)
      window.WholeWindow([&](const auto& kernel) { Launch(stream, kernel); });
  }
  void OnCuda(Stream& stream) const { OnCpu(stream); }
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
  void OnCpu(Stream& stream) const {
    int* need = needed.data<int>();
    for (int64_t i = 0; i < counts.rows; ++i)
      need[i] = Overflows(i < slots.cols ? i : own) ? counts.data<int>()[i] : 0;
    if (std::any_of(need, need + slots.cols, [](int rows) { return rows > 0; }))
      Launch(stream, SpreadRows{from, slots, to});
  }
  void OnCuda(Stream& stream) const { OnCpu(stream); }
};

}  // namespace lockstep::kernels
