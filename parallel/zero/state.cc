#include "parallel/zero/state.h"

#include <algorithm>
#include <map>
#include <optional>

namespace lockstep {
namespace {

constexpr int64_t kAlignment = 64;  // elements, of a parameter and of a shard

int64_t SizeOf(const Parameter& parameter) { return parameter.rows() * parameter.cols.size(); }

class StateLayout {
 public:
  StateLayout(const Settings& settings, const Graph& graph, const std::vector<bool>& own_layers,
              const Groups& groups, Buffers& buffers)
      : settings_(settings),
        graph_(graph),
        own_layers_(own_layers),
        groups_(groups),
        buffers_(buffers),
        state_{.tensors = graph.tensors} {
    state_.weights.resize(graph.parameters.size());
    state_.gradients.resize(graph.parameters.size());
    state_.amaxes.resize(graph.parameters.size());
  }

  State Run() && {
    for (const auto& [key, members] : GroupIntoBuckets()) {
      graph_.parameters[members[0]].kind == Parameter::kRouterBias ? AddBias(members[0])
                                                                   : AddBucket(members);
    }
    return std::move(state_);
  }

 private:
  bool IsVector(int p) const {
    return graph_.tensors[graph_.parameters[p].sections[0].tensor].form == LogicalTensor::kVector;
  }

  // Vectors are too small to be worth a collective for each layer.
  std::map<std::pair<int, int>, std::vector<int>> GroupIntoBuckets() const {
    constexpr int kAllLayers = -1;
    enum : int { kInFp8 = -3, kRouted, kOthers };  // below the index of any parameter that is alone
    std::map<std::pair<int, int>, std::vector<int>> buckets;
    std::vector<bool> seen(graph_.parameters.size());
    for (const Node& node : graph_.nodes) {
      for (const int p : node.parameters) {
        if (seen[p] || !own_layers_[node.layer]) continue;
        seen[p] = true;
        const Parameter& parameter = graph_.parameters[p];
        const bool alone = parameter.sections[0].axis.kind == Axis::kVocab ||
                           parameter.kind == Parameter::kRouterBias;
        int together = IsFp8(graph_.TypeOf(parameter)) ? kInFp8 : kOthers;
        if (parameter.kind == Parameter::kExperts) together = kRouted;
        buckets[{IsVector(p) ? kAllLayers : node.layer, alone ? p : together}].push_back(p);
      }
    }
    // What all tensor ranks must sum comes first, so that one collective does it.
    for (auto& [key, members] : buckets) {
      std::stable_partition(members.begin(), members.end(), [&](int p) {
        const Parameter& parameter = graph_.parameters[p];
        return parameter.partial_gradient &&
               CopiesOf(parameter, parameter.sections[0].axis) == Group::kTensor;
      });
    }
    return buckets;
  }

  // The tensor ranks that hold the same section, if others do.
  std::optional<Group> CopiesOf(const Parameter& parameter, const Axis& rows) const {
    const bool plain = rows.kind == Axis::kPlain && parameter.cols.kind == Axis::kPlain;
    const Group group = plain ? Group::kTensor : Group::kKeyValue;
    if ((!plain && rows.kind != Axis::kKvHeads) || groups_[group].size == 1) return std::nullopt;
    return group;
  }

  // Its gradient and moments are zeros, so that files need treat it no differently.
  void AddBias(int p) {
    const Parameter& parameter = graph_.parameters[p];
    const Tensor values = buffers_.New(DType::kF32, parameter.rows(), 1, Role::kWeights);
    const Tensor zeros = buffers_.New(DType::kF32, parameter.rows(), 1, Role::kOptimizer);
    const auto [weights, gradients, optimizer, replicas] = ShardGroups::Dense();
    const bool first =
        std::ranges::all_of(std::array{Group::kTensor, weights, gradients, optimizer, replicas},
                            [&](Group group) { return groups_[group].index == 0; });
    state_.weights[p] = values;
    state_.biases.push_back({parameter.router, values});
    state_.rects.push_back({.tensor = parameter.sections[0].tensor,
                            .rows = values.rows,
                            .cols = 1,
                            .state = {values, zeros, values, zeros, zeros},
                            .original = first});
  }

  void AddBucket(const std::vector<int>& members) {
    int64_t size = 0;
    for (const int p : members) size += RoundUp(SizeOf(graph_.parameters[p]), kAlignment);
    const Parameter& first = graph_.parameters[members[0]];
    FlatBucket& bucket = state_.buckets.emplace_back(NewBucket(
        graph_.TypeOf(first), size, first.kind == Parameter::kExperts, IsVector(members[0])));
    bucket.tied = std::ranges::any_of(graph_.nodes, [&](const Node& node) {
      return !own_layers_[node.layer] && std::ranges::count(node.parameters, members[0]) > 0;
    });
    int64_t at = 0;
    for (const int p : members) {
      const Parameter& parameter = graph_.parameters[p];
      state_.weights[p] = bucket.whole.weights.Rows(at, SizeOf(parameter));
      state_.gradients[p] = bucket.whole.gradients.Rows(at, SizeOf(parameter));
      AddSections(parameter, at, bucket);
      if (IsFp8(bucket.whole.weights.dtype)) AddAmax(p, at, bucket);
      at += RoundUp(SizeOf(parameter), kAlignment);
    }
  }

  // The parts nest: a rank's optimizer state lies within its gradients, and they within its
  // weights.
  FlatBucket NewBucket(DType dtype, int64_t elements, bool routed, bool vectors) {
    const ShardGroups zero = FlatBucket{.routed = routed}.zero();
    const int64_t weight_parts = groups_[zero.weights].size;
    const int64_t gradient_parts = weight_parts * groups_[zero.gradients].size;
    const int64_t parts = gradient_parts * groups_[zero.optimizer].size;
    const int64_t size = RoundUp(elements, parts * kAlignment);
    const auto whole = [&](const Tensor& kept) {
      return kept.rows == size && !buffers_.IsOffloaded(kept)
                 ? kept
                 : buffers_.New(kept.dtype, size, 1, Role::kGathered);
    };
    // The vectors are too small to be worth a trip.
    const auto keep = [&](DType type, int64_t count, Role role) {
      const bool away = !vectors && settings_.memory.Offloads(kRoleNames[static_cast<int>(role)]);
      return away ? buffers_.NewOffloaded(type, count, 1, role)
                  : buffers_.New(type, count, 1, role);
    };
    const DType moments =
        settings_.optimizer.moments == Moments::kBf16 ? DType::kBf16 : DType::kF32;

    const Flat kept = {keep(dtype, size / weight_parts, Role::kWeights),
                       buffers_.New(DType::kF32, size / gradient_parts, 1, Role::kGradients)};
    const Tensor weights =
        groups_.OwnPart(zero.optimizer, groups_.OwnPart(zero.gradients, kept.weights));
    return {
        .whole = {whole(kept.weights), whole(kept.gradients)},
        .kept = kept,
        .own = {.weights = weights,
                .gradients = groups_.OwnPart(zero.optimizer, kept.gradients),
                .masters = dtype == DType::kF32 ? weights
                                                : keep(DType::kF32, size / parts, Role::kOptimizer),
                .exp_avg = keep(moments, size / parts, Role::kOptimizer),
                .exp_avg_sq = keep(moments, size / parts, Role::kOptimizer)},
        .vectors = vectors,
        .routed = routed};
  }

  // The element of the bucket at which this rank's own part starts.
  int64_t OwnStart(const FlatBucket& bucket) const {
    const ShardGroups zero = bucket.zero();
    int64_t part = 0;
    for (const Group g : {zero.weights, zero.gradients, zero.optimizer}) {
      part = part * groups_[g].size + groups_[g].index;
    }
    return part * bucket.own.masters.rows;
  }

  // These two are for a parameter that starts at element `at` of the bucket.
  void AddAmax(int p, int64_t at, FlatBucket& bucket) {
    const auto own = [&](int64_t element) {
      return std::clamp<int64_t>(element - OwnStart(bucket), 0, bucket.own.masters.rows);
    };
    const int64_t end = at + RoundUp(SizeOf(graph_.parameters[p]), kAlignment);
    state_.amaxes[p] = buffers_.New(DType::kF32, 1, 1, Role::kWeights);
    bucket.scaled.push_back({state_.amaxes[p], bucket.own.Rows(own(at), own(end) - own(at))});
  }

  void AddSections(const Parameter& parameter, int64_t at, FlatBucket& bucket) {
    for (const Parameter::Section& section : parameter.sections) {
      const std::optional<Group> copies = CopiesOf(parameter, section.axis);
      const bool is_matrix =
          parameter.kind == Parameter::kLinear || parameter.kind == Parameter::kExperts;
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
          .matrix_rows = is_matrix ? section.axis.total * section.axis.width : 0};
      AddOwnRects(whole, at, bucket);
      const int64_t size = whole.rows * whole.cols;
      if (copies && parameter.partial_gradient) AddShare({*copies, at, size}, bucket.shares);
      at += size;
    }
  }

  // A run of a matrix's elements is up to three rectangles: the end of a row, whole rows, and a
  // start.
  void AddOwnRects(const ShardRect& whole, int64_t at, const FlatBucket& bucket) {
    const int64_t own_start = OwnStart(bucket) - at;  // in the matrix's elements
    const int64_t end = std::min(own_start + bucket.own.masters.rows, whole.rows * whole.cols);
    for (int64_t i = std::max<int64_t>(own_start, 0); i < end;) {
      ShardRect& rect = state_.rects.emplace_back(whole);
      rect.first_row += i / whole.cols;
      rect.first_col += i % whole.cols;
      rect.cols = std::min(whole.cols - i % whole.cols, end - i);
      rect.rows = rect.cols == whole.cols ? (end - i) / whole.cols : 1;
      rect.state = bucket.own.Rows(i - own_start, rect.rows * rect.cols);
      i += rect.rows * rect.cols;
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

  const Settings& settings_;
  const Graph& graph_;
  const std::vector<bool>& own_layers_;
  const Groups& groups_;
  Buffers& buffers_;
  State state_;
};

}  // namespace

State LayOutState(const Settings& settings, const Graph& graph, const std::vector<bool>& own_layers,
                  const Groups& groups, Buffers& buffers) {
  return StateLayout(settings, graph, own_layers, groups, buffers).Run();
}

}  // namespace lockstep
