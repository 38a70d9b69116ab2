#pragma once

#include <cmath>
#include <cstdint>

#include "core/portable.h"

namespace lockstep {

struct RandomWords {
  uint32_t word[4];
};

// Philox4x32-10 (Salmon et al., 2011): 128 random bits that depend on the key and the counter
// alone, so any rank can draw any element without drawing the others.
LS_PORTABLE RandomWords Philox(uint64_t key, uint32_t c0, uint32_t c1, uint32_t c2, uint32_t c3) {
  auto k0 = static_cast<uint32_t>(key);
  auto k1 = static_cast<uint32_t>(key >> 32);
  for (int round = 0; round < 10; ++round) {
    const uint64_t p0 = uint64_t{0xD2511F53} * c0;
    const uint64_t p1 = uint64_t{0xCD9E8D57} * c2;
    c0 = static_cast<uint32_t>(p1 >> 32) ^ c1 ^ k0;
    c2 = static_cast<uint32_t>(p0 >> 32) ^ c3 ^ k1;
    c1 = static_cast<uint32_t>(p1);
    c3 = static_cast<uint32_t>(p0);
    k0 += 0x9E3779B9;
    k1 += 0xBB67AE85;
  }
  return {{c0, c1, c2, c3}};
}

LS_PORTABLE RandomWords Philox(uint64_t key, uint64_t a, uint64_t b) {
  return Philox(key, static_cast<uint32_t>(a), static_cast<uint32_t>(a >> 32),
                static_cast<uint32_t>(b), static_cast<uint32_t>(b >> 32));
}

// A uniform value in (0, 1).
LS_PORTABLE float Uniform(uint32_t word) {
  return (static_cast<float>(word >> 9) + 0.5F) * 0x1p-23F;
}

// A standard normal value, by the Box-Muller transform.
LS_PORTABLE float Normal(uint64_t key, uint64_t index) {
  const RandomWords random = Philox(key, index, 0);
  return sqrtf(-2 * logf(Uniform(random.word[0]))) * cosf(6.2831853F * Uniform(random.word[1]));
}

}  // namespace lockstep
