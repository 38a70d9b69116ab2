#pragma once

#include <string>

namespace lockstep::test {

// Prints a line for each recipe in examples/ and each of 200 drawn jobs: a hash of its ranks'
// Programs, and its planned memory, bytes sent and step time. The Programs' texts go into `folder`.
void PrintProgramHashes(const std::string& folder);

}  // namespace lockstep::test
