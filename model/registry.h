#pragma once

#include <functional>
#include <map>

#include "graph/builder.h"
#include "model/config.h"

namespace lockstep {

// One that a program adds through api/.
struct Architecture {
  ModelConfig defaults;
  // Throws std::invalid_argument for a model that could not be split.
  std::function<void(const Builder&, const ModelConfig&)> build;
};

// By name. It is filled before any command starts.
inline std::map<std::string, Architecture>& RegisteredArchitectures() {
  static std::map<std::string, Architecture> all;
  return all;
}

}  // namespace lockstep
