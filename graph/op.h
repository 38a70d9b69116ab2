#pragma once

#include <cstdint>
#include <limits>
#include <vector>

#include "config/enums.h"
#include "core/status.h"
#include "graph/graph.h"

namespace lockstep {

class Blockwise;
class Emitter;
class Relayed;
class Routed;
struct LossOptions;

// How many tokens of a sequence, ending with its own, a token's output depends on.
struct Reach {
  static Reach OwnToken() { return {1}; }
  static Reach Window(int64_t tokens) { return {tokens}; }
  static Reach Sequence() { return {std::numeric_limits<int64_t>::max()}; }

  bool crosses_tokens() const { return tokens > 1; }
  bool bounded() const { return tokens < Sequence().tokens; }

  int64_t tokens;
};

// One way for tensor-parallel ranks to run an op: given inputs placed so, its outputs are placed
// so.
struct ShardingRule {
  std::vector<Placement> inputs;
  Placement outputs;
};
using ShardingRules = std::vector<ShardingRule>;
using ValueTypes = std::vector<ValueType>;

// One coarse step of a model. An op declares what it is, and the passes ask; none knows its type.
// It knows no layout in turn, and takes its sizes from the tensors that it is given.
class Op {
 public:
  virtual ~Op() = default;

  virtual const char* name() const = 0;
  // The shape rule: the types of the outputs, or why the op cannot take such inputs.
  virtual StatusOr<ValueTypes> Outputs(const Signature& s) const = 0;
  virtual Reach reach() const = 0;
  // The best first. The tensor-parallel pass takes the first that fits.
  virtual ShardingRules Rules(const Signature& s) const = 0;

  // The form in which context ranks can pass its keys round a ring, if it has one.
  virtual const Blockwise* blockwise() const { return nullptr; }
  // The form in which context ranks send each other only a halo or a state, if it has one.
  virtual const Relayed* relayed() const { return nullptr; }
  // The form in which its experts can live on other ranks, if it has experts.
  virtual const Routed* routed() const { return nullptr; }
  // Its options, if it is an output head with its cross-entropy.
  virtual const LossOptions* loss() const { return nullptr; }
  // Whether output i comes from section i of each parameter alone, so that the node can be split.
  virtual bool separable() const { return false; }

  // Whether the output may overwrite the first input.
  virtual bool in_place() const { return false; }
  // Whether the gradients read the output, which then must not be overwritten.
  virtual bool keeps_output() const { return false; }
  // The least activation checkpointing under which the output is computed again rather than saved.
  virtual Recompute recomputed_from() const { return Recompute::kFull; }

  // The kernels of the three passes. The op saves whatever its gradients read. The weight gradient
  // stands apart, so that a schedule can put it off.
  virtual void Forward(Emitter& e) const = 0;
  virtual void InputGradient(Emitter& /*e*/) const {}
  virtual void WeightGradient(Emitter& /*e*/) const {}
  // In place of the two gradients, where nothing needs them: the metrics that they would add to.
  virtual void MetricsAlone(Emitter& /*e*/) const {}
};

// An op whose output for a token depends on no other token.
class TokenwiseOp : public Op {
 public:
  Reach reach() const final { return Reach::OwnToken(); }
};

// The rule of an op whose ranks each compute from their own features, and from all of any input
// that has none to split.
ShardingRule ByFeature(const Signature& s, Placement outputs = Placement::kByFeature);
// The rule that places all inputs and outputs alike.
ShardingRule Uniformly(const Signature& s, Placement placement);
// The rules of an op that mixes neither tokens nor the items of its first input's axis.
ShardingRules PointwiseRules(const Signature& s);

}  // namespace lockstep
