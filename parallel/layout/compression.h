#pragma once

#include <string>

#include "config/settings.h"
#include "core/status.h"
#include "graph/outline.h"

namespace lockstep {

// The setting by which gradients are compressed between nodes, as a user writes it, or nothing.
std::string CompressingSetting(const Settings& settings);

// Refuses the layouts that compression cannot serve.
Status CheckCompressedLayout(const Settings& settings, const Outline& model);
// Refuses the other settings that it does not work with.
Status CheckCompression(const Settings& settings);

}  // namespace lockstep
