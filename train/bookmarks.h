#pragma once

#include "checkpoint/manifest.h"
#include "core/json.h"

// The metrics tell where in the data each launch began, and where each rollback went on.
namespace lockstep {

// The tokens read, by source.
Json ToJson(const Cursors& cursors);
// Moves the cursors that `places` names, and adds those that are missing.
void MoveTo(const Json& places, Cursors& cursors);

// The step and cursors of the run's last such mark before `step`, or else of its start.
Progress BookmarkBefore(const std::string& run_dir, int64_t step);

}  // namespace lockstep
