#pragma once

namespace lockstep {

// As a stream's State: the SMs that its persistent kernels leave to collectives. Such a kernel
// holds all others until it ends, so a collective that finds none free waits that long, and a GEMM
// that finds some taken runs their tiles late.
struct SpareSms {
  // NCCL takes 16, in clusters of four that must each fit into one GPC.
  static constexpr int kForNccl = 20;

  int count = 0;
};

}  // namespace lockstep
