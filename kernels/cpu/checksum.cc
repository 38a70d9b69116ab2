#include "kernels/checksum.h"

#include <atomic>

#include "kernels/cpu/loops.h"
#include "kernels/logical_checksum.h"

namespace lockstep::kernels {
namespace {

// The sum of term(row, col) over a tensor's elements. A task takes `span` of one row.
template <class Term>
uint64_t SumOfTerms(const Tensor& x, int64_t span, const Term& term) {
  const int64_t spans = CeilDiv(x.cols, span);
  std::atomic<uint64_t> total = 0;
  ParallelFor(x.rows * spans, [&](int64_t task) {
    const int64_t row = task / spans;
    const int64_t begin = task % spans * span;
    const int64_t end = std::min(begin + span, x.cols);
    uint64_t sum = 0;
    for (int64_t col = begin; col < end; ++col) sum += term(row, col);
    total += sum;
  });
  return total;
}

template <class Word>
uint64_t SumOf(const Tensor& words, int64_t first) {
  return SumOfTerms(words, 1 << 16, [&](int64_t row, int64_t col) {
    return Checksum::Term(words.row<Word>(row)[col], first + row * words.cols + col);
  });
}

}  // namespace

void Checksum::OnCpu(Stream& /*stream*/) const {
  const Tensor words = Words();
  *total.data<uint64_t>() +=
      words.dtype == DType::kI32 ? SumOf<uint32_t>(words, first) : SumOf<uint8_t>(words, first);
}

void LogicalChecksum::OnCpu(Stream& /*stream*/) const {
  const LogicalChecksum k = Joined();
  *total.data<uint64_t>() +=
      SumOfTerms(k.x, 1 << 14, [&](int64_t row, int64_t col) { return k.Term(row, col); });
}

}  // namespace lockstep::kernels
