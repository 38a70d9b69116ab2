#include "data/order.h"

#include <bit>
#include <utility>

#include "core/random.h"

namespace lockstep {

// A Feistel network permutes the numbers of 2 · half_bits bits. Applying it until the result is in
// range permutes the range, and takes under four rounds on average.
int64_t ShuffledSample(int64_t index, int64_t samples, uint64_t seed) {
  constexpr uint64_t kRounds = 8;
  const uint64_t epoch = index / samples;
  const auto half_bits = (std::bit_width(static_cast<uint64_t>(samples)) + 1) / 2;
  const uint64_t mask = (uint64_t{1} << half_bits) - 1;
  uint64_t at = index % samples;
  do {
    uint64_t left = at >> half_bits;
    uint64_t right = at & mask;
    for (uint64_t round = 0; round < kRounds; ++round) {
      const uint64_t noise = Philox(seed, right, epoch * kRounds + round).word[0];
      left = std::exchange(right, left ^ (noise & mask));
    }
    at = left << half_bits | right;
  } while (std::cmp_greater_equal(at, samples));
  return static_cast<int64_t>(at);
}

}  // namespace lockstep
