#pragma once

#include <string>
#include <vector>

#include "core/settings.h"
#include "core/status.h"

namespace lockstep {

// Reads the words `[CONFIG.toml] [key=value ...]`. Each word overrides those before it.
StatusOr<Settings> ReadSettings(const std::vector<std::string>& words);

}  // namespace lockstep
