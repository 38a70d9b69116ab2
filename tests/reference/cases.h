#pragma once

#include <string>
#include <vector>

#include "dist/world.h"

namespace lockstep::test {

// A folder of tests/reference: a tiny model, with what transformers computed for it.
struct ReferenceCase {
  std::string name;
  bool has_experts = false;
};

// All cases, by name.
std::vector<ReferenceCase> ListReferenceCases();

// Does in this process what check_reference.py does with a launch: trains the case with the
// settings in `words`, and compares every step's loss and gradient norm, and every tensor of the
// first step's gradient. Collective.
void ExpectAsTransformers(const ReferenceCase& reference, const std::string& words,
                          const World& world);

}  // namespace lockstep::test
