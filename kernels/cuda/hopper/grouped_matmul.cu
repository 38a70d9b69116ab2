#include "kernels/cuda/hopper/grouped_matmul.cuh"

#include "kernels/cuda/hopper/hopper.h"

namespace lockstep::kernels::hopper {

void Run(const GroupedMatmul& k, int multiprocessors, Stream& stream) {
  switch (k.form) {
    case GroupedMatmul::kForward:
      return Product<GroupedMatmul::kForward, 128, 256, 1, 2, false>::Run(k, multiprocessors,
                                                                          stream);
    case GroupedMatmul::kInputGradient:
      return Product<GroupedMatmul::kInputGradient, 128, 256, 1, 2, false>::Run(k, multiprocessors,
                                                                                stream);
    case GroupedMatmul::kWeightGradient:
      return Product<GroupedMatmul::kWeightGradient, 128, 256, 2, 1, false>::Run(k, multiprocessors,
                                                                                 stream);
  }
}

}  // namespace lockstep::kernels::hopper
