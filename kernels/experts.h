#pragma once

#include <algorithm>

#include "kernels/clamped_experts.h"
#include "kernels/expert_activation.h"
#include "kernels/grouped_matmul.h"
#include "kernels/permute.h"

namespace lockstep::kernels {

// The gated MLPs of one rank's experts, or with `dy` their gradients, as a sequence of kernels.
//
// The sorted rows go through in windows as long as `rows`. The first window's `halves` are saved,
// and its kernels are ordinary instructions. How many more there are depends on the routing, so
// this struct is itself the kernel that runs them, and computes their halves again for the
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
  Out rows;  // room: as wide as x, as gate and up, and as one of those
  Out halves;
  Out hidden;
  int64_t expected_rows = 0;
  // With a bias for `gate_up`, the experts are those of kernels/clamped_experts.h.
  In bias;
  Out dbias;
  ClampedSwiGlu curve;

  // Calls run(kernel) for each step of the window from row `first` on.
  template <class Run>
  void Window(int64_t first, const Tensor& saved, const Run& run) const {
    using Gemm = GroupedMatmul;
    const auto gemm = [&](Gemm::Form form, const Tensor& a, const Tensor& b, const Tensor& c) {
      return Gemm{a,    b,     starts,        c,
                  form, first, expected_rows, /*accumulate=*/form == Gemm::kWeightGradient};
    };
    const Tensor own = entries.Rows(first, std::min(rows.rows, entries.rows - first));
    const Tensor y = hidden.Rows(0, own.rows);
    if (!saved) run(SpreadRows{x, slots, rows, first});
    const Gemm widen = gemm(Gemm::kForward, rows, gate_up, halves);
    const Tensor raw = saved ? saved : halves;
    const ClampedActivation clamped = {raw, bias, starts, own, weights, y, first, curve};
    if (!dy) {
      if (bias) {
        run(ActivatedMatmul<ClampedActivation>{widen, clamped});
      } else {
        run(ActivatedMatmul<ExpertActivation>{widen, {halves, own, weights, y}});
      }
      run(gemm(Gemm::kForward, hidden, down, rows));
    } else {
      if (!saved) run(widen);
      run(SpreadRows{dy, slots, rows, first});
      const Gemm back = gemm(Gemm::kInputGradient, rows, down, hidden);
      if (bias) {
        run(ActivatedMatmul<ClampedActivationBackward>{back, {clamped, halves, dweights}});
        run(GroupedColumnSum{halves, starts, dbias, first});
      } else {
        run(ActivatedMatmul<ExpertActivationBackward>{back,
                                                      {raw, own, weights, y, halves, dweights}});
      }
      run(gemm(Gemm::kWeightGradient, rows, hidden, ddown));
      run(SpreadRows{x, slots, rows, first});
      run(gemm(Gemm::kWeightGradient, halves, rows, dgate_up));
      run(gemm(Gemm::kInputGradient, halves, gate_up, rows));
    }
    run(CollectRows{rows, slots, result, first, /*accumulate=*/first > 0});
  }

  // Rows beyond the first window are not planned for, so no traffic is.
  static int64_t bytes() { return 0; }

  int64_t ScratchBytes(const Target& target) const {
    int64_t most = 0;
    Window(0, {}, [&](const auto& kernel) {
      if constexpr (requires { kernel.ScratchBytes(target); })
        most = std::max(most, kernel.ScratchBytes(target));
    });
    return most;
  }
  LS_SCALARS(expected_rows, curve)
  auto operands() {
    return std::tie(x, weights, slots, entries, starts, total, gate_up, down, dy, result, dweights,
                    dgate_up, ddown, rows, halves, hidden, bias, dbias);
  }
  void OnCpu(Stream& stream) const {
    for (int64_t first = rows.rows; first < *total.data<int>(); first += rows.rows) {
      Window(first, {}, [&](const auto& kernel) { Launch(stream, kernel); });
    }
  }
  void OnCuda(Stream& stream) const { OnCpu(stream); }
};

}  // namespace lockstep::kernels
