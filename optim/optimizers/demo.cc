#include <algorithm>

#include "kernels/compression.h"
#include "kernels/elementwise.h"
#include "kernels/momentum.h"
#include "optim/compressor.h"
#include "optim/optimizer.h"

namespace lockstep::optimizers::demo {
namespace {

// The two-dimensional DCT of a matrix's chunks. Coefficients have a row for each chunk.
class ChunkTransform {
 public:
  ChunkTransform(const Tensor& matrix, int64_t chunk, MatrixEmitter& e)
      : chunks_(matrix.rows, matrix.cols, chunk),
        e_(e),
        down_(e.New(chunks_.rows, chunks_.rows)),
        across_(e.New(chunks_.cols, chunks_.cols)) {
    e.Emit(kernels::CosineBasis{down_});
    e.Emit(kernels::CosineBasis{across_});
  }

  Tensor NewCoefficients() const { return e_.New(chunks_.count, chunks_.rows * chunks_.cols); }

  Tensor Forward(const Tensor& matrix) const {
    const Tensor half = e_.Product(e_.CutIntoBlocks(matrix, chunks_), TransposeOf(across_), 1);
    const Tensor all = e_.Product(Transposed(half), TransposeOf(down_), 1);
    return all.Reshaped(chunks_.count, all.size() / chunks_.count);
  }

  void Inverse(const Tensor& coefficients, const Tensor& matrix) const {
    const Tensor half =
        e_.Product(coefficients.Reshaped(chunks_.count * chunks_.cols, chunks_.rows), down_, 1);
    e_.JoinBlocks(e_.Product(Transposed(half), across_, 1), chunks_, matrix);
  }

 private:
  Tensor Transposed(const Tensor& blocks) const {
    const Tensor turned = e_.New(chunks_.count * blocks.cols, blocks.rows / chunks_.count);
    e_.Emit(kernels::TransposeBlocks{blocks, turned});
    return turned;
  }

  Blocking chunks_;
  MatrixEmitter& e_;
  Tensor down_;
  Tensor across_;
};

// Peng et al.'s Decoupled Momentum. Each node keeps a momentum of its own gradients, and moves the
// largest DCT coefficients of each chunk from it to the network. The weights follow the sign of
// what all nodes have sent.
// NOLINTNEXTLINE(misc-multiple-inheritance): the second is an interface with defaults
class DeMo : public Optimizer, Compressor {
 public:
  explicit DeMo(OptimizerSettings settings) : Optimizer({}), settings_(std::move(settings)) {}

  bool Takes(const LogicalTensor& tensor) const override {
    return tensor.form != LogicalTensor::kVector;
  }
  bool spans_tensors() const override { return true; }
  const Compressor* compressor() const override { return this; }

  void Exchange(std::span<const NodeGradient> matrices, const SlowTier& tier,
                MatrixEmitter& e) const override {
    std::vector<Tensor> shapes;
    for (const NodeGradient& m : matrices) {
      const Blocking chunks(m.gradient.rows, m.gradient.cols, settings_.demo_chunk);
      const int64_t picks = std::min(settings_.demo_top_k, chunks.rows * chunks.cols);
      shapes.push_back(Tensor::Dense(DType::kF32, chunks.count, 2 * picks));
    }
    const PackedMessage message(shapes, e);
    std::vector<ChunkTransform> transforms;
    for (size_t i = 0; const NodeGradient& m : matrices) {
      const ChunkTransform& dct = transforms.emplace_back(m.gradient, settings_.demo_chunk, e);
      e.Emit(kernels::Scale{m.residual, m.next_residual, static_cast<float>(settings_.demo_decay)});
      e.Emit(kernels::Copy{m.gradient, m.next_residual, /*accumulate=*/true});
      const Tensor coefficients = dct.Forward(m.next_residual);
      e.Emit(kernels::TakeLargest{coefficients, message[i++]});
      dct.Inverse(coefficients, m.next_residual);
    }

    const Tensor gathered = tier.gather(message.whole());
    for (size_t i = 0; i < matrices.size(); ++i) {
      const Tensor merged = transforms[i].NewCoefficients();
      e.Emit(kernels::MergePicks{message.InGathered(i, gathered), merged, e.NewLike(merged)});
      transforms[i].Inverse(merged, matrices[i].gradient);
    }
  }

  Instruction Step(const Trainable& state, const UpdateInputs& in) const override {
    return Instruction::Of(kernels::Descend{in.io.lr(), state.gradients, state.masters,
                                            state.narrow_weights(), in.options.lr_scale,
                                            in.options.weight_decay * in.options.lr_scale,
                                            /*by_sign=*/true});
  }

 private:
  OptimizerSettings settings_;
};

}  // namespace

std::unique_ptr<Optimizer> New(const OptimizerSettings& settings, DType /*dtype*/) {
  return std::make_unique<DeMo>(settings);
}

}  // namespace lockstep::optimizers::demo
