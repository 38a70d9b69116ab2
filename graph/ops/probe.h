#pragma once

#include <string>
#include <vector>

#include "graph/graph.h"

namespace lockstep {

// The sum of the squares of each probe's values.
inline constexpr const char* kActivationSquaresMetric = "activation_squares";

// The output of a module, under Hugging Face's name for it.
struct ProbedOutput {
  std::string name;
  std::vector<int> values;
  int64_t width = 0;  // of all the values, on all ranks
};

// One for each embedding, norm, linear, layer of experts and block that evaluation runs.
std::vector<ProbedOutput> ProbesOf(const Graph& model);

// Puts in place of the losses a node for each probed value, which adds to that metric. It must come
// before any axis is split.
void AttachProbes(const std::vector<ProbedOutput>& probes, Graph& graph);

}  // namespace lockstep
