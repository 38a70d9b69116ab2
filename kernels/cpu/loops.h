#pragma once

#include <omp.h>

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "core/device/cpu/host.h"
#include "core/tensor.h"
#include "kernels/team.h"

namespace lockstep::kernels {

// One loop, with its body inlined, compiled for each vector unit.
template <class Body>
[[gnu::flatten]] void LoopBaseline(int64_t begin, int64_t end, const Body& body) {
  for (int64_t i = begin; i < end; ++i) body(i);
}

#ifdef __x86_64__
template <class Body>
[[gnu::flatten, gnu::target("avx2,fma")]] void LoopAvx2(int64_t begin, int64_t end,
                                                        const Body& body) {
  for (int64_t i = begin; i < end; ++i) body(i);
}

template <class Body>
[[gnu::flatten, gnu::target("avx2,fma,avx512f,avx512bw,avx512vl,avx512dq")]] void LoopAvx512(
    int64_t begin, int64_t end, const Body& body) {
  for (int64_t i = begin; i < end; ++i) body(i);
}
#endif

// Calls body(i) for i in [0, count) on all threads. The loops inside `body` are vectorised for
// the processor at hand.
template <class Body>
void ParallelFor(int64_t count, const Body& body) {
  auto* loop = &LoopBaseline<Body>;
#ifdef __x86_64__
  const cpu::VectorUnit unit = cpu::WidestVectorUnit();
  if (unit == cpu::VectorUnit::kAvx2) loop = &LoopAvx2<Body>;
  if (unit == cpu::VectorUnit::kAvx512) loop = &LoopAvx512<Body>;
#endif
#pragma omp parallel if (count > 1)
  {
    const int64_t thread = omp_get_thread_num();
    const int64_t threads = omp_get_num_threads();
    loop(count * thread / threads, count * (thread + 1) / threads, body);
  }
}

// Calls body(begin, end) on runs of at most `span` that cover [0, count).
template <class Body>
void ParallelSpans(int64_t count, int64_t span, const Body& body) {
  ParallelFor((count + span - 1) / span,
              [&](int64_t i) { body(i * span, std::min(count, (i + 1) * span)); });
}

// Calls body.operator()<T>(row) for each row of a tensor of f32 or bf16, whose elements are T.
template <class Body>
void ParallelRows(const Tensor& tensor, const Body& body) {
  WithFloatType(tensor.dtype, [&]<class T>() {
    ParallelFor(tensor.rows, [&](int64_t row) { body.template operator()<T>(row); });
  });
}

template <class T>
float Largest(const T* values, int64_t count) {
  float max = -INFINITY;
#pragma omp simd reduction(max : max)
  for (int64_t i = 0; i < count; ++i) max = values[i] > max ? float{values[i]} : max;
  return max;
}

template <class K>
void RunTasks(const K& kernel) {
  ParallelFor(kernel.tasks(), [&](int64_t task) { kernel.Task(task, Solo{}); });
}

}  // namespace lockstep::kernels
