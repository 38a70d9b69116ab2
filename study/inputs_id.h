#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "config/settings.h"

namespace lockstep {

// The files that a point reads, which its settings name but do not describe.
struct InputsId {
  std::string hash;       // empty if a file is missing
  double changed_at = 0;  // of the file that changed last, in seconds since 1970
};

// Covers the data, the model's folder, checkpoint.from, and for a plan, the cluster's file.
class InputsHasher {
 public:
  InputsId Of(const Settings& settings, bool simulated);

 private:
  // A cache, keyed by the files' names, sizes and times, since most points share their files.
  std::map<uint64_t, uint64_t> hashes_;
};

}  // namespace lockstep
