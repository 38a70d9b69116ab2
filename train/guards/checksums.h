#pragma once

#include <vector>

#include "runtime/executor.h"

namespace lockstep {

// A list of checksums, taken in order on an executor's stream. The host waits only now and then.
class Checksums {
 public:
  // `slots` is lasting memory of 64-bit elements.
  Checksums(Executor& executor, const Tensor& slots) : executor_(executor), slots_(slots) {}

  // Adds one checksum that covers all these tensors.
  void Add(const std::vector<Tensor>& tensors);
  // Returns the checksums added since the last call.
  std::vector<uint64_t> Take();

 private:
  void Fetch();

  Executor& executor_;
  Tensor slots_;
  int64_t used_ = 0;
  std::vector<uint64_t> values_;
};

}  // namespace lockstep
