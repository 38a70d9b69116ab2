#include "compiler/passes/fp8_blocks.h"

#include <map>
#include <tuple>

#include "graph/use_def.h"
#include "kernels/block_matmul.h"

namespace lockstep {
namespace {

using kernels::BlockShape;
using kernels::CastBlocks;
using kernels::InBlocks;
using kernels::RowGroups;

class BlockCasts {
 public:
  explicit BlockCasts(Tape& tape) : tape_(tape), use_def_(tape.instructions) {
    for (size_t p = 0; p < tape.amaxes.size(); ++p) {
      if (!tape.amaxes[p]) continue;
      weights_[tape.weights[p].buffer] =
          weights_[tape.gradients[p].buffer] = {tape.weights[p], tape.amaxes[p]};
    }
  }

  void Run() {
    using Form = kernels::BlockMatmul::Form;
    for (at_ = 0; at_ < std::ssize(tape_.instructions); ++at_) {
      const auto gemm = tape_.instructions[at_].As<kernels::Matmul>();
      if (gemm && weights_.contains(gemm->b.buffer)) {
        const InBlocks a = Rows(gemm->a);
        const InBlocks& weight = weights_[gemm->b.buffer];
        gemm->transpose_b ? Multiply(*gemm, Form::kForward, a, weight)
                          : Multiply(*gemm, Form::kInputGradient, a, Transpose(weight));
      } else if (gemm && weights_.contains(gemm->c.buffer)) {
        const InBlocks a = Transposed(gemm->a, BlockShape::k1x128);
        Multiply(*gemm, Form::kWeightGradient, a, Transposed(gemm->b, BlockShape::k128x128));
      } else {
        edited_.push_back(tape_.instructions[at_]);
      }
    }
    tape_.instructions = std::move(edited_);
  }

 private:
  struct NewTensor {
    Tensor operator()(DType dtype, int64_t rows, int64_t cols) const {
      return buffers.New(dtype, rows, cols, role);
    }

    Buffers& buffers;
    Role role = Role::kPassing;
  };

  template <class K>
  void Emit(const K& kernel) {
    edited_.emplace_back(Instruction::Of(kernel)).origin = tape_.instructions[at_].origin;
  }

  void Multiply(const kernels::Matmul& gemm, kernels::BlockMatmul::Form form, const InBlocks& a,
                const InBlocks& b) {
    Emit(kernels::BlockMatmul{a, b, RowGroups::Equal(gemm.a.rows, 1), gemm.c, form, gemm.a.rows,
                              gemm.accumulate, gemm.bias, gemm.deterministic});
  }

  InBlocks Transpose(const InBlocks& weight) {
    const CastBlocks cast =
        TransposeOfWeights(weight, 1, NewTensor{tape_.buffers, Role::kGathered});
    Emit(cast);
    return cast.transposed;
  }
  InBlocks Rows(const Tensor& x) {
    return Cast(x, &CastBlocks::y, kernels::RoomForRows(x.rows, x.cols, NewTensor{tape_.buffers}));
  }
  InBlocks Transposed(const Tensor& x, BlockShape shape) {
    return Cast(
        x, &CastBlocks::transposed,
        RoomForTranspose(RowGroups::Equal(x.rows, 1), x.cols, shape, NewTensor{tape_.buffers}));
  }

  // The first cast of a value also writes the form that is wanted later. A form that is wanted
  // twice, by a linear that is recomputed from a saved input, is cast twice rather than saved.
  InBlocks Cast(const Tensor& x, kernels::OutBlocks CastBlocks::*form,
                const kernels::OutBlocks& room) {
    const auto [entry, is_new] = casts_.try_emplace(
        {tape_.instructions[at_].origin.node, x.buffer, use_def_.ReachingDef(x, at_)});
    if (is_new || (*edited_[entry->second].As<CastBlocks>()).*form) {
      entry->second = edited_.size();
      Emit(CastBlocks{.x = x, .groups = RowGroups::Equal(x.rows, 1)});
    }
    Instruction& instruction = edited_[entry->second];
    CastBlocks cast = *instruction.As<CastBlocks>();
    cast.*form = room;
    const Origin origin = instruction.origin;
    instruction = Instruction::Of(cast);
    instruction.origin = origin;
    return room;
  }

  Tape& tape_;
  UseDef use_def_;
  Routine edited_;
  int at_ = 0;                       // in the tape
  std::map<int, InBlocks> weights_;  // by their buffer, and their gradient's
  // Positions in edited_, by the node, the source's buffer and its definition.
  std::map<std::tuple<int, int, int>, size_t> casts_;
};

}  // namespace

void CastOperandsToBlocks(Tape& tape) { BlockCasts(tape).Run(); }

}  // namespace lockstep
