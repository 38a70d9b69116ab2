#pragma once

#include "kernels/cuda/recurrence/gradients.cuh"
#include "kernels/cuda/recurrence/prepare.cuh"
#include "kernels/cuda/recurrence/sweeps.cuh"
#include "kernels/elementwise.h"

// Launches the chunked kernels on an Engine of tiles.cuh.
namespace lockstep::kernels::chunked {

// Calls `body.operator()<kRule>()`.
template <class Body>
void WithRule(RecurrenceRule rule, const Body& body) {
  using enum RecurrenceRule;
  if (rule == kGatedDelta) return body.template operator()<kGatedDelta>();
  if (rule == kChannelDelta) return body.template operator()<kChannelDelta>();
  body.template operator()<kStateSpace>();
}

inline unsigned ChunksOfKeyHeads(const RecurrenceShape& s) { return s.chunk_heads() / s.group(); }

template <class Engine>
void Launch(Stream& stream, const PrepareChunks& k) {
  const unsigned grid =
      k.in.shape.delta() ? k.in.shape.chunk_heads() : ChunksOfKeyHeads(k.in.shape);
  if (k.in.shape.by_channel())
    return LaunchWithShared<PrepareByChannelRoom>(stream, PrepareByChannel<Engine>, grid, kThreads,
                                                  k);
  LaunchWithShared<PrepareByHeadRoom>(
      stream, k.in.shape.delta() ? PrepareByHead<Engine, true> : PrepareByHead<Engine, false>, grid,
      kThreads, k);
}

template <class Engine>
void Launch(Stream& stream, const Sweep& k) {
  WithRule(k.in.shape.rule, [&]<RecurrenceRule kRule>() {
    LaunchWithShared<SweepRoom<kRule, Engine::kSweepStages>>(
        stream, SweepKernel<Engine, kRule>, SweepTask::Count(k.in.shape, k.state_rows()),
        {kThreads, 2}, k);
  });
}

template <class Engine>
void Launch(Stream& stream, const SweepBack& k) {
  WithRule(k.in.shape.rule, [&]<RecurrenceRule kRule>() {
    LaunchWithShared<SweepRoom<kRule, Engine::kSweepStages>>(
        stream, SweepBackKernel<Engine, kRule>, SweepTask::Count(k.in.shape, k.in.shape.value_dim),
        {kThreads, 2}, k);
  });
}

template <class Engine>
void Launch(Stream& stream, const ChunkGradients& k) {
  const RecurrenceShape& shape = k.in.shape;
  if (!shape.by_channel()) Zero{k.dlog_decay}.OnAnyDevice(stream);
  if (!shape.delta()) Zero{k.dlog_beta}.OnAnyDevice(stream);
  WithRule(shape.rule, [&]<RecurrenceRule kRule>() {
    LaunchWithShared<GradientRoom>(
        stream, GradientKernel<Engine, kRule>,
        ChunksOfKeyHeads(shape) * GradientTask<Engine, kRule>::KeySlabs(shape), kThreads, k);
  });
}

}  // namespace lockstep::kernels::chunked
