#include <algorithm>
#include <set>
#include <stdexcept>

#include "api/scope.h"
#include "cli/commands.h"
#include "model/registry.h"

namespace lockstep {
namespace {

template <class... Parts>
[[noreturn]] void Refuse(const Parts&... parts) {
  throw std::invalid_argument(Cat(parts...));
}

// What the compiler takes for granted of a whole model.
void CheckFlow(const Graph& graph) {
  std::vector<const Node*> makers(graph.values.size());
  std::vector<bool> used(graph.values.size());
  for (const Node& node : graph.nodes) {
    for (const int output : node.outputs) makers[output] = &node;
    for (const int input : node.inputs) {
      used[input] = true;
      if (makers[input]->layer + 1 < node.layer)
        Refuse("a value of `", makers[input]->name, "` is used beyond the next block");
    }
  }
  for (size_t value = 0; value < used.size(); ++value) {
    if (!used[value]) Refuse("a value of `", makers[value]->name, "` is never used");
  }
  if (std::ranges::count_if(graph.nodes, [](const Node& n) { return n.outputs.empty(); }) != 1)
    Refuse("it must end with one NextTokenLoss");
}

void CheckWeights(const Graph& graph, const ModelConfig& config) {
  std::set<std::string> names;
  for (const LogicalTensor& tensor : graph.tensors) {
    if (!names.insert(tensor.name).second) Refuse("two weights are named `", tensor.name, "`");
  }
  std::set<int> used;
  for (const Node& node : graph.nodes) used.insert(node.parameters.begin(), node.parameters.end());
  if (used.size() < graph.parameters.size()) Refuse("a table is never used");
  if (graph.routers != config.SparseLayers())
    Refuse("model.experts asks for experts in ", config.SparseLayers(),
           " blocks, and it has them in ", graph.routers);
}

}  // namespace

void api::Register(const std::string& name, const Shape& defaults,
                   std::function<void(const Scope&)> forward) {
  const auto& [layers, hidden, heads, kv_heads, head_dim, ffn, vocab] = defaults;
  if (name.empty() || std::min({layers, hidden, heads, ffn, vocab}) < 1 ||
      std::min(kv_heads, head_dim) < 0)
    Refuse("an architecture needs a name, and layers, hidden, heads, ffn and vocab of 1 or more");
  Architecture& entry = RegisteredArchitectures()[name];
  entry.defaults = {.architecture = name,
                    .layers = layers,
                    .hidden = hidden,
                    .heads = heads,
                    .kv_heads = kv_heads > 0 ? kv_heads : heads,
                    .head_dim = head_dim > 0 ? head_dim : hidden / heads,
                    .ffn = ffn,
                    .vocab = vocab};
  entry.build = [forward = std::move(forward)](const Builder& b, const ModelConfig& config) {
    forward(Scope(std::make_shared<Scope::State>(Scope::State{b, &config})));
    CheckFlow(b.graph());
    CheckWeights(b.graph(), config);
  };
}

int api::Main(int argc, char** argv) { return RunCommandLine(argc, argv); }

}  // namespace lockstep
