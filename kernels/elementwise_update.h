#pragma once

#include "core/random.h"
#include "kernels/kernel.h"
#include "kernels/team.h"

// What the kernels share that update one rectangle of a logical tensor, on either device.
namespace lockstep::kernels {

// Where the elements of flat views lie in their logical tensor. Random rounding follows from that
// and from the step, so no layout changes it.
struct LogicalPlace {
  LS_PORTABLE RandomWords Draw(int64_t i, const Tensor& step) const {
    return Philox(key, first + i / cols * logical_cols + i % cols,
                  static_cast<uint64_t>(*step.data<float>()));
  }

  uint64_t key = 0;
  int64_t first = 0;
  int64_t cols = 1;
  int64_t logical_cols = 1;

  LS_SCALARS(key, first, cols, logical_cols)
};

// The element at i from the start of a tensor of f32 or bf16.
LS_PORTABLE float Load(const Tensor& t, int64_t i) {
  return t.dtype == DType::kF32 ? t.data<float>()[i] : static_cast<float>(t.data<Bf16>()[i]);
}
LS_PORTABLE void Store(const Tensor& t, int64_t i, float value) {
  if (t.dtype == DType::kF32) {
    t.data<float>()[i] = value;
  } else {
    t.data<Bf16>()[i] = value;
  }
}

// One of the two nearest values of bf16, with chances that make the mean exact. A moment that
// changes by less than half a unit each step would otherwise never move.
LS_PORTABLE float RoundAtRandom(float value, uint32_t random) {
  return BitCast<float>((BitCast<uint32_t>(value) + (random >> 16)) & 0xFFFF0000U);
}

inline constexpr int64_t kElementsOfATask = 1024;

template <class Team, class Body>
LS_TASK void ForElementsOfTask(int64_t task, int64_t count, Team team, const Body& body) {
  const int64_t end = (task + 1) * kElementsOfATask < count ? (task + 1) * kElementsOfATask : count;
  for (int64_t i = task * kElementsOfATask + team.index(); i < end; i += team.size()) body(i);
}

// ForElementsOfTask for write(i, read(i)). A member reads several elements before it writes any,
// so that their loads are in flight together. The team is at most a warp.
template <class Team, class Read, class Write>
LS_TASK void MapElementsOfTask(int64_t task, int64_t count, Team team, const Read& read,
                               const Write& write) {
  constexpr int kAtOnce = 8;
  const int64_t first = task * kElementsOfATask;
  if (team.size() == 1 || first + kElementsOfATask > count)
    return ForElementsOfTask(task, count, team, [&](int64_t i) { write(i, read(i)); });
  for (int at = team.index(); at < kElementsOfATask; at += kAtOnce * team.size()) {
    decltype(read(first)) values[kAtOnce];
    for (int j = 0; j < kAtOnce; ++j) values[j] = read(first + at + j * team.size());
    for (int j = 0; j < kAtOnce; ++j) write(first + at + j * team.size(), values[j]);
  }
}

}  // namespace lockstep::kernels
