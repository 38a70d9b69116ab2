#pragma once

#include <map>
#include <vector>

#include "kernels/fp8_blocks.h"
#include "runtime/executor.h"
#include "tests/api/random_graph.h"

namespace lockstep::test {

// The FP8 operands of a Program's linears and experts on one rank, as OracleOptions::fp8 takes
// them.
class Fp8Recorder {
 public:
  Fp8Recorder(Executor& executor, int64_t tokens);

  Matrices Of(const RandomGraph& graph) const;

 private:
  void NoteLinear(const kernels::Cast& cast, const Origin& origin);
  void NoteExperts(const kernels::CastBlocks& cast, const Origin& origin);
  template <class T>
  std::vector<T> Download(const Tensor& tensor) const;

  Executor& executor_;
  int64_t tokens_;
  Executor::Observation observation_;
  std::map<int, Matrices> by_node_;
  std::vector<int> tokens_of_rows_;  // as the experts last gathered them
};

}  // namespace lockstep::test
