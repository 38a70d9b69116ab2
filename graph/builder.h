#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "graph/graph.h"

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
  // The same scope, whose nodes' outputs are computed again for the backward pass and never saved.
  Builder Recomputed() const;
  // The same scope, for what only a further loss needs. Evaluation leaves it out.
  Builder OnlyInTraining() const;

  // Runs x through `count` blocks, named by their index, which `block` also gets.
  Value Blocks(int64_t count, Value x,
               const std::function<Value(const Builder&, int64_t, Value)>& block) const;

  // Each declares a logical tensor in this scope and returns its index.
  int Matrix(const std::string& name, LogicalTensor::Use use, int64_t rows, int64_t cols,
             LogicalTensor::Form form = LogicalTensor::kMatrix) const;
  int Vector(const std::string& name, LogicalTensor::Use use, int64_t rows, float initial) const;
  // Declares `count` matrices that files hold as one tensor of [count, cols, rows].
  std::vector<int> Stack(const std::string& name, LogicalTensor::Use use, int64_t count,
                         int64_t rows, int64_t cols) const;

  int AddParameter(const Parameter& parameter) const;
  // Declares a Vector that is a parameter by itself, and returns that parameter.
  int AddVector(const std::string& name, LogicalTensor::Use use, Axis rows, float initial) const;
  // Nodes that declare one name add to one metric. Returns how many have done so before.
  int AddMetric(const Metric& metric) const;
  // Lets ops divide by the global batch's sum of that field.
  void AddCount(const TokenField& count) const;

  // Adds a node, and returns its outputs. Refuses what the op's shape rule does.
  std::vector<Value> Apply(std::shared_ptr<const Op> op, const std::vector<Value>& inputs,
                           const std::vector<int>& parameters = {}) const;
  Value Input(const TokenField& field) const;

  // Throws std::invalid_argument, which names this scope.
  [[noreturn]] void Refuse(const std::string& why) const;

  Graph& graph() const { return *graph_; }
  const std::string& path() const { return path_; }

 private:
  Graph* graph_;
  float stddev_;
  std::string path_;
  bool recomputed_ = false;
  bool only_in_training_ = false;
};

}  // namespace lockstep
