#include "kernels/compression.h"
#include "kernels/elementwise.h"
#include "kernels/matmul.h"
#include "optim/compressor.h"

namespace lockstep {
namespace {

// Vogels et al.'s PowerSGD, with warm starts and error feedback. With M a node's gradient plus its
// residual, and the last step's Q:
//
//   P = the orthonormal rows of Σ Q·Mᵀ      Q = Σ P·M      gradient = Pᵀ·Q      residual = M -
//   Pᵀ·P·M
//
// A matrix that this would not halve travels whole, with the first sum.
class PowerSgd : public Compressor {
 public:
  explicit PowerSgd(int64_t rank) : rank_(rank) {}

  int64_t WarmRows(int64_t rows, int64_t cols, int nodes) const override {
    return nodes > 1 && 2 * rank_ * (rows + cols) <= rows * cols ? rank_ : 0;
  }
  bool starts_warm() const override { return true; }

  void Exchange(std::span<const NodeGradient> matrices, const SlowTier& tier,
                MatrixEmitter& e) const override {
    std::vector<Tensor> p_shapes;
    std::vector<Tensor> q_shapes;
    for (const NodeGradient& m : matrices) {
      p_shapes.push_back(m.warm_start ? Tensor::Dense(DType::kF32, rank_, m.gradient.rows)
                                      : m.gradient);
      q_shapes.push_back(m.warm_start);
    }
    const PackedMessage p(p_shapes, e);
    for (size_t i = 0; i < matrices.size(); ++i) FindP(matrices[i], p[i], e);
    tier.sum(p.whole());

    const PackedMessage q(q_shapes, e);
    for (size_t i = 0; i < matrices.size(); ++i) {
      if (matrices[i].warm_start) FindQ(matrices[i], p[i], q[i], e);
    }
    tier.sum(q.whole());

    for (size_t i = 0; const NodeGradient& m : matrices) {
      if (m.warm_start) {
        e.Product(TransposeOf(p[i]), q[i], 1, m.gradient);
        e.Emit(kernels::Copy{q[i], m.next_warm_start});
      } else {
        e.Emit(kernels::Copy{p[i], m.gradient});
      }
      ++i;
    }
  }

 private:
  // Leaves M as the next residual, unless the matrix travels whole.
  static void FindP(const NodeGradient& m, const Tensor& p, MatrixEmitter& e) {
    e.Emit(kernels::Add{m.gradient, m.residual, m.warm_start ? m.next_residual : p});
    if (!m.warm_start) return e.Emit(kernels::Zero{m.next_residual});
    const Tensor q = e.NewLike(m.warm_start);
    e.Emit(kernels::DrawEmptyRows{m.warm_start, q, m.key});
    e.Product(q, TransposeOf(m.next_residual), 1, p);
  }

  static void FindQ(const NodeGradient& m, const Tensor& p, const Tensor& q, MatrixEmitter& e) {
    e.Emit(kernels::GramSchmidt{p});
    e.Product(p, m.next_residual, 1, q);
    const Tensor negated = e.NewLike(q);
    e.Emit(kernels::Scale{q, negated, -1});
    e.Emit(kernels::Matmul{
        .a = p, .b = negated, .c = m.next_residual, .transpose_a = true, .accumulate = true});
  }

  int64_t rank_;
};

}  // namespace

std::unique_ptr<Compressor> NewPowerSgd(int64_t rank) { return std::make_unique<PowerSgd>(rank); }

}  // namespace lockstep
