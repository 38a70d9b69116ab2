#pragma once

#include "core/status.h"
#include "graph/buffer.h"
#include "graph/graph.h"
#include "graph/instruction.h"

// What must hold after every pass. A failure is a fault of the compiler, or of an op's
// declarations.
namespace lockstep {

// Every value is made before it is used, and has the type that its op's shape rule gives. If
// `tensor_parallel`, every node's values are also placed as one of its op's sharding rules says.
Status VerifyGraph(const Graph& graph, bool tensor_parallel);

// Every operand lies within its buffer, and no passing buffer is read before it is written.
Status VerifyRoutine(const Routine& routine, const Buffers& buffers);

// Aborts if the verdict is a failure, and names the pass that it follows.
void CheckAfter(const char* pass, const Status& verdict);

}  // namespace lockstep
