#include "kernels/recurrence.h"

#include "kernels/cpu/loops.h"
#include "kernels/recurrence_by_token.h"

namespace lockstep::kernels {
namespace {

constexpr int kSweepLanes =
    32;  // two vectors hide each other's latency, and their state fits in L1
constexpr int kGradientLanes = 128;

}  // namespace

void Sweep::OnCpu(Stream& /*stream*/) const {
  WithFloatType(in.q.dtype, [&]<class T>() {
    ParallelFor(by_token::StateColumns<T, kSweepLanes>::Tasks(in.shape, state_rows()),
                [&](int64_t task) { by_token::SweepColumns<T, kSweepLanes>(*this, task); });
  });
}

void SweepBack::OnCpu(Stream& /*stream*/) const {
  WithFloatType(in.q.dtype, [&]<class T>() {
    ParallelFor(by_token::StateColumns<T, kSweepLanes>::Tasks(in.shape, in.shape.value_dim),
                [&](int64_t task) { by_token::SweepColumnsBack<T, kSweepLanes>(*this, task); });
  });
}

void ChunkGradients::OnCpu(Stream& /*stream*/) const {
  WithFloatType(in.q.dtype, [&]<class T>() {
    using Task = by_token::ChunkOfKeyHead<T, kGradientLanes>;
    ParallelFor(Task::Tasks(in.shape), [&](int64_t task) { Task(*this, task).Run(Solo{}); });
  });
}

}  // namespace lockstep::kernels
