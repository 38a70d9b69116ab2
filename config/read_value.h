#pragma once

#include "config/schema.h"
#include "config/toml_text.h"

namespace lockstep {

// Sets the key's field to what the value means. People quote numbers, write 1e4 for a count and
// False for false, and leave out a list's brackets; each of those means one thing. A refusal says
// what the key must be.
Status ReadValue(const toml::node& value, const Key& key);

// Whether a list's first item is a number, as in a blend with weights.
bool StartsWithNumber(std::string_view text);

}  // namespace lockstep
