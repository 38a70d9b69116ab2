#pragma once

#include "checkpoint/manifest.h"
#include "train/inputs.h"

namespace lockstep {

// The tokenizer for a run's checkpoints and exports, if any is known. The tokens must suit both the
// model's own, and that of the checkpoint in `folder` from which the run goes on, if there is one.
// A resume keeps the checkpoint's, and a branch, which may have added tokens, takes the model's.
StatusOr<ModelFiles> ChooseTokenizer(const Job& job, const Inputs& inputs,
                                     const std::string& folder, const Manifest* checkpoint,
                                     bool resumed);

// Refuses validation data that the model's tokenizer did not make.
Status CheckTokenizer(const Job& job, const Loader& valid);

}  // namespace lockstep
