#pragma once

#include <cstdint>
#include <string_view>

namespace lockstep {

// A hash that is stable across machines and releases: Hash(name, seed) keys the random streams.
uint64_t Hash(std::string_view bytes, uint64_t seed = 0);

// XXH3's 64 bits, for stored data.
uint64_t Checksum(std::string_view bytes, uint64_t seed = 0);

}  // namespace lockstep
