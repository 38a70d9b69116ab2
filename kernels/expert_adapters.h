#pragma once

#include <algorithm>
#include <array>
#include <tuple>
#include <type_traits>

#include "kernels/elementwise.h"
#include "kernels/experts.h"
#include "kernels/grouped_matmul.h"
#include "kernels/kernel.h"

// LoRA on experts, as further grouped GEMMs beside those of the frozen base.
namespace lockstep::kernels {

// The experts' adapters for one run of their outputs, such as the gates. A gradient is absent if
// its matrices are frozen.
struct ExpertAdapter {
  In a;
  In b;
  Out da;
  Out db;
  int64_t first_col = 0;

  LS_SCALARS(first_col)
  auto operands() { return std::tie(a, b, da, db); }
};

// The adapters of the experts' matrices of one kind. Either may be absent.
struct ExpertAdapters {
  // Calls run(kernel) for the steps that take the place of one of the base's GEMMs.
  template <class Run>
  void Expand(const GroupedMatmul& base, const Run& run) const {
    if (!base.IsWeightGradient()) run(base);
    for (const ExpertAdapter& adapter : parts) {
      if (adapter.a) Add(adapter, base, run);
    }
  }

  template <class Run>
  void Add(const ExpertAdapter& adapter, const GroupedMatmul& base, const Run& run) const {
    using enum GroupedMatmul::Form;
    const auto multiply = [&](GroupedMatmul::Form form, const Tensor& a, const Tensor& b,
                              const Tensor& c) {
      run(GroupedMatmul{a, b, base.starts, c, form, base.first, base.expected_rows,
                        /*accumulate=*/form == kWeightGradient});
    };
    const auto narrow = [&](GroupedMatmul::Form form, const Tensor& rows, const Tensor& matrices) {
      multiply(form, rows, matrices, low);
      if (scale != 1) run(Scale{low, low, static_cast<float>(scale)});
    };
    const auto widen_into = [&](const Tensor& sum, const Tensor& matrices) {
      const Tensor product = wide.Flat().Rows(0, sum.size()).Reshaped(sum.rows, sum.cols);
      multiply(base.form, low, matrices, product);
      run(Copy{product, sum, /*accumulate=*/true});
    };
    const auto own = [&](const Tensor& outputs) {
      return outputs.Cols(adapter.first_col, adapter.b.rows / base.groups());
    };

    if (base.form == kForward) {
      narrow(kForward, base.a, adapter.a);
      widen_into(own(base.c), adapter.b);
    } else if (base.form == kInputGradient) {
      narrow(kInputGradient, own(base.a), adapter.b);
      widen_into(base.c, adapter.a);
    } else {
      if (adapter.db) {
        narrow(kForward, base.b, adapter.a);
        multiply(kWeightGradient, own(base.a), low, adapter.db);
      }
      if (adapter.da) {
        narrow(kInputGradient, own(base.a), adapter.b);
        multiply(kWeightGradient, low, base.b, adapter.da);
      }
    }
  }

  LS_SCALARS(parts[0], parts[1], scale)
  auto operands() {
    return std::tuple_cat(parts[0].operands(), parts[1].operands(), std::tie(low, wide));
  }

  std::array<ExpertAdapter, 2> parts;
  Out low;   // room for the sorted rows, at the adapters' rank
  Out wide;  // and at the width of any GEMM's result
  double scale = 1;
};

// Experts whose matrices are a frozen base, and so get no gradients.
struct AdaptedExperts {
  static constexpr const char* kName = "adapted_expert_overflow";

  Experts experts;
  ExpertAdapters gate_up;
  ExpertAdapters down;

  template <class Run>
  void WholeWindow(const Experts& window, const Run& run) const {
    const auto expand = [&](const GroupedMatmul& gemm) {
      const bool first = gemm.IsWeightGradient() ? Tensor(gemm.a) == window.halves.wide
                                                 : Tensor(gemm.b) == window.gate_up.values;
      (first ? gate_up : down).Expand(gemm, run);
    };
    window.WholeWindow([&]<class K>(const K& kernel) {
      if constexpr (std::is_same_v<K, GroupedMatmul>) {
        expand(kernel);
      } else if constexpr (requires { expand(kernel.gemm); }) {
        expand(kernel.gemm);
        run(kernel.activation);
      } else {
        run(kernel);
      }
    });
  }

  static int64_t bytes() { return Experts::bytes(); }
  int64_t ScratchBytes(const Target& target) const {
    int64_t most = 0;
    WholeWindow(experts, [&](const auto& kernel) {
      if constexpr (requires { kernel.ScratchBytes(target); })
        most = std::max(most, kernel.ScratchBytes(target));
    });
    return most;
  }

  LS_SCALARS(experts, gate_up, down)
  auto operands() {
    return std::tuple_cat(experts.operands(), gate_up.operands(), down.operands());
  }
  void OnAnyDevice(Stream& stream) const {
    for (Experts window = experts; window.first < *experts.total.data<int>();
         window.first += experts.results.rows)
      WholeWindow(window, [&](const auto& kernel) { Launch(stream, kernel); });
  }
};

}  // namespace lockstep::kernels
