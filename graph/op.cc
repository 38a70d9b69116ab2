#include "graph/op.h"

namespace lockstep {

ShardingRule ByFeature(const Signature& s, Placement outputs) {
  ShardingRule rule = {.outputs = outputs};
  for (const ValueType& input : s.inputs)
    rule.inputs.push_back(input.axis.tensor_parallel() ? Placement::kByFeature
                                                       : Placement::kBroadcast);
  return rule;
}

ShardingRule Uniformly(const Signature& s, Placement placement) {
  return {std::vector(s.inputs.size(), placement), placement};
}

ShardingRules PointwiseRules(const Signature& s) {
  if (s.inputs[0].axis.tensor_parallel()) return {ByFeature(s)};
  return {Uniformly(s, Placement::kByToken), Uniformly(s, Placement::kReplicated)};
}

}  // namespace lockstep
