#include "graph/outline.h"

#include <algorithm>
#include <numeric>

#include "core/hash.h"
#include "graph/op.h"
#include "graph/ops/moe_op.h"

namespace lockstep {
namespace {

// Folds all that decides a node's cost into `hash`.
uint64_t Fingerprint(const Graph& graph, const Node& node, uint64_t hash) {
  std::vector<int64_t> facts = {node.op->reach().tokens};
  if (const Routed* routed = node.op->routed()) facts.push_back(routed->routing().top_k);
  for (const int value : node.outputs) {
    const Axis& axis = graph.values[value].axis;
    facts.insert(facts.end(), {axis.kind, axis.count, axis.width});
  }
  for (const int p : graph.AllParametersOf(node)) facts.push_back(graph.parameters[p].size());
  return Checksum(Cat(node.op->name(), Join(facts)), hash);
}

// Whether ranks that each hold some of its heads, at all positions, can run the node.
bool SplitsByHead(const Graph& graph, const Node& node) {
  const auto has_heads = [&](int value) {
    return graph.values[value].axis.has_heads() || !graph.values[value].needs_gradient;
  };
  const auto by_head = [&](int p) { return graph.parameters[p].row_axis().kind == Axis::kHeads; };
  return std::ranges::all_of(node.parameters, by_head) && node.outputs.size() == 1 &&
         std::ranges::all_of(node.inputs, has_heads) &&
         std::ranges::all_of(node.outputs, has_heads) &&
         node.op->Rules(graph.SignatureOf(node))[0].outputs == Placement::kByFeature;
}

}  // namespace

int64_t Outline::ExpertDivisor() const {
  int64_t divisor = routers.empty() ? 1 : 0;
  for (const Router& router : routers) divisor = std::gcd(divisor, router.options.experts);
  return divisor;
}

Outline Outline::Of(const Graph& graph) {
  Outline outline = {.blocks = graph.layers - 2, .max_seq_len = graph.max_seq_len};
  for (int kind = 0; kind <= Axis::kExpertFfn; ++kind) outline.sizes[static_cast<Axis::Kind>(kind)];
  for (const Parameter& parameter : graph.parameters) {
    if (parameter.cols.kind != Axis::kPlain && !graph.TensorOf(parameter).fixed() &&
        std::ranges::count(outline.columns, parameter.cols) == 0)
      outline.columns.push_back(parameter.cols);
    for (const Parameter::Section& section : parameter.sections) {
      const Axis& axis = section.axis;
      outline.sizes[axis.kind].insert(axis.total);
      const LogicalTensor& tensor = graph.tensors[section.tensor];
      if (tensor.owner == LogicalTensor::kTeacher || tensor.is_adapter()) continue;
      if (axis.kind == Axis::kVocab) outline.hidden = parameter.cols.size();
    }
  }
  outline.vocab = outline.Largest(Axis::kVocab);

  std::vector<uint64_t> fingerprints(graph.layers);
  for (const Node& node : graph.nodes)
    fingerprints[node.layer] = Fingerprint(graph, node, fingerprints[node.layer]);
  std::map<uint64_t, int64_t> firsts;
  for (int64_t block = 0; block < outline.blocks; ++block)
    outline.alike.push_back(firsts.try_emplace(fingerprints[block + 1], block).first->second);

  for (const Node& node : graph.nodes) {
    const int64_t block = node.layer - 1;
    if (const Routed* routed = node.op->routed())
      outline.routers.push_back({block, routed->routing(), graph.IsTeachers(node)});
    const bool repeated = block >= 0 && block < outline.blocks && outline.alike[block] != block;
    if (repeated || !node.op->reach().crosses_tokens()) continue;
    const bool relayed = node.op->relayed() != nullptr;
    if (!relayed)
      outline.head_dim = std::max(outline.head_dim, graph.values[node.outputs[0]].axis.width);
    outline.mixers.push_back(
        {.name = Cat(node.op->name(), " in `", node.name, "`"),
         .ring = relayed || node.op->blockwise() != nullptr,
         .ulysses = (relayed && node.op->reach().bounded()) || SplitsByHead(graph, node)});
  }
  std::stable_partition(outline.routers.begin(), outline.routers.end(),
                        [](const Router& router) { return !router.of_teacher; });
  return outline;
}

}  // namespace lockstep
