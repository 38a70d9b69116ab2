#pragma once

#include "train/history/history.h"
#include "train/inputs.h"

// What a launch may change of a run, and how that joins its history.
namespace lockstep {

// A key whose value differs from the run's last. The values are TOML, or empty for none.
struct Change {
  std::string key;
  std::string from;
  std::string to;
};

struct Amendment {
  std::vector<Change> changes;
  std::vector<std::string> notes;     // for the user, on the data
  std::string learning_rate;          // what a user who extends the run may not expect of it
  std::vector<std::string> training;  // the keys, among those changed, that change what is learnt
};

// Refuses a resume that names another origin than the run has.
Status CheckSameOrigin(const RunHistory& history, const Job& job);

// Begins a stage with the job's settings and data. It refuses data that the run must not read.
StatusOr<Amendment> Amend(RunHistory& history, Stage::Cause cause, const Job& job,
                          const Inputs& inputs);

}  // namespace lockstep
