#pragma once

#include "train/sample.h"

namespace lockstep {

struct SampleRequest {
  std::string prompt;
  std::string tokenizer;
  SampleOptions options;
};

// Runs `lockstep sample`, which needs one rank.
Status Sample(const Settings& settings, const SampleRequest& request, const World& world);

}  // namespace lockstep
