#pragma once

#include "kernels/rowwise.h"

// In multi-head latent attention (MLA) a head's key is its own part, and then a rotary part that
// all heads share. `kv` holds each head's own part of the key, and then its value.
namespace lockstep::kernels {

struct LatentHeads {
  LS_PORTABLE int key() const { return own + shared; }

  int heads = 0;
  int own = 0;
  int shared = 0;
  int value = 0;

  LS_SCALARS(heads, own, shared, value)
};

struct LatentKeys {
  static constexpr const char* kName = "latent_keys";

  In kv;
  In rotary;
  Out k;
  Out v;
  LatentHeads sizes;

  int64_t tasks() const { return kv.rows * sizes.heads; }
  template <class Team>
  LS_TASK void Task(int64_t task, Team team) const {
    const int64_t row = task / sizes.heads;
    const int64_t head = task % sizes.heads;
    const int64_t first = head * (sizes.own + sizes.value);
    ForCols(sizes.key(), team, [&](int64_t i) {
      StoreAt(k, row, head * sizes.key() + i,
              i < sizes.own ? LoadAt(kv, row, first + i) : LoadAt(rotary, row, i - sizes.own));
    });
    ForCols(sizes.value, team, [&](int64_t i) {
      StoreAt(v, row, head * sizes.value + i, LoadAt(kv, row, first + sizes.own + i));
    });
  }

  LS_SCALARS(sizes)
  auto operands() { return std::tie(kv, rotary, k, v); }
  void OnCpu(Stream& stream) const;
  void OnCuda(Stream& stream) const;
};

struct LatentKeysBackward {
  static constexpr const char* kName = "latent_keys_backward";

  In dk;
  In dv;
  Out dkv;
  Out drotary;
  LatentHeads sizes;

  // A row has a task for each head, and one more for the sum over them.
  int64_t tasks() const { return dkv.rows * (sizes.heads + 1); }
  template <class Team>
  LS_TASK void Task(int64_t task, Team team) const {
    const int64_t row = task / (sizes.heads + 1);
    const int64_t head = task % (sizes.heads + 1);
    if (head == sizes.heads) {
      return ForCols(sizes.shared, team, [&](int64_t i) {
        float sum = 0;
        for (int h = 0; h < sizes.heads; ++h)
          sum += LoadAt(dk, row, h * sizes.key() + sizes.own + i);
        StoreAt(drotary, row, i, sum);
      });
    }
    ForCols(sizes.own + sizes.value, team, [&](int64_t i) {
      StoreAt(dkv, row, head * (sizes.own + sizes.value) + i,
              i < sizes.own ? LoadAt(dk, row, head * sizes.key() + i)
                            : LoadAt(dv, row, head * sizes.value + i - sizes.own));
    });
  }

  LS_SCALARS(sizes)
  auto operands() { return std::tie(dk, dv, dkv, drotary); }
  void OnCpu(Stream& stream) const;
  void OnCuda(Stream& stream) const;
};

}  // namespace lockstep::kernels
