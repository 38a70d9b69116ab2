#pragma once

#include "compiler/job.h"
#include "core/status.h"
#include "train/inputs.h"

namespace lockstep {

// Refuses a teacher that has nothing to teach: one without weights, or one to which the run's ids
// mean other tokens. On synthetic data, any will do. `tokenizer` is the run's, if it knows one.
Status CheckTeacher(const Job& job, const Inputs& inputs, const ModelFiles& tokenizer);

}  // namespace lockstep
