#include "kernels/embedding.h"

#include <cub/device/device_radix_sort.cuh>

#include "kernels/cuda/launch.cuh"

namespace lockstep::kernels {
namespace {

template <class T, int N>
struct LookUpPack : EmbeddingForward {
  __device__ void operator()(int64_t row, int64_t col) const {
    const int64_t id = *ids.row<int>(row) - first_id;
    const bool here = id >= 0 && id < table.rows;
    (here ? Pack<T, N>::Load(table, id, col) : Pack<T, N>{}).Store(y, row, col);
  }
};

struct Enumerate {
  int* tokens;
  __device__ void operator()(int64_t row, int64_t /*col*/) const { tokens[row] = row; }
};

// With the tokens sorted by id, the first of each id sums all that share it.
template <class T, int N>
struct SumEqualIds : EmbeddingBackward {
  const int* sorted_ids;
  const int* sorted_tokens;

  __device__ void operator()(int64_t first, int64_t col) const {
    const int key = sorted_ids[first];
    const int64_t id = key - first_id;
    if (id < 0 || id >= dtable.rows || (first > 0 && sorted_ids[first - 1] == key)) return;

    // Knowing the end lets the loads of a common token's long run overlap.
    int64_t end = first + 1;
    for (int64_t leap = 1; leap > 0;) {
      const bool same = end + leap <= dy.rows && sorted_ids[end + leap - 1] == key;
      end += same ? leap : 0;
      leap = same ? leap * 2 : leap / 2;
    }
    auto sum = Pack<float, N>::Load(dtable, id, col);
#pragma unroll 8
    for (int64_t at = first; at < end; ++at) {
      const auto values = Pack<T, N>::Load(dy, sorted_tokens[at], col);
      for (int i = 0; i < N; ++i) sum[i] += values[i];
    }
    sum.Store(dtable, id, col);
  }
};

}  // namespace

void EmbeddingForward::OnCuda(Stream& stream) const {
  LaunchPacks<LookUpPack>(stream, *this, y, AllWide({table, y}));
}

void EmbeddingBackward::OnCuda(Stream& stream) const {
  const int64_t bytes = ScratchBytes(stream.target());
  const int count = ids.rows;
  auto* tokens = reinterpret_cast<int*>(stream.Scratch(bytes));
  int* sorted_tokens = tokens + count;
  int* sorted_ids = sorted_tokens + count;
  size_t rest = bytes - 3 * ids.bytes();
  ForEachPack<1>(stream, ids, Enumerate{tokens});
  LS_CUDA(cub::DeviceRadixSort::SortPairs(sorted_ids + count, rest, ids.data<const int>(),
                                          sorted_ids, tokens, sorted_tokens, count, 0, 31,
                                          cuda::Native(stream)));
  WithPacks(dy.dtype, AllWide({dy, dtable}), [&]<class T, int N>() {
    ForEachPack<N>(stream, dy, SumEqualIds<T, N>{*this, sorted_ids, sorted_tokens});
  });
}

}  // namespace lockstep::kernels
