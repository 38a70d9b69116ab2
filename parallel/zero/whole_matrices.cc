#include "parallel/zero/whole_matrices.h"

#include <algorithm>
#include <bit>
#include <map>
#include <set>
#include <span>
#include <tuple>
#include <vector>

#include "kernels/elementwise.h"

// Matrices of one shape are transformed in stacks. The stacks go in rounds, the costliest first,
// and in a round each rank owns at most one. Only the first of a rect's replicas talks to the
// owner; a sum with zeros then brings the result to the others. The rounds follow from the model,
// and only a stack's owner finds its holders.
namespace lockstep {
namespace {

constexpr int64_t kElementsOfAStack = 1 << 26;  // unless one matrix is larger

struct Held {
  int member = 0;  // of the stage
  ShardRect rect;  // whose views mean something only on that rank
};

struct Matrix {
  int64_t Cost() const { return rows * cols * std::min(rows, cols); }

  MatrixId id;
  int64_t rows = 0;
  int64_t cols = 0;
  const WholeMatrixSteps* steps = nullptr;
  int expert = 0;  // for an expert's, its holders' place on the expert axis
};

std::vector<Matrix> FindMatrices(const Mesh& mesh, const State& state, const Graph& model) {
  std::vector<Matrix> matrices;
  for (size_t p = 0; p < model.parameters.size(); ++p) {
    if (!state.weights[p]) continue;  // of another stage
    const std::vector<Parameter::Section>& sections = model.parameters[p].sections;
    for (size_t i = 0; i < sections.size(); ++i) {
      const auto& [tensor, first_row, axis] = sections[i];
      const Policy& policy = state.policies[tensor];
      if (!policy.trained() || policy.optimizer->whole_matrix() == nullptr) continue;
      matrices.push_back({{tensor, first_row},
                          axis.size(),
                          state.tensors[tensor].cols,
                          policy.optimizer->whole_matrix(),
                          static_cast<int>(i * mesh.expert / sections.size())});
    }
  }
  std::ranges::sort(matrices, {}, [](const Matrix& m) { return std::tuple(m.rows, m.cols, m.id); });
  return matrices;
}

using Stack = std::span<const Matrix>;

// Each shape has a stack for every rank, if it can. Heights are powers of two, as counts of experts
// are, so that a stack seldom spans two layers.
std::vector<Stack> CutIntoStacks(Stack matrices, int ranks, int64_t most_elements) {
  std::vector<Stack> stacks;
  for (auto begin = matrices.begin(); begin != matrices.end();) {
    const auto end = std::find_if(begin, matrices.end(), [&](const Matrix& m) {
      return m.rows != begin->rows || m.cols != begin->cols || m.steps != begin->steps;
    });
    const int64_t most =
        std::min((end - begin) / ranks, most_elements / (begin->rows * begin->cols));
    const auto height = static_cast<int64_t>(std::bit_floor<uint64_t>(std::max<int64_t>(most, 1)));
    while (begin != end) begin = stacks.emplace_back(begin, std::min(height, end - begin)).end();
  }
  std::ranges::stable_sort(stacks, {}, [](Stack s) { return -std::ssize(s) * s[0].Cost(); });
  return stacks;
}

// Among the ranks with one share of the model, the index of the first that updates shard `shard`.
// The shards nest with the weights' outermost, and the ranks with the weights' innermost.
int HolderOfShard(int shard, const Shards& shards) {
  const int of_weights = shards.optimizer / shards.weights;
  const int of_gradients = shards.optimizer / shards.gradients;
  return shard / of_weights + shard % of_weights / of_gradients * shards.weights +
         shard % of_gradients * shards.gradients;
}

// The parts that other members hold, without their replicas. `own` is this rank in its stage.
std::vector<Held> FindOthersParts(const Matrix& matrix, const Mesh& mesh, const State& state,
                                  const StageRects& stage, const Membership& own) {
  const bool routed = state.tensors[matrix.id.first].lives_with_experts();
  const int stride = routed ? mesh.expert_group() : mesh.tensor;
  const int shares = routed ? mesh.expert_tensor : mesh.tensor;
  const int first = routed ? matrix.expert * shares : 0;
  std::vector<Held> parts;
  for (int share = first; share < first + shares; ++share) {
    const auto& [whole, at, length] = stage.shares_of(own.leader + share).at(matrix.id);
    for (int64_t shard = at / length; shard * length < at + whole.rows * whole.cols; ++shard) {
      const int member = share + stride * HolderOfShard(static_cast<int>(shard),
                                                        routed ? mesh.expert_shards : mesh.shards);
      if (member == own.index) continue;
      for (const ShardRect& rect : whole.Cut(shard * length - at, length))
        parts.push_back({member, rect});
    }
  }
  return parts;
}

class Round {
 public:
  Round(int number, int member, Buffers& buffers) : member_(member), buffers_(buffers) {
    there_.round = 2 * number;
    back_.round = 2 * number + 1;
  }

  // `parts` has those of each matrix.
  void Own(Stack stack, const std::vector<std::vector<Held>>& parts, bool may_stay) {
    const Tensor whole = RoomFor(stack, parts, may_stay);
    Routine handing_out;
    for (int64_t i = 0; i < std::ssize(stack); ++i) {
      for (const auto& [holder, rect] : parts[i]) {
        const Tensor place = whole.Part(i, std::ssize(stack))
                                 .Rows(rect.first_row - rect.matrix_first_row, rect.rows)
                                 .Cols(rect.first_col, rect.cols);
        const bool near = holder == member_;
        const Tensor dense =
            near ? rect.Of(&Trainable::gradients) : buffers_.New(DType::kF32, rect.rows, rect.cols);
        if (dense == place) continue;
        if (rect.original) {
          if (!near) there_.Receive(dense, holder);
          work_.push_back(Instruction::Of(kernels::Copy{dense, place}));
        }
        handing_out.push_back(Instruction::Of(kernels::Copy{place, dense}));
        if (!near) back_.Send(dense, holder);
      }
    }
    stack[0].steps->Transform(whole, std::ssize(stack), buffers_, work_);
    work_.insert(work_.end(), handing_out.begin(), handing_out.end());
  }

  void Lend(const std::vector<ShardRect>& own, int owner) {
    for (const ShardRect& rect : own) {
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
  // The gradients themselves, if they may stay, this rank alone has them, and they lie as a stack
  // does.
  Tensor RoomFor(Stack stack, const std::vector<std::vector<Held>>& parts, bool may_stay) {
    Tensor joined;
    for (const std::vector<Held>& of_matrix : parts) {
      const bool alone = may_stay && of_matrix.size() == 1 && of_matrix[0].member == member_;
      joined = alone ? joined.StackedOn(of_matrix[0].rect.Of(&Trainable::gradients)) : Tensor{};
      if (!joined)
        return buffers_.New(DType::kF32, std::ssize(stack) * stack[0].rows, stack[0].cols);
    }
    return joined;
  }

  int member_;
  Buffers& buffers_;
  Instruction there_ = Instruction::SendRecv(Group::kStage);
  Routine work_;
  Instruction back_ = Instruction::SendRecv(Group::kStage);
};

// Shards without a rect of a matrix are summed too, so that all replicas communicate in one order.
void ShareWithReplicas(const State& state, const Groups& groups, Routine& routine) {
  std::set<int> buckets;
  for (const auto& [id, share] : state.matrices) {
    if (share.rect.replicas.size > 1) buckets.insert(share.rect.bucket);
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

void TransformWholeMatrices(const Mesh& mesh, const State& state, const StageRects& stage,
                            Program& program, Routine& routine) {
  std::map<MatrixId, std::vector<ShardRect>> held;
  for (const ShardRect& rect : state.rects) {
    if (rect.matrix_rows > 0 && rect.replicas.index == 0)
      held[{rect.tensor, rect.matrix_first_row}].push_back(rect);
  }
  const Membership& own = program.groups[Group::kStage];
  const std::vector<Matrix> matrices = FindMatrices(mesh, state, stage.model);
  const auto parts_of = [&](Stack stack) {
    std::vector<std::vector<Held>> all;
    for (const Matrix& matrix : stack) {
      std::vector<Held>& parts = all.emplace_back(FindOthersParts(matrix, mesh, state, stage, own));
      for (const ShardRect& rect : held[matrix.id]) parts.push_back({own.index, rect});
      std::ranges::stable_sort(parts, {}, &Held::member);
    }
    return all;
  };
  const std::vector<Stack> stacks =
      CutIntoStacks(matrices, own.size, stage.one_by_one ? 0 : kElementsOfAStack);
  for (int first = 0; first < std::ssize(stacks); first += own.size) {
    Round round(first / own.size, own.index, program.buffers);
    const bool backwards = first / own.size % 2 == 1;  // or the first ranks would always have more
    for (int i = 0; i < own.size && first + i < std::ssize(stacks); ++i) {
      const Stack stack = stacks[first + i];
      const int owner = backwards ? own.size - 1 - i : i;
      if (owner == own.index) {
        round.Own(stack, parts_of(stack), /*may_stay=*/!stage.one_by_one);
      } else {
        for (const Matrix& matrix : stack) round.Lend(held[matrix.id], owner);
      }
    }
    round.AppendTo(routine);
  }
  ShareWithReplicas(state, program.groups, routine);
}

}  // namespace lockstep
