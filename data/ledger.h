#pragma once

#include <string>
#include <vector>

#include "data/adopt.h"
#include "data/blend.h"

// A run keeps a list of the files that it has ever used, and knows each by its contents.
namespace lockstep {

struct Admission {
  std::vector<WantedSource> sources;  // of the training data
  std::vector<std::string> warnings;
};

// Finds the files of data.train, and of data.valid if there is any, in the list, and adds those
// that are new. It refuses a file that is named twice, one that has changed, and tokens that would
// serve for both training and validation, now or over the run's life.
StatusOr<Admission> Admit(const Blend& train, const Blend* valid, std::vector<KnownFile>& known);

}  // namespace lockstep
