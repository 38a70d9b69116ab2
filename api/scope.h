#pragma once

#include <lockstep/lockstep.h>

#include <nlohmann/json_fwd.hpp>

#include "model/spec.h"

namespace lockstep {

struct api::Scope::State {
  // What all scopes of one forward pass share.
  struct Pass {
    const ModelSpec& model;
    const nlohmann::json& config;  // as it would be exported
    bool uses_configured_rope = false;
  };

  Builder builder;
  Pass* pass = nullptr;
  Shape shape;
  int64_t block = -1;  // in the pass's model, which may be a sample of the whole
  bool transposed = false;
};

}  // namespace lockstep
