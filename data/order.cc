#include "data/order.h"

#include <bit>
#include <utility>

#include "core/random.h"

namespace lockstep {
namespace {

// A Feistel network permutes the numbers of 2 · half_bits bits. Applying it until the result is in
// range permutes the range, and takes under four rounds on average.
int64_t Permute(int64_t value, uint64_t epoch, int64_t samples, uint64_t seed, bool backward) {
  constexpr uint64_t kRounds = 8;
  const auto half_bits = (std::bit_width(static_cast<uint64_t>(samples)) + 1) / 2;
  const uint64_t mask = (uint64_t{1} << half_bits) - 1;
  uint64_t at = value;
  do {
    uint64_t left = at >> half_bits;
    uint64_t right = at & mask;
    if (backward) std::swap(left, right);
    for (uint64_t i = 0; i < kRounds; ++i) {
      const uint64_t round = backward ? kRounds - 1 - i : i;
      const uint64_t noise = Philox(seed, right, epoch * kRounds + round).word[0];
      left = std::exchange(right, left ^ (noise & mask));
    }
    if (backward) std::swap(left, right);
    at = left << half_bits | right;
  } while (std::cmp_greater_equal(at, samples));
  return static_cast<int64_t>(at);
}

}  // namespace

int64_t ShuffledSample(int64_t index, int64_t samples, uint64_t seed) {
  return Permute(index % samples, index / samples, samples, seed, /*backward=*/false);
}

int64_t TurnOfSample(int64_t sample, int64_t epoch, int64_t samples, uint64_t seed) {
  return Permute(sample, epoch, samples, seed, /*backward=*/true);
}

}  // namespace lockstep
