#pragma once

#include <string>

#include "config/settings.h"
#include "core/status.h"
#include "graph/graph.h"

// Low-rank adaptation (Hu et al., 2021), as a rewrite of any model's Graph.
namespace lockstep {

// Makes all of the graph's tensors a fixed base, and adds adapters to the linears that are
// targeted. No op changes; compiler/passes/adapters adds the GEMMs.
Status AddAdapters(const LoraSettings& lora, Graph& graph);

// Refuses an entry of lora.targets that names none of the linears among the tensors.
Status CheckLoraTargets(const LoraSettings& lora, const std::vector<LogicalTensor>& tensors);

// The name of the linear with that weight, such as model.layers.0.mlp.up_proj. Member 3 of a stack
// of experts, experts.down_proj, is experts.3.down_proj.
std::string LinearName(const LogicalTensor& weight);

// The name of that weight's matrix 'A' or 'B', which peft's files put a prefix before.
std::string AdapterName(const LogicalTensor& weight, char matrix);

inline bool IsHeldInNf4(const LogicalTensor& tensor, const LoraSettings& lora) {
  return lora.quantize == Quantization::kNf4 && tensor.owner == LogicalTensor::kBase &&
         (tensor.use == LogicalTensor::kHidden || tensor.use == LogicalTensor::kExpert);
}

}  // namespace lockstep
