#include "compiler/passes/fp8.h"

#include <algorithm>
#include <map>
#include <tuple>
#include <utility>

#include "graph/use_def.h"
#include "kernels/block_matmul.h"
#include "kernels/fp8_blocks.h"
#include "kernels/matmul.h"

namespace lockstep {
namespace {

using kernels::Matmul;

// Replaces each GEMM that uses an FP8 weight, or finds its gradient. A subclass is a way of
// scaling.
class Fp8Caster {
 public:
  virtual ~Fp8Caster() = default;

  void Run() {
    std::map<int, Narrow> weights;  // by their buffer, and their gradient's
    for (size_t p = 0; p < tape_.amaxes.size(); ++p) {
      if (!tape_.amaxes[p]) continue;
      weights[tape_.weights[p].buffer] =
          weights[tape_.gradients[p].buffer] = {tape_.weights[p], tape_.amaxes[p]};
    }
    for (at_ = 0; at_ < std::ssize(tape_.instructions); ++at_) {
      const auto gemm = tape_.instructions[at_].As<Matmul>();
      if (gemm && weights.contains(gemm->b.buffer)) {
        const Narrow& weight = weights[gemm->b.buffer];
        gemm->transpose_b ? Forward(*gemm, weight) : InputGradient(*gemm, weight);
      } else if (gemm && weights.contains(gemm->c.buffer)) {
        WeightGradient(*gemm);
      } else {
        edited_.push_back(tape_.instructions[at_]);
      }
    }
    tape_.instructions = std::move(edited_);
  }

 protected:
  using Narrow = kernels::InBlocks;

  explicit Fp8Caster(Tape& tape) : tape_(tape), use_def_(tape.instructions) {}

  virtual void Forward(const Matmul& gemm, const Narrow& weight) = 0;
  virtual void InputGradient(const Matmul& gemm, const Narrow& weight) = 0;
  virtual void WeightGradient(const Matmul& gemm) = 0;

  int node() const { return tape_.instructions[at_].origin.node; }
  Buffers& buffers() { return tape_.buffers; }

  template <class K>
  void Emit(const K& kernel) {
    edited_.emplace_back(Instruction::Of(kernel)).origin = tape_.instructions[at_].origin;
  }

  // Has `room` written as one form of a cast. The node's first cast of a value also writes the form
  // that is wanted later. A form that is wanted twice, by a linear that is recomputed from a saved
  // input, is cast twice rather than saved.
  template <class Cast, class Form>
  void EmitCast(const Cast& without_forms, Form Cast::*form, const Form& room) {
    const Tensor& x = without_forms.x;
    const auto [entry, is_new] =
        casts_.try_emplace({node(), x.buffer, use_def_.ReachingDef(x, at_)});
    if (is_new || (*edited_[entry->second].template As<Cast>()).*form) {
      entry->second = edited_.size();
      Emit(without_forms);
    }
    Instruction& instruction = edited_[entry->second];
    Cast cast = *instruction.As<Cast>();
    cast.*form = room;
    const Origin origin = instruction.origin;
    instruction = Instruction::Of(cast);
    instruction.origin = origin;
  }

 private:
  Tape& tape_;
  UseDef use_def_;
  Routine edited_;
  int at_ = 0;  // in the tape
  // Positions in edited_, by the node, the source's buffer and its definition.
  std::map<std::tuple<int, int, int>, size_t> casts_;
};

class TensorScaling : public Fp8Caster {
 public:
  explicit TensorScaling(Tape& tape) : Fp8Caster(tape), scores_(tape.io.statistics) {}

 private:
  void Forward(const Matmul& gemm, const Narrow& weight) override {
    if (scores_) return MultiplyInBf16(gemm, weight);
    Multiply(gemm, Cast(gemm.a, DType::kE4M3, &kernels::Cast::y), weight);
  }
  void InputGradient(const Matmul& gemm, const Narrow& weight) override {
    const Narrow a = Cast(gemm.a, DType::kE5M2, &kernels::Cast::y);
    const Tensor& w = weight.values;
    const Tensor transposed = buffers().New(w.dtype, w.cols, w.rows, Role::kGathered);
    Emit(kernels::Cast{.x = w, .transposed = transposed});
    Multiply(gemm, a, {transposed, weight.amax});
  }
  void WeightGradient(const Matmul& gemm) override {
    const Narrow a = Cast(gemm.a, DType::kE5M2, &kernels::Cast::transposed);
    Multiply(gemm, a, Cast(gemm.b, DType::kE4M3, &kernels::Cast::transposed));
  }

  void Multiply(Matmul gemm, const Narrow& a, const Narrow& b) {
    std::tie(gemm.a, gemm.a_amax) = std::pair(a.values, a.amax);
    std::tie(gemm.b, gemm.b_amax) = std::pair(b.values, b.amax);
    gemm.transpose_a = false;
    gemm.transpose_b = true;
    Emit(gemm);
  }

  // One scale for a micro-batch's activations would tie a request's score to its neighbours.
  void MultiplyInBf16(Matmul gemm, const Narrow& weight) {
    gemm.b = buffers().New(DType::kBf16, weight.values.rows, weight.values.cols);
    Emit(kernels::Widen{weight.values, weight.amax, Tensor(gemm.b)});
    Emit(gemm);
  }

  Narrow Cast(const Tensor& x, DType type, kernels::Out kernels::Cast::*form) {
    Tensor& amax = amaxes_[{node(), type}];
    if (!amax) {
      amax = buffers().New(DType::kF32, 1, 1);
      Emit(kernels::ComputeAmax{x, amax});
    }
    const Tensor room = form == &kernels::Cast::y ? buffers().New(type, x.rows, x.cols)
                                                  : buffers().New(type, x.cols, x.rows);
    EmitCast(kernels::Cast{x, amax}, form, kernels::Out(room));
    return {room, amax};
  }

  bool scores_;
  std::map<std::pair<int, DType>, Tensor> amaxes_;  // by node
};

// All operands are E4M3, and no cast waits for an amax.
class BlockScaling : public Fp8Caster {
 public:
  explicit BlockScaling(Tape& tape) : Fp8Caster(tape) {}

 private:
  using CastBlocks = kernels::CastBlocks;
  using Form = kernels::BlockMatmul::Form;

  struct NewTensor {
    Tensor operator()(DType dtype, int64_t rows, int64_t cols) const {
      return buffers.New(dtype, rows, cols, role);
    }

    Buffers& buffers;
    Role role = Role::kPassing;
  };

  static kernels::RowGroups OneGroup(const Tensor& x) {
    return kernels::RowGroups::Equal(x.rows, 1);
  }

  void Forward(const Matmul& gemm, const Narrow& weight) override {
    Multiply(gemm, Form::kForward, Rows(gemm.a), weight);
  }
  void InputGradient(const Matmul& gemm, const Narrow& weight) override {
    const Narrow a = Rows(gemm.a);
    const CastBlocks cast = TransposeOfWeights(weight, 1, NewTensor{buffers(), Role::kGathered});
    Emit(cast);
    Multiply(gemm, Form::kInputGradient, a, cast.transposed);
  }
  void WeightGradient(const Matmul& gemm) override {
    const Narrow a = Transposed(gemm.a, kernels::BlockShape::k1x128);
    Multiply(gemm, Form::kWeightGradient, a, Transposed(gemm.b, kernels::BlockShape::k128x128));
  }

  void Multiply(const Matmul& gemm, Form form, const Narrow& a, const Narrow& b) {
    Emit(kernels::BlockMatmul{a, b, OneGroup(gemm.a), gemm.c, form, gemm.a.rows, gemm.accumulate,
                              gemm.bias, gemm.deterministic});
  }

  Narrow Rows(const Tensor& x) {
    const auto room = kernels::RoomForRows(x.rows, x.cols, NewTensor{buffers()});
    EmitCast(CastBlocks{.x = x, .groups = OneGroup(x)}, &CastBlocks::y, room);
    return room;
  }
  Narrow Transposed(const Tensor& x, kernels::BlockShape shape) {
    const auto room = RoomForTranspose(OneGroup(x), x.cols, shape, NewTensor{buffers()});
    EmitCast(CastBlocks{.x = x, .groups = OneGroup(x)}, &CastBlocks::transposed, room);
    return room;
  }
};

}  // namespace

void CastOperands(Fp8Scaling scaling, Tape& tape) {
  scaling == Fp8Scaling::kTensor ? TensorScaling(tape).Run() : BlockScaling(tape).Run();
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
