#include "parallel/state.h"

#include <algorithm>
#include <map>
#include <optional>

namespace lockstep {
namespace {

constexpr int64_t kAlignment = 128;  // elements

bool IsMatrix(const Graph& graph, int parameter) {
  return graph.tensors[graph.parameters[parameter].sections[0].tensor].form !=
         LogicalTensor::kVector;
}

int64_t SizeOf(const Parameter& parameter) { return parameter.rows() * parameter.cols.size(); }

// The parameters of each unit, in order of first use, with the matrices first.
std::vector<std::vector<int>> GroupIntoUnits(const Graph& graph,
                                             const std::vector<bool>& own_layers) {
  std::map<std::pair<int, int>, std::vector<int>> by_key;
  std::vector<bool> seen(graph.parameters.size());
  for (const Node& node : graph.nodes) {
    for (const int p : node.parameters) {
      if (seen[p] || !own_layers[node.layer]) continue;
      seen[p] = true;
      const bool alone = graph.parameters[p].sections[0].axis.kind == Axis::kVocab;
      by_key[{node.layer, alone ? p : -1}].push_back(p);
    }
  }
  std::vector<std::vector<int>> units;
  for (auto& [key, members] : by_key) {
    std::ranges::stable_partition(members, [&](int p) { return IsMatrix(graph, p); });
    units.push_back(members);
  }
  return units;
}

Trainable NewTrainable(DType dtype, int64_t size, Buffers& buffers) {
  const auto moment = [&] { return buffers.New(DType::kF32, size, 1, Role::kOptimizer); };
  const Tensor weights = buffers.New(dtype, size, 1, Role::kWeights);
  return {.weights = weights,
          .gradients = buffers.New(DType::kF32, size, 1, Role::kGradients),
          .masters = dtype == DType::kF32 ? weights : moment(),
          .exp_avg = moment(),
          .exp_avg_sq = moment()};
}

bool IsUsedElsewhere(const Graph& graph, const std::vector<bool>& own_layers, int parameter) {
  return std::ranges::any_of(graph.nodes, [&](const Node& node) {
    return !own_layers[node.layer] && std::ranges::count(node.parameters, parameter) > 0;
  });
}

// The tensor ranks that hold the same section, if others do.
std::optional<Group> CopiesOf(const Parameter& parameter, const Axis& rows, const Groups& groups) {
  std::optional<Group> group;
  if (rows.kind == Axis::kKvHeads) group = Group::kKeyValue;
  if (rows.kind == Axis::kPlain && parameter.cols.kind == Axis::kPlain) group = Group::kTensor;
  return group && groups[*group].size > 1 ? group : std::nullopt;
}

void AddShare(const Unit::Share& share, std::vector<Unit::Share>& shares) {
  Unit::Share* last = shares.empty() ? nullptr : &shares.back();
  if (last != nullptr && last->group == share.group && last->first + last->count == share.first) {
    last->count += share.count;
  } else {
    shares.push_back(share);
  }
}

// For a parameter that starts at element `at` of the unit.
void AddPieces(const Parameter& parameter, int64_t at, const Groups& groups, Unit& unit,
               std::vector<Piece>& pieces) {
  for (const Parameter::Section& section : parameter.sections) {
    const int64_t size = section.axis.size() * parameter.cols.size();
    const std::optional<Group> copies = CopiesOf(parameter, section.axis, groups);
    const bool first_copy = groups[Group::kReplicas].index == 0 &&
                            (!copies || groups[*copies].index == 0) &&
                            (!unit.tied || groups[Group::kEnds].index == 0);
    pieces.push_back({.tensor = section.tensor,
                      .first_row = section.first_row + section.axis.start(),
                      .first_col = parameter.cols.start(),
                      .rows = section.axis.size(),
                      .cols = parameter.cols.size(),
                      .state = unit.state.Rows(at, size),
                      .counted = first_copy});
    if (copies && parameter.partial_gradient) AddShare({*copies, at, size}, unit.shares);
    at += size;
  }
}

}  // namespace

State LayOutState(const Graph& graph, const std::vector<bool>& own_layers, const Groups& groups,
                  Buffers& buffers) {
  State state{.tensors = graph.tensors};
  state.parameters.resize(graph.parameters.size());
  for (const std::vector<int>& members : GroupIntoUnits(graph, own_layers)) {
    int64_t size = 0;
    for (const int p : members) size += RoundUp(SizeOf(graph.parameters[p]), kAlignment);
    Unit& unit = state.units.emplace_back(Unit{NewTrainable(graph.dtype, size, buffers)});
    unit.tied = IsUsedElsewhere(graph, own_layers, members[0]);

    int64_t at = 0;
    for (const int p : members) {
      state.parameters[p] = unit.state.Rows(at, SizeOf(graph.parameters[p]));
      AddPieces(graph.parameters[p], at, groups, unit, state.pieces);
      at += RoundUp(SizeOf(graph.parameters[p]), kAlignment);
      if (IsMatrix(graph, p)) unit.matrix_size = at;
    }
  }
  return state;
}

}  // namespace lockstep
