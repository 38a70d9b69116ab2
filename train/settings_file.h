#pragma once

#include <string>

#include "config/settings.h"
#include "core/status.h"

namespace lockstep {

// Writes RUN/settings.toml. A file that a person wrote or edited is first renamed.
Status WriteSettingsFile(const std::string& run_dir, const Settings& settings);

}  // namespace lockstep
