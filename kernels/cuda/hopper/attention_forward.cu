#include "kernels/cuda/hopper/attention_forward.cuh"
#include "kernels/cuda/hopper/hopper.h"

namespace lockstep::kernels::hopper {

void Run(const AttentionForward& k, Stream& stream) {
  using namespace attention;
  WithTileWidths(k.shape, [&]<int kHeadDim, int kValueDim>() {
    forward::Launch<forward::Tiling<kHeadDim, kValueDim>>(k, stream);
  });
}

}  // namespace lockstep::kernels::hopper
