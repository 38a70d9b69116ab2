#pragma once

#include "dist/mesh.h"
#include "graph/tape.h"

namespace lockstep {

// A library sums activations in an order that depends on the nodes and links of a group's members.
// This pass sends the parts by an all-to-all instead, and adds them in the order of the members.
void OrderSums(const Groups& groups, Tape& tape);

}  // namespace lockstep
