#include "compiler/passes/adapters.h"

#include <algorithm>
#include <map>
#include <set>
#include <span>
#include <tuple>
#include <utility>
#include <vector>

#include "graph/use_def.h"
#include "kernels/activation.h"
#include "kernels/adapted_matmul.h"
#include "kernels/elementwise.h"
#include "kernels/expert_adapters.h"
#include "kernels/matmul.h"

namespace lockstep {
namespace {

// Rows of B, the columns of the output that they add to, and the columns of t that they multiply.
struct AdaptedRun {
  Tensor InOutput(const Tensor& y) const { return y.Cols(first_of_base, count); }
  Tensor InB(const Tensor& b) const { return b.Rows(first_of_b, count); }
  Tensor InLowRank(const Tensor& t) const { return t.Cols(first_of_a, rank); }

  int64_t first_of_base = 0;
  int64_t first_of_b = 0;
  int64_t first_of_a = 0;
  int64_t count = 0;
  int64_t rank = 0;
};

std::vector<AdaptedRun> AdaptedRunsOf(const Parameter& base, const Parameter::Adapter& adapter,
                                      int64_t rank) {
  std::vector<AdaptedRun> runs;
  int64_t first_of_b = 0;
  for (const auto& [of_base, of_a] : adapter.links) {
    AdaptedRun run = {0, first_of_b, of_a * rank, base.sections[of_base].axis.size(), rank};
    for (int i = 0; i < of_base; ++i) run.first_of_base += base.sections[i].axis.size();
    first_of_b += run.count;
    const bool joins = !runs.empty() && runs.back().first_of_a == run.first_of_a &&
                       runs.back().first_of_base + runs.back().count == run.first_of_base;
    if (joins) {
      runs.back().count += run.count;
    } else {
      runs.push_back(run);
    }
  }
  runs.back().count += base.padding;  // a head's B has as much
  return runs;
}

class AdapterRewriter {
 public:
  AdapterRewriter(const Graph& graph, Tape& tape) : tape_(tape), use_def_(tape.instructions) {
    for (size_t p = 0; p < graph.parameters.size(); ++p) {
      const Parameter& parameter = graph.parameters[p];
      if (graph.TensorOf(parameter).owner != LogicalTensor::kBase) continue;
      bases_[tape.weights[p].buffer] = &parameter;
      if (tape.gradients[p]) bases_[std::exchange(tape.gradients[p], {}).buffer] = &parameter;
    }
  }

  void Run() {
    using kernels::ActivatedMatmul;
    for (at_ = 0; at_ < std::ssize(tape_.instructions); ++at_) {
      const bool rewritten = Rewrite<kernels::Matmul>() || Rewrite<kernels::GroupedMatmul>() ||
                             Rewrite<ActivatedMatmul<kernels::ExpertActivation>>() ||
                             Rewrite<ActivatedMatmul<kernels::ExpertActivationBackward>>() ||
                             Rewrite<ActivatedMatmul<kernels::ClampedActivation>>() ||
                             Rewrite<ActivatedMatmul<kernels::ClampedActivationBackward>>() ||
                             Rewrite<kernels::Experts>() || Rewrite<kernels::Release>();
      if (rewritten) continue;
      for (const Operand& operand : edited_.emplace_back(tape_.instructions[at_]).operands)
        LS_CHECK(!Adapted(operand.tensor) && "an op uses an adapted weight outside a GEMM");
    }
    tape_.instructions = std::move(edited_);
  }

 private:
  // A dense linear's adapter.
  struct Factors {
    Tensor a;
    Tensor b;
    Tensor da;
    Tensor db;
    float scale;
    std::vector<AdaptedRun> runs;
  };

  template <class K>
  bool Rewrite() {
    const auto kernel = tape_.instructions[at_].As<K>();
    return kernel && Expand(*kernel);
  }

  template <class K>
  void Emit(const K& kernel) {
    edited_.emplace_back(Instruction::Of(kernel)).origin = tape_.instructions[at_].origin;
  }

  // The parameter with adapters whose weights or gradient the tensor is, or null.
  const Parameter* Adapted(const Tensor& tensor) const {
    const auto base = bases_.find(tensor.buffer);
    return base == bases_.end() || base->second->adapters.empty() ? nullptr : base->second;
  }

  bool Expand(const kernels::Matmul& gemm) {
    const Parameter* base = Adapted(gemm.transpose_a ? Tensor(gemm.c) : Tensor(gemm.b));
    if (base == nullptr) return false;
    const Parameter::Adapter& adapter = base->adapters[0];
    const Factors f = {tape_.weights[adapter.a],
                       tape_.weights[adapter.b],
                       tape_.gradients[adapter.a],
                       tape_.gradients[adapter.b],
                       adapter.scale,
                       AdaptedRunsOf(*base, adapter, tape_.weights[adapter.b].cols)};
    deterministic_ = gemm.deterministic;
    if (gemm.transpose_a) {
      WeightGradient(gemm, f);
    } else {
      gemm.transpose_b ? Forward(gemm, f) : InputGradient(gemm, f);
    }
    return true;
  }

  void Multiply(kernels::Matmul gemm) {
    gemm.deterministic = deterministic_;
    Emit(gemm);
  }

  // Whether an activation is the next to use the GEMM's result, and so may become its epilogue.
  template <class Activation>
  bool Feeds(const kernels::Matmul& gemm) const {
    const std::span<const UseDef::Use> uses = use_def_.Uses(gemm.c.buffer);
    const auto next = std::ranges::upper_bound(uses, at_, {}, &UseDef::Use::at);
    return !gemm.accumulate && next != uses.end() && tape_.instructions[next->at].As<Activation>();
  }

  // Where it can, the adapter's product comes first. The base's GEMM then reads it while it
  // computes, and the other way round a small GEMM would wait for all those reads.
  void Forward(kernels::Matmul gemm, const Factors& f) {
    const Tensor t = Narrowed(gemm.a, f);
    const int64_t parts = std::ssize(f.runs);
    const bool has_form = parts <= 2 && f.runs[0].count * parts == gemm.c.cols &&
                          f.b.rows == gemm.c.cols && f.b.cols * parts == t.cols;
    if (has_form && Feeds<kernels::ActivationForward>(gemm))
      return Emit(kernels::AdaptedMatmul{gemm, t, f.b, parts});

    const bool leads = f.b.rows == gemm.c.cols && !gemm.bias && !gemm.accumulate;
    if (!leads) Emit(gemm);
    for (const AdaptedRun& run : f.runs) {
      Multiply({.a = run.InLowRank(t),
                .b = run.InB(f.b),
                .c = run.InOutput(gemm.c),
                .transpose_b = true,
                .accumulate = !leads});
    }
    gemm.accumulate = true;
    if (leads) Emit(gemm);
  }

  void InputGradient(kernels::Matmul gemm, const Factors& f) {
    const Tensor u = NarrowedGradient(gemm.a, f);
    if (Feeds<kernels::ActivationBackward>(gemm)) return Emit(kernels::AdaptedMatmul{gemm, u, f.a});
    Multiply({.a = u, .b = f.a, .c = gemm.c, .accumulate = std::exchange(gemm.accumulate, true)});
    Emit(gemm);
  }

  void WeightGradient(const kernels::Matmul& gemm, const Factors& f) {
    const auto add = [&](const Tensor& outputs, const Tensor& inputs, const Tensor& sum) {
      Multiply({.a = outputs, .b = inputs, .c = sum, .transpose_a = true, .accumulate = true});
    };
    for (const AdaptedRun& run : f.runs) {
      if (f.db) add(run.InOutput(gemm.a), run.InLowRank(Narrowed(gemm.b, f)), run.InB(f.db));
    }
    if (f.da) add(NarrowedGradient(gemm.a, f), gemm.b, f.da);
  }

  // The header's t.
  Tensor Narrowed(const Tensor& x, const Factors& f) {
    return Once(x, f.a, f, [&](const Tensor& t) {
      Multiply({.a = x, .b = f.a, .c = t, .transpose_b = true});
    });
  }

  // The header's u.
  Tensor NarrowedGradient(const Tensor& dy, const Factors& f) {
    return Once(dy, f.b, f, [&](const Tensor& u) {
      std::set<int64_t> begun;
      for (const AdaptedRun& run : f.runs) {
        Multiply({.a = run.InOutput(dy),
                  .b = run.InB(f.b),
                  .c = run.InLowRank(u),
                  .accumulate = !begun.insert(run.first_of_a).second});
      }
    });
  }

  // The scaled product of `rows` and a factor, which `fill` computes unless the node has it.
  template <class Fill>
  Tensor Once(const Tensor& rows, const Tensor& factor, const Factors& f, const Fill& fill) {
    Tensor& product = products_[{tape_.instructions[at_].origin.node, factor.buffer, rows.buffer,
                                 rows.offset, use_def_.ReachingDef(rows, at_)}];
    if (product) return product;
    product = tape_.buffers.New(rows.dtype, rows.rows, f.a.rows);
    fill(product);
    if (f.scale != 1) Emit(kernels::Scale{product, product, f.scale});
    return product;
  }

  // With room for as many rows as `like` has, and for results of that width, if any.
  kernels::ExpertAdapters AdaptersOf(const Parameter& base, const Tensor& like, int64_t width,
                                     bool with_gradients) {
    kernels::ExpertAdapters all;
    if (base.adapters.empty()) return all;
    for (size_t i = 0; const Parameter::Adapter& adapter : base.adapters) {
      const auto gradient = [&](int p) { return with_gradients ? tape_.gradients[p] : Tensor{}; };
      all.parts.at(i++) = {tape_.weights[adapter.a], tape_.weights[adapter.b], gradient(adapter.a),
                           gradient(adapter.b), AdaptedRunsOf(base, adapter, 0)[0].first_of_base};
      all.scale = adapter.scale;
    }
    const auto room = [&](int64_t cols) {
      const Tensor tensor = tape_.buffers.New(like.dtype, like.rows, cols);
      tape_.buffers.back().fill = tape_.buffers[like.buffer].fill;
      return tensor;
    };
    all.low = room(all.parts[0].b.cols);
    if (width > 0) all.wide = room(width);
    return all;
  }

  bool Expand(const kernels::GroupedMatmul& gemm) {
    const bool of_weights = gemm.IsWeightGradient();
    const Parameter* base = Adapted(of_weights ? Tensor(gemm.c) : Tensor(gemm.b));
    if (base == nullptr) return false;
    AdaptersOf(*base, gemm.a, of_weights ? 0 : gemm.c.cols, of_weights)
        .Expand(gemm, [&](const auto& kernel) { Emit(kernel); });
    return true;
  }

  template <class Activation>
  bool Expand(const kernels::ActivatedMatmul<Activation>& fused) {
    if (!Expand(fused.gemm)) return false;
    Emit(fused.activation);
    return true;
  }

  // A base without adapters is taken too, which spares it the room for its gradients.
  bool Expand(kernels::Experts overflow) {
    if (!bases_.contains(overflow.gate_up.values.buffer)) return false;
    overflow.dgate_up = overflow.ddown = {};
    const auto adapters = [&](const Tensor& weights) {
      return AdaptersOf(*bases_.at(weights.buffer), overflow.results,
                        std::max(overflow.results.cols, overflow.halves.wide.cols),
                        static_cast<bool>(overflow.dy));
    };
    Emit(kernels::AdaptedExperts{overflow, adapters(overflow.gate_up.values),
                                 adapters(overflow.down.values)});
    return true;
  }

  // Where a base's gradient ends a term of an exact sum, its adapters' gradients do.
  bool Expand(const kernels::Release& release) {
    const Parameter* base = Adapted(release.y);
    if (base == nullptr) return false;
    for (const Parameter::Adapter& adapter : base->adapters) {
      for (const int p : {adapter.a, adapter.b}) {
        if (tape_.gradients[p]) Emit(kernels::Release{tape_.gradients[p]});
      }
    }
    return true;
  }

  Tape& tape_;
  UseDef use_def_;
  std::map<int, const Parameter*> bases_;  // by the buffers of their weights and gradients
  // By the node, the factor's buffer, and the other operand's place and definition.
  std::map<std::tuple<int, int, int, int64_t, int>, Tensor> products_;
  Routine edited_;
  int at_ = 0;  // in the tape
  bool deterministic_ = false;
};

}  // namespace

void ApplyAdapters(const Graph& graph, Tape& tape) {
  if (std::ranges::any_of(graph.tensors, &LogicalTensor::is_adapter))
    AdapterRewriter(graph, tape).Run();
}

}  // namespace lockstep
