#pragma once

#include <optional>

#include "checkpoint/manifest.h"
#include "compiler/job.h"
#include "data/loader.h"

namespace lockstep {

// Opens data.train, or data.valid, which is by default what data.split holds out. With `ranks` that
// is collective, and all fail alike. Without, the loader is rank 0's.
StatusOr<Loader> OpenLoader(const Job& job, bool training, const World* ranks = nullptr);

// Whether all of the blend is text files, whose tokens are their bytes.
bool HoldsOnlyText(const Blend& blend);

// Whether data.split keeps a share for validation.
bool HoldsOut(const DataSettings& data);

// One rank's view of a job's data.
struct Inputs {
  static StatusOr<Inputs> Open(const Job& job, const World* ranks = nullptr);

  Loader train;
  std::optional<Loader> valid;
};

// The tokenizer for a run's checkpoints and exports, if any is known. The tokens must suit both the
// model's own, and that of the checkpoint in `folder` from which the run goes on, if there is one.
// A resume keeps the checkpoint's, and a branch, which may have added tokens, takes the model's.
StatusOr<ModelFiles> ChooseTokenizer(const Job& job, const Inputs& inputs,
                                     const std::string& folder, const Manifest* checkpoint,
                                     bool resumed);

// The tokenizer of the model or else of the files, if either has one. Refuses data that the model's
// did not make.
StatusOr<ModelFiles> TokenizerOf(const Job& job, const std::vector<TokenFile>& files);

}  // namespace lockstep
