#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "graph/step_io.h"

namespace lockstep {

struct Value {
  Axis axis() const { return graph->values[id].axis; }

  Graph* graph = nullptr;
  int id = -1;
};

// Adds to a Graph under a name such as "model.layers.3.mlp". Models use it through graph/ops.
class Builder {
 public:
  // Matrices start as normal(0, stddev).
  Builder(Graph& graph, float stddev) : graph_(&graph), stddev_(stddev) {}

  Builder Scope(const std::string& name) const;
  // The same scope, with initial matrices `factor` times as large.
  Builder ScaleInit(float factor) const;

  // Runs x through `count` blocks, named by their index.
  Value Blocks(int64_t count, Value x,
               const std::function<Value(const Builder&, Value)>& block) const;

  // Declares a logical tensor in this scope and returns its index.
  int Matrix(const std::string& name, int64_t rows, int64_t cols,
             LogicalTensor::Form form = LogicalTensor::kMatrix) const;
  int Vector(const std::string& name, int64_t rows, float initial) const;
  int AddParameter(const Parameter& parameter) const;

  // Adds a node with one output for each axis.
  std::vector<Value> Apply(std::shared_ptr<const Op> op, const std::vector<Value>& inputs,
                           const std::vector<int>& parameters,
                           const std::vector<Axis>& outputs) const;

  Value Tokens(TokenField field) const;

  Graph& graph() const { return *graph_; }
  const std::string& path() const { return path_; }

 private:
  Graph* graph_;
  float stddev_;
  std::string path_;
};

}  // namespace lockstep
