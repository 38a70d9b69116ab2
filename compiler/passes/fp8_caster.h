#pragma once

#include <map>
#include <tuple>
#include <utility>

#include "graph/tape.h"
#include "graph/use_def.h"
#include "kernels/fp8_blocks.h"
#include "kernels/matmul.h"

namespace lockstep {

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
      const auto gemm = tape_.instructions[at_].As<kernels::Matmul>();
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

  virtual void Forward(const kernels::Matmul& gemm, const Narrow& weight) = 0;
  virtual void InputGradient(const kernels::Matmul& gemm, const Narrow& weight) = 0;
  virtual void WeightGradient(const kernels::Matmul& gemm) = 0;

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

}  // namespace lockstep
