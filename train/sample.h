#pragma once

#include "train/trainer.h"

namespace lockstep {

struct SampleOptions {
  int64_t tokens = 64;
  double temperature = 0.8;  // 0 takes the likeliest
  int64_t top_k = 40;        // 0 draws from all
};

// Settings for one rank that sees `context` tokens at a time, or as many as it was trained on.
Settings ForSampling(Settings settings, int64_t context);

// The prompt, and what the model writes after it, up to the end of a document. There is no KV
// cache: each token takes a whole forward pass. The trainer's job must predict.
std::vector<int32_t> Continue(Trainer& trainer, std::vector<int32_t> ids,
                              const SampleOptions& options);

}  // namespace lockstep
