#include "model/model.h"

#include <cmath>

namespace lockstep {

Graph BuildGraph(const ModelConfig& config, DType dtype, int64_t sequences, int64_t seq_len) {
  Graph graph{.dtype = dtype, .sequences = sequences, .seq_len = seq_len};
  const auto architecture = config.family == ModelConfig::kGpt2 ? Gpt2 : Llama;
  architecture(Builder(graph, config.init_stddev), config);
  return graph;
}

Builder ToResidual(const Builder& b, const ModelConfig& c) {
  return c.scaled_init ? b.ScaleInit(1 / std::sqrt(2 * static_cast<float>(c.layers))) : b;
}

}  // namespace lockstep
