#pragma once

#include <cstdint>
#include <string_view>

namespace lockstep {

// The same on every machine and in every release: random streams are keyed by Hash(name, seed).
uint64_t Hash(std::string_view bytes, uint64_t seed = 0);

}  // namespace lockstep
