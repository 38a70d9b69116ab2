#include "parallel/zero/state.h"

#include <algorithm>
#include <map>
#include <tuple>
#include <utility>

#include "core/hash.h"
#include "core/text.h"
#include "kernels/fp8_moments.h"
#include "kernels/nf4.h"

namespace lockstep {
namespace {

constexpr int64_t kAlignment = 64;  // elements, of a parameter and of a shard
static_assert(kAlignment % kernels::kMomentGroup == 0, "no shard may cut a group of moments");
// The most that an update takes at once of state that may be offloaded.
constexpr int64_t kElementsOfARun = 1 << 24;

class StateLayout {
 public:
  StateLayout(const Graph& graph, const std::vector<Policy>& policies,
              const std::vector<bool>& own_layers, const Groups& groups,
              const MemorySettings& memory, Buffers& buffers, DType sums)
      : graph_(graph),
        own_layers_(own_layers),
        groups_(groups),
        memory_(memory),
        buffers_(buffers),
        sums_(sums),
        state_{.tensors = graph.tensors, .policies = policies},
        spans_tensors_(std::ranges::all_of(policies, [](const Policy& p) {
          return !p.trained() || (p.optimizer->spans_tensors() && !p.optimizer->whole_matrix());
        })) {
    state_.weights.resize(graph.parameters.size());
    state_.gradients.resize(graph.parameters.size());
    state_.amaxes.resize(graph.parameters.size());
  }

  State Run() && {
    for (const auto& [key, members] : GroupIntoBuckets())
      graph_.parameters[members[0]].rule ? AddUntrained(members[0]) : AddBucket(members);
    return std::move(state_);
  }

 private:
  // The parameters of each bucket, by its layer, its kind, whether it is frozen, its owner and
  // whether it is in NF4.
  using Members =
      std::map<std::tuple<int, int, bool, LogicalTensor::Owner, bool>, std::vector<int>>;

  using SlotId = std::tuple<std::string, DType, int64_t>;
  static SlotId IdOf(const Slot& slot) { return {slot.name, slot.dtype, slot.group}; }

  // The buffer of one slot in a bucket. If some tensors lack the slot, the others' rects lie in it
  // end to end.
  struct SlotRoom {
    Tensor buffer;
    bool packed = false;
    int64_t used = 0;
  };

  bool IsVector(const Parameter& p) const {
    return graph_.TensorOf(p).form == LogicalTensor::kVector;
  }
  bool IsExpert(const Parameter& p) const { return graph_.TensorOf(p).lives_with_experts(); }

  // The elements that a bucket has for each of the parameter's rows, and for all.
  static int64_t HeldCols(const Parameter& p) {
    return p.in_nf4 ? kernels::nf4::WordsOfARow(p.cols.start(), p.cols.size()) : p.cols.size();
  }
  static int64_t HeldSize(const Parameter& p) { return p.rows() * HeldCols(p); }

  // Vectors are too small to be worth a collective for each layer.
  Members GroupIntoBuckets() const {
    constexpr int kAllLayers = -1;
    // The kinds lie below the index of any parameter that is alone.
    enum : int { kRoutedInFp8 = -4, kInFp8, kRouted, kOthers };
    Members buckets;
    std::vector<bool> seen(graph_.parameters.size());
    for (const Node& node : graph_.nodes) {
      for (const int p : graph_.AllParametersOf(node)) {
        if (seen[p] || !own_layers_[node.layer]) continue;
        seen[p] = true;
        const Parameter& parameter = graph_.parameters[p];
        const bool alone = parameter.row_axis().kind == Axis::kVocab || parameter.rule;
        const int together = IsFp8(parameter.dtype) ? (IsExpert(parameter) ? kRoutedInFp8 : kInFp8)
                                                    : (IsExpert(parameter) ? kRouted : kOthers);
        const int layer = IsVector(parameter) ? kAllLayers : node.layer;
        buckets[{layer, alone ? p : together, parameter.frozen, graph_.TensorOf(parameter).owner,
                 parameter.in_nf4}]
            .push_back(p);
      }
    }
    // What all tensor ranks must sum comes first, so that one collective does it.
    for (auto& [key, members] : buckets) {
      std::stable_partition(members.begin(), members.end(), [&](int p) {
        const Parameter& parameter = graph_.parameters[p];
        return parameter.partial_gradient &&
               CopiesOf(parameter, parameter.row_axis()) == Group::kTensor;
      });
    }
    return buckets;
  }

  // The tensor ranks that hold the same section, if others do.
  std::optional<Group> CopiesOf(const Parameter& parameter, const Axis& rows) const {
    const bool plain = rows.kind == Axis::kPlain && parameter.cols.kind == Axis::kPlain;
    const bool copied_head =
        rows.kind == Axis::kKvHeads && rows.total < groups_[Group::kTensor].size;
    const Group splitters = IsExpert(parameter) ? Group::kExpertTensor : Group::kTensor;
    const Group group = plain ? splitters : Group::kKeyValue;
    if ((!plain && !copied_head) || groups_[group].size == 1) return std::nullopt;
    return group;
  }

  void AddUntrained(int p) {
    const Parameter& parameter = graph_.parameters[p];
    const Tensor values = buffers_.New(DType::kF32, parameter.rows(), 1, Role::kWeights);
    const auto [weights, gradients, optimizer, replicas] = ShardGroups::Dense();
    const bool first =
        std::ranges::all_of(std::array{Group::kTensor, weights, gradients, optimizer, replicas},
                            [&](Group group) { return groups_[group].index == 0; });
    state_.weights[p] = values;
    state_.untrained.push_back({values, parameter.frozen ? nullptr : parameter.rule});
    if (graph_.TensorOf(parameter).fixed()) {
      state_.fixed.push_back({.tensor = parameter.sections[0].tensor,
                              .rows = values.rows,
                              .cols = 1,
                              .weights = values});
      return;
    }
    state_.rects.push_back({.tensor = parameter.sections[0].tensor,
                            .rows = values.rows,
                            .cols = 1,
                            .state = {.weights = values, .masters = values},
                            .original = first});
  }

  void AddBucket(const std::vector<int>& members) {
    int64_t size = 0;
    for (const int p : members) size += RoundUp(HeldSize(graph_.parameters[p]), kAlignment);
    FlatBucket& bucket =
        state_.buckets.emplace_back(NewBucket(graph_.parameters[members[0]], size));
    bucket.tied = std::ranges::any_of(graph_.nodes, [&](const Node& node) {
      return !own_layers_[node.layer] && std::ranges::count(node.parameters, members[0]) > 0;
    });
    AddSlots(members, bucket);
    int64_t at = 0;
    for (const int p : members) {
      const Parameter& parameter = graph_.parameters[p];
      state_.weights[p] = bucket.whole.weights.Rows(at, HeldSize(parameter));
      if (!bucket.frozen) state_.gradients[p] = bucket.whole.gradients.Rows(at, parameter.size());
      bucket.fixed ? AddFixedRects(parameter, at, bucket) : AddSections(parameter, at, bucket);
      if (IsFp8(parameter.dtype)) AddAmax(p, at, bucket);
      at += RoundUp(HeldSize(parameter), kAlignment);
    }
  }

  // The vectors are too small to be worth offloading.
  Tensor NewState(const FlatBucket& bucket, DType dtype, int64_t count, Role role) {
    const bool away = !bucket.vectors && memory_.Offloads(kRoleNames[static_cast<int>(role)]);
    return away ? buffers_.NewOffloaded(dtype, count, 1, role)
                : buffers_.New(dtype, count, 1, role);
  }

  FlatBucket NewBucket(const Parameter& first, int64_t elements) {
    FlatBucket b = {.vectors = IsVector(first),
                    .routed = IsExpert(first),
                    .in_blocks = first.in_blocks,
                    .frozen = first.frozen,
                    .fixed = graph_.TensorOf(first).fixed()};
    const ShardGroups zero = b.zero();
    const int64_t weight_parts = groups_[zero.weights].size;
    const int64_t gradient_parts = weight_parts * groups_[zero.gradients].size;
    const int64_t parts = gradient_parts * groups_[zero.optimizer].size;
    const int64_t size = RoundUp(elements, parts * kAlignment);
    const auto whole = [&](const Tensor& kept) {
      return kept.rows == size && !buffers_.IsOffloaded(kept)
                 ? kept
                 : buffers_.New(kept.dtype, size, 1, Role::kGathered);
    };
    b.kept.weights =
        NewState(b, first.in_nf4 ? DType::kI32 : first.dtype, size / weight_parts, Role::kWeights);
    b.whole.weights = whole(b.kept.weights);
    b.own.weights =
        groups_.OwnPart(zero.optimizer, groups_.OwnPart(zero.gradients, b.kept.weights));
    if (b.fixed) return b;
    if (!b.frozen) {
      b.kept.gradients = buffers_.New(sums_, size / gradient_parts, 1, Role::kGradients);
      b.whole.gradients = whole(b.kept.gradients);
      b.own.gradients = groups_.OwnPart(zero.optimizer, b.kept.gradients);
      b.own.gradients.dtype = DType::kF32;
    }
    b.own.masters = first.dtype == DType::kF32
                        ? b.own.weights
                        : NewState(b, DType::kF32, size / parts, Role::kOptimizer);
    return b;
  }

  // Every rank takes the most room that any could need, so that replicas' memory plans are equal.
  void AddSlots(const std::vector<int>& members, FlatBucket& bucket) {
    const Policy& first = state_.policies[graph_.parameters[members[0]].sections[0].tensor];
    bool uniform = true;
    int64_t elements = 0;
    std::map<SlotId, int64_t> wanted;  // for so many elements
    for (const int p : members) {
      for (const Parameter::Section& section : graph_.parameters[p].sections) {
        const Policy& policy = state_.policies[section.tensor];
        const int64_t size = section.axis.size() * graph_.parameters[p].cols.size();
        uniform &= policy == first;
        elements += size;
        for (const Slot& slot : policy.slots()) wanted[IdOf(slot)] += size;
      }
    }
    rooms_.clear();
    const int64_t own = bucket.own.masters.rows;
    for (const auto& [id, need] : wanted) {
      const auto& [name, dtype, group] = id;
      const bool packed = need < elements;
      bucket.slots.push_back(
          NewState(bucket, dtype, (packed ? std::min(own, need) : own) / group, Role::kOptimizer));
      rooms_[id] = {bucket.slots.back(), packed};
    }
    if (!uniform || !spans_tensors_ || !first.trained()) return;
    bucket.policy = first;
    for (const Slot& slot : first.slots()) bucket.own.slots.push_back(rooms_[IdOf(slot)].buffer);
  }

  // The element of the bucket at which this rank's own part starts.
  int64_t OwnStart(const FlatBucket& bucket) const {
    const ShardGroups zero = bucket.zero();
    int64_t part = 0;
    for (const Group g : {zero.weights, zero.gradients, zero.optimizer}) {
      part = part * groups_[g].size + groups_[g].index;
    }
    return part * bucket.own.weights.rows;
  }

  // Parameter `p` starts at element `at` of the bucket.
  void AddAmax(int p, int64_t at, FlatBucket& bucket) {
    const auto own = [&](int64_t element) {
      return std::clamp<int64_t>(element - OwnStart(bucket), 0, bucket.own.masters.rows);
    };
    const Parameter& parameter = graph_.parameters[p];
    state_.amaxes[p] = parameter.NewAmax(buffers_);
    bucket.scaled.push_back({state_.amaxes[p],
                             bucket.own.Rows(own(at), own(at + parameter.size()) - own(at)),
                             OwnStart(bucket) + own(at) - at, parameter.rows() / parameter.matrices,
                             parameter.cols.size()});
  }

  // The parameter starts at element `at` of the bucket.
  void AddSections(const Parameter& parameter, int64_t at, FlatBucket& bucket) {
    for (const Parameter::Section& section : parameter.sections) {
      const std::optional<Group> copies = CopiesOf(parameter, section.axis);
      const Policy& policy = state_.policies[section.tensor];
      const bool whole_matrix = policy.trained() && policy.optimizer->whole_matrix() != nullptr;
      const ShardRect whole = {
          .tensor = section.tensor,
          .first_row = section.first_row + section.axis.start(),
          .first_col = parameter.cols.start(),
          .rows = section.axis.size(),
          .cols = parameter.cols.size(),
          .original = (!copies || groups_[*copies].index == 0) &&
                      (!bucket.tied || groups_[Group::kEnds].index == 0),
          .replicas = groups_[bucket.zero().replicas],
          .routed = bucket.routed,
          .bucket = static_cast<int>(&bucket - state_.buckets.data()),
          .matrix_first_row = section.first_row,
          .matrix_rows = whole_matrix ? section.axis.total * section.axis.width : 0};
      AddOwnRects(whole, at, bucket);
      if (whole_matrix)
        state_.matrices[{section.tensor, section.first_row}] = {whole, at, bucket.own.masters.rows};
      const int64_t size = whole.rows * whole.cols;
      if (copies && parameter.partial_gradient) AddShare({*copies, at, size}, bucket.shares);
      at += size;
    }
  }

  // The parameter starts at element `at` of the bucket.
  void AddFixedRects(const Parameter& parameter, int64_t at, const FlatBucket& bucket) {
    const int64_t own = OwnStart(bucket);
    for (const auto& [tensor, first_row, axis] : parameter.sections) {
      const int64_t end = at + axis.size() * HeldCols(parameter);
      const int64_t from = std::max(at, own);
      const int64_t to = std::min(end, own + bucket.own.weights.rows);
      if (from < to) {
        state_.fixed.push_back({tensor, first_row + axis.start(), parameter.cols.start(),
                                axis.size(), parameter.cols.size(), from - at,
                                bucket.own.weights.Rows(from - own, to - from)});
      }
      at = end;
    }
  }

  void AddOwnRects(const ShardRect& whole, int64_t at, const FlatBucket& bucket) {
    const int64_t own_start = OwnStart(bucket) - at;  // in the matrix's elements
    int64_t i = std::max<int64_t>(own_start, 0);
    for (const ShardRect& cut : whole.Cut(own_start, bucket.own.masters.rows)) {
      ShardRect& rect = state_.rects.emplace_back(cut);
      const int64_t size = rect.rows * rect.cols;
      rect.state = bucket.own.Rows(i - own_start, size);
      if (!state_.policies[rect.tensor].trained()) rect.state.gradients = {};
      rect.state.slots.clear();
      for (const Slot& slot : state_.policies[rect.tensor].slots()) {
        auto& [buffer, packed, used] = rooms_[IdOf(slot)];
        const int64_t first = packed ? std::exchange(used, used + size) : i - own_start;
        rect.state.slots.push_back(buffer.Rows(first / slot.group, size / slot.group));
      }
      i += size;
    }
  }

  // Joins neighbours. Only padding lies between the tensor group's shares, which come first.
  static void AddShare(const FlatBucket::Share& share, std::vector<FlatBucket::Share>& shares) {
    FlatBucket::Share* last =
        shares.empty() || shares.back().group != share.group ? nullptr : &shares.back();
    const bool joins = last != nullptr &&
                       (share.group == Group::kTensor || last->first + last->count == share.first);
    if (joins) {
      last->count = share.first + share.count - last->first;
    } else {
      shares.push_back(share);
    }
  }

  const Graph& graph_;
  const std::vector<bool>& own_layers_;
  const Groups& groups_;
  const MemorySettings& memory_;
  Buffers& buffers_;
  DType sums_;
  State state_;
  bool spans_tensors_;                // whether every optimizer's step can
  std::map<SlotId, SlotRoom> rooms_;  // of the bucket at hand
};

}  // namespace

std::vector<ShardRect> ShardRect::Cut(int64_t first, int64_t count) const {
  std::vector<ShardRect> rects;
  const int64_t end = std::min(first + count, rows * cols);
  for (int64_t i = std::max<int64_t>(first, 0); i < end;) {
    ShardRect& rect = rects.emplace_back(*this);
    rect.first_row += i / cols;
    rect.first_col += i % cols;
    rect.cols = std::min(cols - i % cols, end - i);
    rect.rows = rect.cols == cols ? (end - i) / cols : 1;
    i += rect.rows * rect.cols;
  }
  return rects;
}

std::vector<Trainable> FlatBucket::RunsOf(const Trainable& part, const Buffers& buffers) const {
  const auto is_away = [&](const Tensor& tensor) { return buffers.IsOffloaded(tensor); };
  const int64_t size = part.masters.rows;
  const bool away =
      std::ranges::any_of(slots, is_away) || is_away(own.masters) || is_away(own.weights);
  const int64_t length = away ? kElementsOfARun : size;
  std::vector<Trainable> runs;
  for (int64_t first = 0; first < size; first += length)
    runs.push_back(part.Rows(first, std::min(length, size - first)));
  return runs;
}

uint64_t RandomKeyOfRows(const LogicalTensor& tensor, int64_t first_row, uint64_t seed) {
  return Hash(Cat(tensor.name, " from row ", first_row), seed);
}

State LayOutState(const Graph& graph, const std::vector<Policy>& policies,
                  const std::vector<bool>& own_layers, const Groups& groups,
                  const MemorySettings& memory, Buffers& buffers, DType sums) {
  return StateLayout(graph, policies, own_layers, groups, memory, buffers, sums).Run();
}

}  // namespace lockstep
