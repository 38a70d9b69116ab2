#include "parallel/update.h"

#include "kernels/elementwise.h"
#include "kernels/reduce.h"

namespace lockstep {
namespace {

// The gradients that this rank counts, in as few runs as can be. What lies between two pieces is
// padding, whose gradient is zero.
std::vector<Tensor> CountedRuns(const State& state) {
  std::vector<Tensor> runs;
  bool open = false;
  for (const Piece& piece : state.pieces) {
    const Tensor& gradients = piece.state.gradients;
    if (piece.counted && open && runs.back().buffer == gradients.buffer) {
      runs.back().rows = (gradients.end() - runs.back().offset) / SizeOf(gradients.dtype);
    } else if (piece.counted) {
      runs.push_back(gradients);
    }
    open = piece.counted;
  }
  return runs;
}

}  // namespace

void SumTotals(const Job& job, const StepIo& io, Routine& routine) {
  if (job.mesh.ranks() == 1) return;
  routine.push_back(Instruction::Of(Collective::kAllReduce, Group::kWorld, io.totals, io.totals));
}

Routine UpdateRoutine(const Job& job, const State& state, const StepIo& io) {
  Routine routine;
  for (const Tensor& run : CountedRuns(state)) {
    routine.push_back(
        Instruction::Of(kernels::Sum{.x = run, .total = io.gradient_squares(), .squares = true}));
  }
  SumTotals(job, io, routine);
  for (const Unit& unit : state.units) {
    const Trainable matrices = unit.state.Rows(0, unit.matrix_size);
    const Trainable vectors =
        unit.state.Rows(unit.matrix_size, unit.state.masters.rows - unit.matrix_size);
    if (matrices.masters) routine.push_back(AdamWStep(job.settings.optimizer, io, matrices, true));
    if (vectors.masters) routine.push_back(AdamWStep(job.settings.optimizer, io, vectors, false));
  }
  return routine;
}

Routine PublishRoutine(const State& state) {
  Routine routine;
  for (const Unit& unit : state.units) {
    if (unit.state.masters == unit.state.weights) continue;
    routine.push_back(Instruction::Of(kernels::Copy{unit.state.masters, unit.state.weights}));
  }
  return routine;
}

}  // namespace lockstep
