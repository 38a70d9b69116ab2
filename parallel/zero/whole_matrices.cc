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
// and only a stack's owner finds its holders. The owner also keeps the stack's slots.
namespace lockstep {
namespace {

constexpr int64_t kElementsOfAStack = 1 << 26;  // unless one matrix is larger

struct Held {
  int member = 0;  // of the stage
  ShardRect rect;  // whose views mean something only on that rank
};

struct Matrix {
  int64_t Cost() const { return rows * cols * std::min(rows, cols); }
  std::vector<MatrixSlot> Slots() const { return steps->SlotsOfAMatrix(rows, cols); }

  MatrixId id;
  int64_t rows = 0;
  int64_t cols = 0;
  const WholeMatrixSteps* steps = nullptr;
  int expert = 0;  // for an expert's, its holders' place on the expert axis
  size_t parameter = 0;
  int64_t number = 0;
};

// Those of the whole model, by their shapes.
std::vector<Matrix> FindMatrices(const Graph& model, const std::vector<Policy>& policies,
                                 int expert_ranks = 1) {
  std::vector<Matrix> matrices;
  for (size_t p = 0; p < model.parameters.size(); ++p) {
    const std::vector<Parameter::Section>& sections = model.parameters[p].sections;
    for (size_t i = 0; i < sections.size(); ++i) {
      const auto& [tensor, first_row, axis] = sections[i];
      const Policy& policy = policies[tensor];
      if (!policy.trained() || policy.optimizer->whole_matrix() == nullptr) continue;
      matrices.push_back({{tensor, first_row},
                          axis.size(),
                          model.tensors[tensor].cols,
                          policy.optimizer->whole_matrix(),
                          static_cast<int>(i * expert_ranks / sections.size()),
                          p});
    }
  }
  std::ranges::sort(matrices, {}, [](const Matrix& m) { return std::tuple(m.rows, m.cols, m.id); });
  for (int64_t number = 0; Matrix & matrix : matrices) matrix.number = number++;
  return matrices;
}

std::vector<Matrix> MatricesOfStage(const Mesh& mesh, const State& state, const Graph& model) {
  std::vector<Matrix> matrices = FindMatrices(model, state.policies, mesh.expert);
  std::erase_if(matrices, [&](const Matrix& m) { return !state.weights[m.parameter]; });
  return matrices;
}

using Stack = std::span<const Matrix>;

// Each shape has a stack for every rank, if it can. Heights are powers of two, as counts of experts
// are, so that a stack seldom spans two layers.
std::vector<Stack> CutIntoStacks(Stack matrices, int ranks, bool one_by_one) {
  const int64_t most_elements = one_by_one ? 0 : kElementsOfAStack;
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

// Every second round goes backwards, or the first ranks would always have more.
int OwnerOfStack(int stack, int ranks) {
  return stack / ranks % 2 == 1 ? ranks - 1 - stack % ranks : stack % ranks;
}

// The elements that one slot of all a stack's matrices takes in the stack's room.
int64_t RoomOfSlot(Stack stack, const MatrixSlot& slot) {
  constexpr int64_t kAlignedElements = 64;
  return RoundUp(std::ssize(stack) * slot.rows * slot.cols, kAlignedElements);
}

std::vector<Tensor> SlotsInRoom(Stack stack, const Tensor& room) {
  std::vector<Tensor> views;
  for (int64_t at = 0; const MatrixSlot& slot : stack[0].Slots()) {
    const int64_t rows = std::ssize(stack) * slot.rows;
    views.push_back(room.Rows(at, rows * slot.cols).Reshaped(rows, slot.cols));
    at += RoomOfSlot(stack, slot);
  }
  return views;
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
  Round(int number, int member, const State& state, const StageRects& stage, Buffers& buffers)
      : member_(member), state_(state), stage_(stage), buffers_(buffers) {
    there_.round = 2 * number;
    back_.round = 2 * number + 1;
  }

  // `parts` has those of each matrix.
  void Own(Stack stack, const std::vector<std::vector<Held>>& parts) {
    const Tensor whole = RoomFor(stack, parts, /*may_stay=*/!stage_.one_by_one);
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
    Transform(stack, whole);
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
  // Offloaded slots come to the device once for all of the stack's kernels.
  void Transform(Stack stack, const Tensor& directions) {
    const auto found = state_.stack_rooms.find(stack[0].id);
    const Tensor kept = found == state_.stack_rooms.end() ? Tensor{} : found->second;
    const bool away = buffers_.IsOffloaded(kept);
    const Tensor room = away ? buffers_.New(kept.dtype, kept.rows, 1) : kept;
    MatrixStack matrices = {directions, SlotsInRoom(stack, room)};
    for (const Matrix& matrix : stack) {
      const auto& [tensor, first_row] = matrix.id;
      const uint64_t key = RandomKeyOfRows(state_.tensors[tensor], first_row, stage_.seed);
      matrices.labels.push_back({matrix.number, key});
    }
    if (away) work_.push_back(Instruction::Fetch(kept, room));
    stack[0].steps->Transform(matrices, buffers_, work_);
    if (!away) return;
    work_.push_back(Instruction::Put(room, kept));
    work_.push_back(Instruction::Of(kernels::Release{room}));
  }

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
  const State& state_;
  const StageRects& stage_;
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
    routine.push_back(Instruction::AllReduce(replicas, bucket.own.gradients));
  }
}

}  // namespace

int64_t MatrixSlotBytes(const Graph& model, const std::vector<Policy>& policies) {
  int64_t elements = 0;
  for (const Matrix& matrix : FindMatrices(model, policies)) {
    for (const MatrixSlot& slot : matrix.Slots()) elements += slot.rows * slot.cols;
  }
  return elements * SizeOf(DType::kF32);
}

// Every rank takes the most room that any needs, so that a stage's memory plans are equal.
void LayOutMatrixSlots(const Mesh& mesh, const StageRects& stage, bool offloaded, Program& program,
                       State& state) {
  std::map<MatrixId, std::vector<MatrixState>> states;
  for (const Matrix& matrix : FindMatrices(stage.model, state.policies)) {
    for (const MatrixSlot& slot : matrix.Slots()) states[matrix.id].push_back({matrix.id, slot});
  }
  if (states.empty()) return;

  const Membership& own = program.groups[Group::kStage];
  const std::vector<Matrix> matrices = MatricesOfStage(mesh, state, stage.model);
  const std::vector<Stack> stacks = CutIntoStacks(matrices, own.size, stage.one_by_one);
  std::vector<int64_t> used(own.size);
  std::vector<std::tuple<Stack, int64_t, int64_t>> owned;  // with the start and end of its room
  for (int i = 0; i < std::ssize(stacks); ++i) {
    const int owner = OwnerOfStack(i, own.size);
    const int64_t start = used[owner];
    for (const MatrixSlot& slot : stacks[i][0].Slots()) used[owner] += RoomOfSlot(stacks[i], slot);
    if (owner == own.index) owned.emplace_back(stacks[i], start, used[owner]);
  }
  if (const int64_t most = std::ranges::max(used); most > 0) {
    state.unshared.push_back(
        offloaded ? program.buffers.NewOffloaded(DType::kF32, most, 1, Role::kOptimizer)
                  : program.buffers.New(DType::kF32, most, 1, Role::kOptimizer));
  }
  for (const auto& [stack, start, end] : owned) {
    const Tensor room = state.unshared.back().Rows(start, end - start);
    state.stack_rooms[stack[0].id] = room;
    for (size_t slot = 0; const Tensor& of_all : SlotsInRoom(stack, room)) {
      for (int64_t i = 0; i < std::ssize(stack); ++i)
        states[stack[i].id][slot].values = of_all.Part(i, std::ssize(stack));
      ++slot;
    }
  }
  for (const auto& [id, slots] : states)
    state.matrix_states.insert(state.matrix_states.end(), slots.begin(), slots.end());
}

void TransformWholeMatrices(const Mesh& mesh, const State& state, const StageRects& stage,
                            Program& program, Routine& routine) {
  std::map<MatrixId, std::vector<ShardRect>> held;
  for (const ShardRect& rect : state.rects) {
    if (rect.matrix_rows > 0 && rect.replicas.index == 0)
      held[{rect.tensor, rect.matrix_first_row}].push_back(rect);
  }
  const Membership& own = program.groups[Group::kStage];
  const std::vector<Matrix> matrices = MatricesOfStage(mesh, state, stage.model);
  const auto parts_of = [&](Stack stack) {
    std::vector<std::vector<Held>> all;
    for (const Matrix& matrix : stack) {
      std::vector<Held>& parts = all.emplace_back(FindOthersParts(matrix, mesh, state, stage, own));
      for (const ShardRect& rect : held[matrix.id]) parts.push_back({own.index, rect});
      std::ranges::stable_sort(parts, {}, &Held::member);
    }
    return all;
  };
  const std::vector<Stack> stacks = CutIntoStacks(matrices, own.size, stage.one_by_one);
  for (int first = 0; first < std::ssize(stacks); first += own.size) {
    Round round(first / own.size, own.index, state, stage, program.buffers);
    for (int i = 0; i < own.size && first + i < std::ssize(stacks); ++i) {
      const Stack stack = stacks[first + i];
      const int owner = OwnerOfStack(first + i, own.size);
      if (owner == own.index) {
        round.Own(stack, parts_of(stack));
      } else {
        for (const Matrix& matrix : stack) round.Lend(held[matrix.id], owner);
      }
    }
    round.AppendTo(routine);
  }
  ShareWithReplicas(state, program.groups, routine);
}

}  // namespace lockstep
