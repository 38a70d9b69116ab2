#include "kernels/exact_sum.h"

#include "kernels/cuda/launch.cuh"

namespace lockstep::kernels {
namespace {

constexpr int kThreads = 256;
constexpr int kAtOnce = 4;  // a thread's loads in flight

template <class T, int N>
struct alignas(sizeof(T) * N) Run {
  T at[N];
};

// The run that a thread takes in turn `n`.
__device__ int64_t RunOfTurn(int n) {
  return (int64_t{blockIdx.x} * kAtOnce + n) * kThreads + threadIdx.x;
}

// Zeros leave their sums unread, which spares most of an embedding's.
template <int N>
__global__ void __launch_bounds__(kThreads) AddTermKernel(const __grid_constant__ AddTerm k) {
  const int64_t runs = k.x.size() / N;
  auto* all_sums = k.sums.data<Run<double, N>>();
  Run<float, N> terms[kAtOnce];
  Run<double, N> sums[kAtOnce] = {};
  bool changes[kAtOnce];
#pragma unroll
  for (int n = 0; n < kAtOnce; ++n)
    terms[n] = k.x.data<Run<float, N>>()[min(RunOfTurn(n), runs - 1)];
#pragma unroll
  for (int n = 0; n < kAtOnce; ++n) {
    const bool zeros = terms[n].at[0] == 0 && terms[n].at[N - 1] == 0;
    changes[n] = RunOfTurn(n) < runs && !(zeros && k.accumulate);
    if (changes[n] && k.accumulate) sums[n] = all_sums[RunOfTurn(n)];
  }
#pragma unroll
  for (int n = 0; n < kAtOnce; ++n) {
    for (int i = 0; i < N; ++i) sums[n].at[i] += k.Term(terms[n].at[i]);
    if (changes[n]) all_sums[RunOfTurn(n)] = sums[n];
  }
}

__global__ void __launch_bounds__(kThreads)
    NarrowKernel(const double* from, float* to, int64_t count) {
  double sums[kAtOnce];
#pragma unroll
  for (int n = 0; n < kAtOnce; ++n) sums[n] = from[min(RunOfTurn(n), count - 1)];
#pragma unroll
  for (int n = 0; n < kAtOnce; ++n) {
    if (RunOfTurn(n) < count) to[RunOfTurn(n)] = NarrowSums::Narrow(sums[n]);
  }
}

// A block takes a span. The digits are integers, so the order of the atomic adds does not matter.
__global__ void __launch_bounds__(kThreads)
    SquaresKernel(const __grid_constant__ AddSquaresToDigits k) {
  const int64_t first = blockIdx.x * AddSquaresToDigits::kSpan;
  const int count = static_cast<int>(min(k.x.size() - first, int64_t{AddSquaresToDigits::kSpan}));
  const float* x = k.x.data<float>() + first;
  double parts[3] = {};
#pragma unroll 8
  for (int i = threadIdx.x; i < count; i += kThreads)
    AddSquaresToDigits::AddSquare(x[i], parts[0], parts[1], parts[2]);
  for (double& part : parts) part = RowReduce(part);
  if (threadIdx.x != 0) return;
  Digits own;
  for (const double part : parts) own.Add(part);
  for (int d = 0; d < Digits::kCount; ++d) {
    if (own.at[d] != 0) atomicAdd(k.digits.data<double>() + d, own.at[d]);
  }
}

struct AddOneSum : AddSums {
  __device__ void operator()(int64_t /*row*/, int64_t i) const {
    to.data<double>()[i] += from.data<double>()[i];
  }
};

int64_t BlocksFor(int64_t runs) { return CeilDiv(runs, kAtOnce * kThreads); }

}  // namespace

void AddTerm::OnCuda(Stream& stream) const {
  const bool pairs = x.size() % 2 == 0 && x.offset % 8 == 0 && sums.offset % 16 == 0;
  LaunchGrid(stream, pairs ? AddTermKernel<2> : AddTermKernel<1>,
             BlocksFor(x.size() / (pairs ? 2 : 1)), kThreads, *this);
}

void AddSums::OnCuda(Stream& stream) const { ForEachPack<1>(stream, AsRow(to), AddOneSum{*this}); }

void NarrowSums::OnCuda(Stream& stream) const {
  InWaves(stream, [&](const double* from, float* to, int64_t count) {
    LaunchGrid(stream, NarrowKernel, BlocksFor(count), kThreads, from, to, count);
  });
}

void AddSquaresToDigits::OnCuda(Stream& stream) const {
  LaunchGrid(stream, SquaresKernel, CeilDiv(x.size(), kSpan), kThreads, *this);
}

}  // namespace lockstep::kernels
