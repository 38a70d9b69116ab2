#pragma once

#include <map>
#include <string>

#include "graph/program.h"
#include "parallel/zero/state.h"

namespace lockstep {

// QK-clip, from Kimi K2's MuonClip. After a step, each head whose largest attention logit over the
// global batch was above the threshold has the weights of its queries and keys scaled, so that this
// logit would have been the threshold. With a threshold of 0 it adds nothing.
class QkClip {
 public:
  QkClip(const Graph& graph, float threshold, Program& program);

  // Makes the forward passes in a routine find this rank's largest logits.
  void Observe(Routine& routine) const;
  // Brings those to all ranks of the stage.
  void Share(Routine& routine) const;
  // Scales the masters that this rank updates, and their weights.
  Routine Clip(const State& state) const;

 private:
  const Graph& graph_;
  float threshold_;
  std::map<std::string, std::pair<int64_t, int64_t>> columns_;  // by attention: first and count
  Tensor largest_;                                              // [the stage's ranks, all heads]
  Tensor own_;
};

}  // namespace lockstep
