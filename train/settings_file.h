#pragma once

#include <string>

#include "config/settings.h"
#include "core/status.h"

namespace lockstep {

// Writes RUN/settings.toml. One that a person wrote or edited is first given another name.
Status WriteSettingsFile(const std::string& run_dir, const Settings& settings);

}  // namespace lockstep
