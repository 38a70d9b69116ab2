#include "optim/groups.h"

#include <fnmatch.h>

#include <algorithm>

#include "core/json.h"

namespace lockstep {

bool Matches(const ParameterGroup& group, const LogicalTensor& tensor) {
  return !tensor.fixed() && fnmatch(group.match.c_str(), tensor.StoredName().c_str(), 0) == 0;
}

const ParameterGroup& GroupOf(const LogicalTensor& tensor,
                              const std::vector<ParameterGroup>& groups) {
  static const ParameterGroup usual;
  const auto found =
      std::ranges::find_if(groups, [&](const ParameterGroup& g) { return Matches(g, tensor); });
  return found == groups.end() ? usual : *found;
}

Status CheckGroups(const std::vector<ParameterGroup>& groups,
                   const std::vector<LogicalTensor>& tensors) {
  const auto first_match = [&](const ParameterGroup& group) {
    return std::ranges::find_if(tensors, [&](const LogicalTensor& t) { return Matches(group, t); });
  };
  for (const ParameterGroup& group : groups) {
    if (first_match(group) != tensors.end()) continue;
    const auto near = first_match({"*" + group.match + "*"});
    if (const auto adapter = std::ranges::find_if(tensors, &LogicalTensor::is_adapter);
        adapter != tensors.end()) {
      return BadInput("optimizer.groups has `", AsUtf8(group.match.substr(0, 200)),
                      "`, which matches no adapter, and with lora.rank only those are trained; "
                      "they have names such as ",
                      adapter->name);
    }
    return BadInput("optimizer.groups has `", AsUtf8(group.match.substr(0, 200)),
                    "`, which matches no tensor; a glob must match a whole name, such as ",
                    (near != tensors.end()
                         ? *near
                         : tensors[std::ranges::count(tensors, false, &LogicalTensor::fixed) / 2])
                        .StoredName());
  }
  const auto is_trained = [&](const LogicalTensor& t) {
    return t.has_gradient() && !t.fixed() && !GroupOf(t, groups).frozen;
  };
  if (std::ranges::any_of(tensors, is_trained)) return OkStatus();
  return BadInput(
      "optimizer.groups freezes the whole model; a tensor is in the first group that matches it, "
      "so list those to train first");
}

}  // namespace lockstep
