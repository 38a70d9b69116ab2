#include "parallel/state.h"

#include <algorithm>
#include <map>

namespace lockstep {
namespace {

constexpr int64_t kAlignment = 128;  // elements

bool IsMatrix(const Graph& graph, int parameter) {
  return graph.tensors[graph.parameters[parameter].sections[0].tensor].form !=
         LogicalTensor::kVector;
}

int64_t SizeOf(const Parameter& parameter) { return parameter.rows() * parameter.cols.size(); }

// The parameters of each unit, in order of first use, with the matrices first.
std::vector<std::vector<int>> GroupIntoUnits(const Graph& graph) {
  std::map<std::pair<int, int>, std::vector<int>> by_key;
  std::vector<bool> seen(graph.parameters.size());
  for (const Node& node : graph.nodes) {
    for (const int p : node.parameters) {
      if (seen[p]) continue;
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

void AddPieces(const Parameter& parameter, const Trainable& flat, const Groups& groups,
               std::vector<Piece>& pieces) {
  int64_t at = 0;
  for (const Parameter::Section& section : parameter.sections) {
    const int64_t size = section.axis.size() * parameter.cols.size();
    pieces.push_back({.tensor = section.tensor,
                      .first_row = section.first_row + section.axis.start(),
                      .first_col = parameter.cols.start(),
                      .rows = section.axis.size(),
                      .cols = parameter.cols.size(),
                      .state = flat.Rows(at, size),
                      .counted = groups[Group::kReplicas].index == 0});
    at += size;
  }
}

}  // namespace

State LayOutState(const Graph& graph, const Groups& groups, Buffers& buffers) {
  State state{.tensors = graph.tensors};
  state.parameters.resize(graph.parameters.size());
  for (const std::vector<int>& members : GroupIntoUnits(graph)) {
    int64_t size = 0;
    for (const int p : members) size += RoundUp(SizeOf(graph.parameters[p]), kAlignment);
    Unit& unit = state.units.emplace_back(Unit{NewTrainable(graph.dtype, size, buffers)});

    int64_t at = 0;
    for (const int p : members) {
      state.parameters[p] = unit.state.Rows(at, SizeOf(graph.parameters[p]));
      AddPieces(graph.parameters[p], state.parameters[p], groups, state.pieces);
      at += RoundUp(SizeOf(graph.parameters[p]), kAlignment);
      if (IsMatrix(graph, p)) unit.matrix_size = at;
    }
  }
  return state;
}

}  // namespace lockstep
