#pragma once

#include "checkpoint/manifest.h"
#include "compiler/job.h"
#include "data/blend.h"

// A checkpoint of Lockstep 0.1 knows each source of data only by its name, and by one fingerprint
// of all its files. This finds those files again.
namespace lockstep {

struct OldSources {
  std::vector<Source> sources;     // where they are now
  std::vector<std::string> names;  // as the checkpoint and the metrics have them
  size_t in_blend = 0;  // the first so many are the last blend, unless a part of that is gone
};

// The job's training data, if these were its sources.
StatusOr<Blend> OpenBlend(Job job, std::vector<Source> sources);

// `then` is the job with the checkpoint's settings, and `now` the sources that are named today. A
// source that is gone is left out, and one that has changed under its name is refused.
StatusOr<OldSources> FindOldSources(const std::vector<TokensRead>& cursors, const Job& then,
                                    const std::vector<Source>& now);

}  // namespace lockstep
