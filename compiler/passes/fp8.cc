#include "compiler/passes/fp8.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "compiler/passes/fp8_blocks.h"
#include "graph/use_def.h"
#include "kernels/fp8_blocks.h"
#include "kernels/matmul.h"

namespace lockstep {
namespace {

struct Narrow {
  Tensor values;
  Tensor amax;
};

class Caster {
 public:
  explicit Caster(Tape& tape) : tape_(tape), use_def_(tape.instructions) {
    for (size_t p = 0; p < tape.amaxes.size(); ++p) {
      if (!tape.amaxes[p]) continue;
      weights_[tape.weights[p].buffer] =
          weights_[tape.gradients[p].buffer] = {tape.weights[p], tape.amaxes[p]};
    }
  }

  void Run() {
    for (at_ = 0; at_ < std::ssize(tape_.instructions); ++at_) {
      const Instruction& instruction = tape_.instructions[at_];
      origin_ = instruction.origin;
      const auto gemm = instruction.As<kernels::Matmul>();
      if (gemm && weights_.contains(gemm->b.buffer)) {
        const bool forward = gemm->transpose_b;
        const Narrow a = Cast(gemm->a, forward ? DType::kE4M3 : DType::kE5M2, &kernels::Cast::y);
        const Narrow& weight = weights_[gemm->b.buffer];
        Multiply(*gemm, a, forward ? weight : Transpose(weight));
      } else if (gemm && weights_.contains(gemm->c.buffer)) {
        const Narrow a = Cast(gemm->a, DType::kE5M2, &kernels::Cast::transposed);
        Multiply(*gemm, a, Cast(gemm->b, DType::kE4M3, &kernels::Cast::transposed));
      } else {
        edited_.push_back(instruction);
      }
    }
    tape_.instructions = std::move(edited_);
  }

 private:
  template <class K>
  void Emit(const K& kernel) {
    edited_.emplace_back(Instruction::Of(kernel)).origin = origin_;
  }

  void Multiply(kernels::Matmul gemm, const Narrow& a, const Narrow& b) {
    std::tie(gemm.a, gemm.a_amax) = std::pair(a.values, a.amax);
    std::tie(gemm.b, gemm.b_amax) = std::pair(b.values, b.amax);
    gemm.transpose_a = false;
    gemm.transpose_b = true;
    Emit(gemm);
  }

  Narrow Transpose(const Narrow& weight) {
    const Tensor& x = weight.values;
    const Tensor transposed = tape_.buffers.New(x.dtype, x.cols, x.rows, Role::kGathered);
    Emit(kernels::Cast{.x = x, .transposed = transposed});
    return {transposed, weight.amax};
  }

  // The first cast of a value also writes the form that is wanted later. A form that is wanted
  // twice, by a linear that is recomputed from a saved input, is cast twice rather than saved.
  Narrow Cast(const Tensor& x, DType type, kernels::Out kernels::Cast::*form) {
    Tensor& amax = amaxes_[{origin_.node, type}];
    if (!amax) {
      amax = tape_.buffers.New(DType::kF32, 1, 1);
      Emit(kernels::ComputeAmax{x, amax});
    }
    const auto [entry, is_new] =
        casts_.try_emplace({amax.buffer, x.buffer, use_def_.ReachingDef(x, at_)});
    if (is_new || (*edited_[entry->second].As<kernels::Cast>()).*form) {
      entry->second = edited_.size();
      Emit(kernels::Cast{x, amax});
    }

    Instruction& instruction = edited_[entry->second];
    kernels::Cast cast = *instruction.As<kernels::Cast>();
    cast.*form = form == &kernels::Cast::y ? tape_.buffers.New(type, x.rows, x.cols)
                                           : tape_.buffers.New(type, x.cols, x.rows);
    const Origin origin = instruction.origin;
    instruction = Instruction::Of(cast);
    instruction.origin = origin;
    return {cast.*form, amax};
  }

  Tape& tape_;
  UseDef use_def_;
  Routine edited_;
  int at_ = 0;  // in the tape
  Origin origin_;
  std::map<int, Narrow> weights_;                   // by their buffer, and their gradient's
  std::map<std::pair<int, DType>, Tensor> amaxes_;  // by node
  // Positions in edited_, by the buffers of amax and source, and the source's definition.
  std::map<std::tuple<int, int, int>, size_t> casts_;
};

}  // namespace

void CastOperands(Fp8Scaling scaling, Tape& tape) {
  scaling == Fp8Scaling::kTensor ? Caster(tape).Run() : CastOperandsToBlocks(tape);
}

void TransposeWeightsOnce(Routine& routine) {
  const auto transposes = [](const Instruction& instruction) {
    const auto in_blocks = instruction.As<kernels::CastBlocks>();
    return (in_blocks ? !in_blocks->entries : instruction.As<kernels::Cast>() != nullptr) &&
           IsFp8(instruction.operands[0].tensor.dtype);
  };
  if (std::ranges::none_of(routine, transposes)) return;

  const UseDef use_def(routine);
  // The first transposition, by the weight's place and its definition.
  std::map<std::tuple<int, int64_t, int>, const Instruction*> first;
  std::map<int, int> renamed;
  Routine edited;
  for (int at = 0; at < std::ssize(routine); ++at) {
    if (transposes(routine[at])) {
      const std::vector<Operand>& own = routine[at].operands;
      const Tensor& x = own[0].tensor;
      const auto [entry, is_new] =
          first.try_emplace({x.buffer, x.offset, use_def.ReachingDef(x, at)}, &routine[at]);
      for (size_t i = 0; i < own.size(); ++i) {
        if (own[i].written)
          renamed[own[i].tensor.buffer] = entry->second->operands[i].tensor.buffer;
      }
      if (!is_new) continue;
    }
    for (Operand& operand : edited.emplace_back(routine[at]).operands) {
      const auto found = renamed.find(operand.tensor.buffer);
      if (found != renamed.end()) operand.tensor.buffer = found->second;
    }
  }
  routine = std::move(edited);
}

}  // namespace lockstep
