#pragma once

#include <optional>

#include "compiler/job.h"
#include "data/loader.h"

namespace lockstep {

// Opens data.train, or data.valid, which is by default what data.split holds out.
StatusOr<Loader> OpenLoader(const Job& job, int rank, bool training);

// One rank's view of a job's data.
struct Inputs {
  static StatusOr<Inputs> Open(const Job& job, int rank);

  Loader train;
  std::optional<Loader> valid;
};

}  // namespace lockstep
