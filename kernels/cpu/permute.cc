#include "kernels/permute.h"

#include <array>
#include <numeric>

#include "kernels/cpu/loops.h"

namespace lockstep::kernels {
namespace {

template <class T>
void CollectRow(const CollectRows& k, int64_t token) {
  constexpr int64_t kRun = 512;
  T* out = k.to.row<T>(token);
  for (int64_t col = 0; col < k.to.cols; col += kRun) {
    const int64_t count = std::min(kRun, k.to.cols - col);
    std::array<float, kRun> sums{};
    if (k.accumulate) std::copy_n(out + col, count, sums.data());
    for (int64_t j = 0; j < k.slots.cols; ++j) {
      const int64_t row = k.slots.row<int>(token)[j] - k.first;
      if (row < 0 || row >= k.from.rows) continue;
      const T* in = k.from.row<T>(row) + col;
      for (int64_t i = 0; i < count; ++i) sums[i] += in[i];
    }
    std::copy_n(sums.data(), count, out + col);
  }
}

}  // namespace

void SortChoices::OnCpu(Stream& stream) const {
  auto* next = reinterpret_cast<int*>(stream.Scratch(ScratchBytes(stream.target())));
  std::fill_n(next, starts.rows + 1, 0);
  for (int entry = 0; entry < choices.size(); ++entry) ++next[KeyOf(entry) + 1];
  std::partial_sum(next, next + starts.rows, next);
  std::copy_n(next, starts.rows, starts.data<int>());
  for (int entry = 0; entry < choices.size(); ++entry) Place(entry, next[KeyOf(entry)]++);
}

void SpreadRows::OnCpu(Stream& /*stream*/) const {
  WithFloatType(to.dtype, [&]<class T>() {
    ParallelFor(from.rows, [&](int64_t token) {
      for (int64_t j = 0; j < slots.cols; ++j) {
        const int64_t row = slots.row<int>(token)[j] - first;
        if (row >= 0 && row < to.rows) std::copy_n(from.row<T>(token), to.cols, to.row<T>(row));
      }
    });
  });
}

void CollectRows::OnCpu(Stream& /*stream*/) const {
  ParallelRows(to, [&]<class T>(int64_t token) {
    if (*slots.row<int>(token) != kVacant) CollectRow<T>(*this, token);
  });
}

}  // namespace lockstep::kernels
