// What a recurrent mixer runs around its recurrence.
#include "kernels/copy_heads.h"
#include "kernels/cpu/strip.h"
#include "kernels/decay_gates.h"
#include "kernels/gated_norm.h"
#include "kernels/short_conv.h"

namespace lockstep::kernels {

void ShortConv::OnCpu(Stream& /*stream*/) const { RunStrips(*this); }
void ShortConvBackward::OnCpu(Stream& /*stream*/) const { RunStrips(*this); }
void DecayGates::OnCpu(Stream& /*stream*/) const { RunStrips(*this); }
void DecayGatesBackward::OnCpu(Stream& /*stream*/) const { RunStrips(*this); }

void GatedNorm::OnCpu(Stream& /*stream*/) const {
  dy ? RunStrips<kMaxGatedNormWidth>(GatedNormPass<true>{*this})
     : RunStrips<kMaxGatedNormWidth>(GatedNormPass<false>{*this});
}

void CopyHeads::OnCpu(Stream& /*stream*/) const {
  const int width = static_cast<int>(part_cols()) / heads;
  ParallelRows(to, [&]<class T>(int64_t row) {
    for (int col = 0; col < part_cols(); col += width)
      std::copy_n(from.row<T>(row) + ColumnIn(from, col), width,
                  to.row<T>(row) + ColumnIn(to, col));
  });
}

}  // namespace lockstep::kernels
