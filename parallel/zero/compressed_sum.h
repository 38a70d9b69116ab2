#pragma once

#include <memory>

#include "graph/program.h"
#include "optim/compressor.h"
#include "parallel/zero/state.h"

namespace lockstep {

// The last part of the matrices' gradient sum, between nodes, through PowerSGD or DeMo. A node's
// ranks shard the optimizer's state, so a rank's replicas are its peers on the other nodes, and it
// compresses its own rects. Without a compressor it adds nothing.
class CompressedSum {
 public:
  // Gives `state` what the compressor keeps.
  CompressedSum(const Settings& settings, Program& program, State& state);

  // Follows the sums within each node.
  void Exchange(Routine& routine) const;
  // Is part of the update, so a checked step can repeat the exchange, and a skipped one drops it.
  void Commit(Routine& routine) const;

 private:
  void LayOut(bool routed, uint64_t seed, State& state);
  // Returns a buffer of state, and one for its next values.
  std::pair<Tensor, Tensor> NewState(int64_t size, State& state);

  Program& program_;
  std::shared_ptr<const Compressor> compressor_;
  std::map<Group, std::vector<NodeGradient>> matrices_;  // by the group of their replicas
  std::vector<std::pair<Tensor, Tensor>> states_;
};

}  // namespace lockstep
