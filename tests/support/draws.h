#pragma once

#include <cstdint>
#include <string>

namespace lockstep::test {

// A model with its batch, and a layout that works for it, as words for SmallJob.
struct Draw {
  std::string model;
  std::string layout;
  int ranks = 1;
};

// A function of the seed alone. Successive seeds take the families in turn.
Draw DrawJob(uint64_t seed, int most_ranks);

// The same for a job with LoRA, with a teacher, or with both, in turn.
Draw DrawAdaptedJob(uint64_t seed, int most_ranks);
// The same model at another layout, which may have one rank.
Draw DrawAgain(const Draw& first, uint64_t seed, int most_ranks);

// LOCKSTEP_DRAWS, or else `otherwise`.
int Draws(int otherwise);

}  // namespace lockstep::test
