#include "kernels/permute.h"

#include <cub/device/device_radix_sort.cuh>

#include <bit>

#include "kernels/cuda/team.cuh"

namespace lockstep::kernels {
namespace {

struct MakeKeys : SortChoices {
  int* keys;
  int* indices;

  __device__ void operator()(int64_t entry, int64_t /*col*/) const {
    keys[entry] = KeyOf(entry);
    indices[entry] = entry;
  }
};

struct PlaceSorted : SortChoices {
  const int* keys;
  const int* indices;

  __device__ void operator()(int64_t row, int64_t /*col*/) const {
    Place(indices[row], row);
    int* start = starts.data<int>();
    for (int key = row == 0 ? 0 : keys[row - 1] + 1; key <= keys[row]; ++key) start[key] = row;
    if (row + 1 < entries.rows) return;
    for (int key = keys[row] + 1; key < starts.rows; ++key) start[key] = entries.rows;
  }
};

template <class T, int N>
struct SpreadTask : SpreadRows {
  int64_t tasks() const { return from.rows; }

  __device__ void Task(int64_t token, Warp team) const {
    const int* slot = slots.row<int>(token);
    if (slot[0] == kVacant) return;
    for (int col = team.index() * N; col < to.cols; col += team.size() * N) {
      const auto values = Pack<T, N>::Load(from, token, col);
      for (int j = 0; j < slots.cols; ++j) {
        const int64_t row = slot[j] - first;
        if (row >= 0 && row < to.rows) values.Store(to, row, col);
      }
    }
  }
};

template <class T, int N>
struct CollectTask : CollectRows {
  int64_t tasks() const { return to.rows; }

  __device__ void Task(int64_t token, Warp team) const {
    using Values = Pack<T, N>;
    constexpr int kAtOnce = 4;  // loads in flight
    const int* slot = slots.row<int>(token);
    if (slot[0] == kVacant) return;
    for (int col = team.index() * N; col < to.cols; col += team.size() * N) {
      Values sums = accumulate ? Values::Load(to, token, col) : Values{};
      for (int j = 0; j < slots.cols; j += kAtOnce) {
        Values terms[kAtOnce];
        bool held[kAtOnce];
        for (int n = 0; n < kAtOnce; ++n) {
          const int64_t row = j + n < slots.cols ? slot[j + n] - first : kNowhere;
          held[n] = row >= 0 && row < from.rows;
          terms[n] = Values::Load(from, held[n] ? row : 0, col);
        }
        for (int n = 0; n < kAtOnce; ++n) {
          for (int i = 0; i < N; ++i) sums[i] += held[n] ? terms[n][i] : 0;
        }
      }
      sums.Store(to, token, col);
    }
  }
};

}  // namespace

void SortChoices::OnCuda(Stream& stream) const {
  const int64_t bytes = ScratchBytes(stream.target());
  const int count = entries.rows;
  auto* keys = reinterpret_cast<int*>(stream.Scratch(bytes));
  int* indices = keys + count;
  int* sorted_keys = indices + count;
  int* sorted_indices = sorted_keys + count;
  size_t rest = bytes - 4 * entries.bytes();
  ForEachPack<1>(stream, entries, MakeKeys{*this, keys, indices});
  LS_CUDA(cub::DeviceRadixSort::SortPairs(
      sorted_indices + count, rest, keys, sorted_keys, indices, sorted_indices, count, 0,
      std::bit_width<uint64_t>(starts.rows - 1), cuda::Native(stream)));
  ForEachPack<1>(stream, entries, PlaceSorted{*this, sorted_keys, sorted_indices});
}

void SpreadRows::OnCuda(Stream& stream) const {
  LaunchTasksInPacks<SpreadTask>(stream, *this, to.dtype, AllWide({from, to}));
}

void CollectRows::OnCuda(Stream& stream) const {
  LaunchTasksInPacks<CollectTask>(stream, *this, to.dtype, AllWide({from, to}));
}

}  // namespace lockstep::kernels
