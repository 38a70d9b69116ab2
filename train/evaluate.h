#pragma once

#include <vector>

#include "train/trainer.h"

// Losses under the weights that a run with these settings would start from. All is collective.
namespace lockstep {

// Prints the loss on data.valid.
Status Evaluate(const Settings& settings, bool json, const World& launched);

struct SequenceLosses {
  std::string weights;  // whence, for people
  std::vector<Loss> each;
};

// Scores each sequence of `all`, which are data.seq_len long and the same on all ranks.
StatusOr<SequenceLosses> EvaluateSequences(const Settings& settings, const Batch& all,
                                           const World& launched);

}  // namespace lockstep
