#pragma once

#include <cstdint>
#include <string_view>

namespace lockstep {

// The same on every machine and in every release: random streams are keyed by Hash(name, seed).
uint64_t Hash(std::string_view bytes, uint64_t seed = 0);

// XXH3's 64 bits, for stored data.
uint64_t Checksum(std::string_view bytes, uint64_t seed = 0);

}  // namespace lockstep
