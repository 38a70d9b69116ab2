#include "parallel/zero/whole_matrices.h"

#include <algorithm>
#include <map>
#include <set>

#include "kernels/elementwise.h"

// The matrices go in rounds, the costliest first, and in a round each rank owns at most one. Only
// the first of a rect's replicas talks to the owner; a sum with zeros then brings the result to
// the others.
namespace lockstep {
namespace {

struct Held {
  int member = 0;  // of the stage
  ShardRect rect;  // whose views mean something only on that rank
};

struct Matrix {
  int64_t Cost() const { return rows * cols * std::min(rows, cols); }

  int64_t rows = 0;
  int64_t cols = 0;
  const WholeMatrixSteps* steps = nullptr;
  std::vector<Held> parts;
};

std::vector<Matrix> FindMatrices(const Mesh& mesh, const State& state, const RectsOfRank& rects_of,
                                 const Groups& own) {
  std::map<std::pair<int, int64_t>, Matrix> found;  // by tensor and first row
  for (int rank = 0; rank < mesh.ranks(); ++rank) {
    if (mesh.StageOf(rank) != own[Group::kPipeline].index) continue;
    const Groups groups = mesh.GroupsOf(rank);
    const bool first_of_experts = groups[Group::kExpertReplicas].index == 0 &&
                                  std::ranges::any_of(state.buckets, &FlatBucket::routed);
    if (groups[Group::kReplicas].index != 0 && !first_of_experts) continue;
    for (const ShardRect& rect : rects_of(rank)) {
      if (rect.matrix_rows == 0 || rect.replicas.index != 0) continue;
      Matrix& matrix = found[{rect.tensor, rect.matrix_first_row}];
      matrix.rows = rect.matrix_rows;
      matrix.cols = state.tensors[rect.tensor].cols;
      matrix.steps = state.policies[rect.tensor].optimizer->whole_matrix();
      matrix.parts.push_back({groups[Group::kStage].index, rect});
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

  void Own(const Matrix& matrix) {
    const Tensor whole = buffers_.New(DType::kF32, matrix.rows, matrix.cols);
    Routine handing_out;
    for (const auto& [holder, rect] : matrix.parts) {
      const Tensor place = whole.Rows(rect.first_row - rect.matrix_first_row, rect.rows)
                               .Cols(rect.first_col, rect.cols);
      const bool near = holder == member_;
      const Tensor dense =
          near ? rect.Of(&Trainable::gradients) : buffers_.New(DType::kF32, rect.rows, rect.cols);
      if (rect.original) {
        if (!near) there_.Receive(dense, holder);
        work_.push_back(Instruction::Of(kernels::Copy{dense, place}));
      }
      handing_out.push_back(Instruction::Of(kernels::Copy{place, dense}));
      if (!near) back_.Send(dense, holder);
    }
    matrix.steps->Transform(whole, buffers_, work_);
    work_.insert(work_.end(), handing_out.begin(), handing_out.end());
  }

  void Lend(const Matrix& matrix, int owner) {
    for (const auto& [holder, rect] : matrix.parts) {
      if (holder != member_) continue;
      if (rect.original) there_.Send(rect.state.gradients, owner);
      back_.Receive(rect.state.gradients, owner);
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
  Instruction there_ = Instruction::SendRecv(Group::kStage);
  Routine work_;
  Instruction back_ = Instruction::SendRecv(Group::kStage);
};

void ShareWithReplicas(const State& state, const Groups& groups, Routine& routine) {
  std::set<int> buckets;
  for (const ShardRect& rect : state.rects) {
    if (rect.matrix_rows > 0 && rect.replicas.size > 1) buckets.insert(rect.bucket);
  }
  for (const int index : buckets) {
    const FlatBucket& bucket = state.buckets[index];
    const Group replicas = bucket.zero().replicas;
    if (groups[replicas].index != 0)
      routine.push_back(Instruction::Of(kernels::Zero{bucket.own.gradients}));
    routine.push_back(Instruction::Of(Collective::kAllReduce, replicas, bucket.own.gradients,
                                      bucket.own.gradients));
  }
}

}  // namespace

void TransformWholeMatrices(const Mesh& mesh, const State& state, const RectsOfRank& rects_of,
                            Program& program, Routine& routine) {
  const auto needs_them = [](const Policy& p) {
    return p.trained() && p.optimizer->whole_matrix();
  };
  if (std::ranges::none_of(state.policies, needs_them)) return;
  const Membership& stage = program.groups[Group::kStage];
  const std::vector<Matrix> matrices = FindMatrices(mesh, state, rects_of, program.groups);
  for (int first = 0; first < std::ssize(matrices); first += stage.size) {
    Round round(stage.index, program.buffers);
    const bool backwards =
        first / stage.size % 2 == 1;  // or the first ranks would always have more
    for (int i = 0; i < stage.size && first + i < std::ssize(matrices); ++i) {
      const int owner = backwards ? stage.size - 1 - i : i;
      owner == stage.index ? round.Own(matrices[first + i])
                           : round.Lend(matrices[first + i], owner);
    }
    round.AppendTo(routine);
  }
  ShareWithReplicas(state, program.groups, routine);
}

}  // namespace lockstep
