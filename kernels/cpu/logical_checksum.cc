#include "kernels/logical_checksum.h"

#include <atomic>

#include "kernels/cpu/loops.h"

namespace lockstep::kernels {

void LogicalChecksum::OnCpu(Stream& /*stream*/) const {
  constexpr int64_t kSpan = 1 << 14;
  const LogicalChecksum k = Joined();
  const int64_t spans = CeilDiv(k.x.cols, kSpan);  // of a row
  ParallelFor(k.x.rows * spans, [&](int64_t task) {
    const int64_t row = task / spans;
    const int64_t begin = task % spans * kSpan;
    const int64_t end = std::min(begin + kSpan, k.x.cols);
    uint64_t sum = 0;
    for (int64_t col = begin; col < end; ++col) sum += k.Term(row, col);
    std::atomic_ref(*total.data<uint64_t>()) += sum;
  });
}

}  // namespace lockstep::kernels
