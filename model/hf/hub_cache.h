#pragma once

#include <string>

#include "core/status.h"

// The local cache that Hugging Face's libraries download into. Nothing here uses the network.
namespace lockstep {

// Whether the word has the form OWNER/NAME.
bool IsHubName(const std::string& word);

// The folder with the main branch of that model, which must have weights.
StatusOr<std::string> FindInHubCache(const std::string& name);

}  // namespace lockstep
