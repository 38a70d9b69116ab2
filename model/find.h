#pragma once

#include <string>
#include <vector>

#include "model/model.h"

namespace lockstep {

// The preset, folder or cached model of the Hub that model.from names.
StatusOr<ModelCard> FindModel(const std::string& from);

std::vector<std::string> PresetNames();

}  // namespace lockstep
