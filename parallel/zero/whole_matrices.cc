#include "parallel/zero/whole_matrices.h"

#include <algorithm>
#include <map>
#include <set>

#include "kernels/elementwise.h"

// The matrices go in rounds, the costliest first, and in a round each rank owns at most one. Only
// the first of a piece's replicas talks to the owner; a sum with zeros then brings the result to
// the others.
namespace lockstep {
namespace {

struct Held {
  int member = 0;  // of the stage
  Piece piece;     // whose views mean something only on that rank
};

struct Matrix {
  int64_t Cost() const { return rows * cols * std::min(rows, cols); }

  int64_t rows = 0;
  int64_t cols = 0;
  std::vector<Held> parts;
};

std::vector<Matrix> FindMatrices(const Mesh& mesh, const State& state,
                                 const PiecesOfRank& pieces_of, const Groups& own) {
  std::map<std::pair<int, int64_t>, Matrix> found;  // by tensor and first row
  for (int rank = 0; rank < mesh.ranks(); ++rank) {
    if (mesh.StageOf(rank) != own[Group::kPipeline].index) continue;
    const Groups groups = mesh.GroupsOf(rank);
    const bool first_of_experts = groups[Group::kExpertReplicas].index == 0 &&
                                  std::ranges::any_of(state.units, &Unit::routed);
    if (groups[Group::kReplicas].index != 0 && !first_of_experts) continue;
    for (const Piece& piece : pieces_of(rank)) {
      if (piece.matrix_rows == 0 || piece.replicas.index != 0) continue;
      Matrix& matrix = found[{piece.tensor, piece.matrix_first_row}];
      matrix.rows = piece.matrix_rows;
      matrix.cols = state.tensors[piece.tensor].cols;
      matrix.parts.push_back({groups[Group::kStage].index, piece});
    }
  }
  std::vector<Matrix> matrices;
  matrices.reserve(found.size());
  for (auto& [key, matrix] : found) matrices.push_back(std::move(matrix));
  std::ranges::stable_sort(matrices, std::greater(), &Matrix::Cost);
  return matrices;
}

class Round {
 public:
  Round(int member, Buffers& buffers) : member_(member), buffers_(buffers) {}

  void Own(const Matrix& matrix, const MatrixOptimizer& optimizer) {
    const Tensor whole = buffers_.New(DType::kF32, matrix.rows, matrix.cols);
    Routine handing_out;
    for (const auto& [holder, piece] : matrix.parts) {
      const Tensor place = whole.Rows(piece.first_row - piece.matrix_first_row, piece.rows)
                               .Cols(piece.first_col, piece.cols);
      const bool near = holder == member_;
      const Tensor dense = near ? piece.Of(&Trainable::gradients)
                                : buffers_.New(DType::kF32, piece.rows, piece.cols);
      if (piece.original) {
        if (!near) there_.Receive(dense, holder);
        work_.push_back(Instruction::Of(kernels::Copy{dense, place}));
      }
      handing_out.push_back(Instruction::Of(kernels::Copy{place, dense}));
      if (!near) back_.Send(dense, holder);
    }
    optimizer.Shape(whole, buffers_, work_);
    work_.insert(work_.end(), handing_out.begin(), handing_out.end());
  }

  void Lend(const Matrix& matrix, int owner) {
    for (const auto& [holder, piece] : matrix.parts) {
      if (holder != member_) continue;
      if (piece.original) there_.Send(piece.state.gradients, owner);
      back_.Receive(piece.state.gradients, owner);
    }
  }

  void AppendTo(Routine& routine) const {
    if (!there_.operands.empty()) routine.push_back(there_);
    routine.insert(routine.end(), work_.begin(), work_.end());
    if (!back_.operands.empty()) routine.push_back(back_);
  }

 private:
  int member_;
  Buffers& buffers_;
  Instruction there_ = Instruction::Exchange(Group::kStage);
  Routine work_;
  Instruction back_ = Instruction::Exchange(Group::kStage);
};

void ShareWithReplicas(const State& state, const Groups& groups, Routine& routine) {
  std::set<int> units;
  for (const Piece& piece : state.pieces) {
    if (piece.matrix_rows > 0 && piece.replicas.size > 1) units.insert(piece.unit);
  }
  for (const int index : units) {
    const Unit& unit = state.units[index];
    const Group replicas = unit.zero().replicas;
    if (groups[replicas].index != 0)
      routine.push_back(Instruction::Of(kernels::Zero{unit.own.gradients}));
    routine.push_back(
        Instruction::Of(Collective::kAllReduce, replicas, unit.own.gradients, unit.own.gradients));
  }
}

}  // namespace

void ShapeWholeMatrices(const MatrixOptimizer& optimizer, const Mesh& mesh, const State& state,
                        const PiecesOfRank& pieces_of, Program& program, Routine& routine) {
  const Membership& stage = program.groups[Group::kStage];
  const std::vector<Matrix> matrices = FindMatrices(mesh, state, pieces_of, program.groups);
  for (int first = 0; first < std::ssize(matrices); first += stage.size) {
    Round round(stage.index, program.buffers);
    const bool backwards =
        first / stage.size % 2 == 1;  // or the first ranks would always have more
    for (int i = 0; i < stage.size && first + i < std::ssize(matrices); ++i) {
      const int owner = backwards ? stage.size - 1 - i : i;
      owner == stage.index ? round.Own(matrices[first + i], optimizer)
                           : round.Lend(matrices[first + i], owner);
    }
    round.AppendTo(routine);
  }
  ShareWithReplicas(state, program.groups, routine);
}

}  // namespace lockstep
