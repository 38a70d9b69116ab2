#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "graph/ops/routing.h"

namespace lockstep {

// What a model's Graph says about how it can be split. Layouts and plans read this, and never the
// model's description.
struct Outline {
  // An op that looks across tokens, and the context modes that can split it.
  struct Mixer {
    std::string name;  // such as "attention in `model.layers.0.self_attn`"
    bool ring = false;
    bool ulysses = false;
  };
  struct Router {
    int64_t block = 0;
    RoutingOptions options;
    bool of_teacher = false;  // these come last
  };

  static Outline Of(const Graph& graph);

  // The distinct numbers of items on the axes of that kind.
  const std::set<int64_t>& Sizes(Axis::Kind kind) const { return sizes.at(kind); }
  // The largest of those, or 0.
  int64_t Largest(Axis::Kind kind) const { return Sizes(kind).empty() ? 0 : *Sizes(kind).rbegin(); }
  // The largest number that divides every router's experts; 1 without any.
  int64_t ExpertDivisor() const;

  int64_t blocks = 0;
  int64_t hidden = 0;
  int64_t vocab = 0;
  int64_t head_dim = 0;     // the widest of attention's outputs
  int64_t max_seq_len = 0;  // 0 is any
  // By block: the first block with the same ops and shapes, and so the same costs.
  std::vector<int64_t> alike;
  std::map<Axis::Kind, std::set<int64_t>> sizes;
  std::vector<Axis> columns;  // the distinct ones of parameters that ranks may split
  std::vector<Mixer> mixers;  // of the distinct blocks
  std::vector<Router> routers;
};

}  // namespace lockstep
