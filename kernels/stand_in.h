#pragma once

#include <span>

#include "kernels/kernel.h"

namespace lockstep::kernels {

// What a collective does to the device beside it, with no peers: it holds as many SMs as NCCL's
// kernels do for `seconds`, and meanwhile writes its results. No Program lists it.
struct StandIn {
  struct Result {
    std::byte* to = nullptr;
    int64_t bytes = 0;
  };

  std::span<const Result> results;  // each is filled with copies of `source`
  Tensor source;                    // dense
  double seconds = 0;

  void OnCpu(Stream& stream) const;
  void OnCuda(Stream& stream) const;
};

}  // namespace lockstep::kernels
