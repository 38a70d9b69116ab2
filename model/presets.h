#pragma once

#include <string>
#include <vector>

#include "model/config.h"

namespace lockstep {

struct Preset {
  std::string name;
  ModelConfig config;
};

std::vector<Preset> Presets();

}  // namespace lockstep
