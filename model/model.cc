#include "model/model.h"

#include <cmath>

#include "model/registry.h"

namespace lockstep {

Graph BuildGraph(const ModelConfig& config, DType dtype, int64_t sequences, int64_t seq_len) {
  Graph graph{.dtype = dtype, .sequences = sequences, .seq_len = seq_len};
  const Builder b(graph, config.init_stddev);
  if (!config.architecture.empty()) {
    RegisteredArchitectures().at(config.architecture).build(b, config);
  } else {
    config.family == ModelConfig::kGpt2 ? Gpt2(b, config) : Llama(b, config);
  }
  return graph;
}

Builder ToResidual(const Builder& b, const ModelConfig& c) {
  return c.scaled_init ? b.ScaleInit(1 / std::sqrt(2 * static_cast<float>(c.layers))) : b;
}

}  // namespace lockstep
