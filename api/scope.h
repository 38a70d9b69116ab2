#pragma once

#include <lockstep/lockstep.h>

#include "graph/builder.h"
#include "model/config.h"

namespace lockstep {

struct api::Scope::State {
  Builder builder;
  const ModelConfig* config = nullptr;
  int64_t block = -1;
};

}  // namespace lockstep
