#pragma once

#include <cstdint>

namespace lockstep {

// Which of `samples` samples a run takes as its `index`th. Each epoch is a new permutation,
// computed on demand, so the order depends on nothing but these three numbers.
int64_t ShuffledSample(int64_t index, int64_t samples, uint64_t seed);

// The inverse of ShuffledSample: how many samples of that epoch come before `sample`.
int64_t TurnOfSample(int64_t sample, int64_t epoch, int64_t samples, uint64_t seed);

}  // namespace lockstep
