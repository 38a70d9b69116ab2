#pragma once

#include "plan/plan.h"

namespace lockstep {

// What a whole run takes beside its steps, as a proposal for machine time must state it.
struct Budget {
  static Budget Of(const Plan& plan);

  double total_s() const { return steps_s + saves_s + validations_s + checks_s + failures_s; }
  // The share of the machine's time that goes into steps that are kept.
  double goodput() const { return steps_s / total_s(); }

  int64_t parameters = 0;
  int64_t active_parameters = 0;  // without the experts that a token is not routed to
  int64_t checkpoint_bytes = 0;
  double storage_bytes = 0;  // at the most
  double write_s = 0;        // of one checkpoint

  // Over the whole run.
  double failures = 0;
  double steps_s = 0;
  double saves_s = 0;  // that training waits
  double validations_s = 0;
  double checks_s = 0;  // for silent corruption, and of log.rms_every
  double failures_s = 0;
};

}  // namespace lockstep
