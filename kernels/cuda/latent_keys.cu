#include "kernels/latent_keys.h"

#include "kernels/cuda/launch.cuh"

namespace lockstep::kernels {
namespace {

// Its columns count through each head's key and then its value, so `kv` is read in order.
template <class T, int N>
struct SplitLatentPack : LatentKeys {
  __device__ void operator()(int64_t row, int col) const {
    const int head = col / (sizes.key() + sizes.value);
    const int i = col % (sizes.key() + sizes.value);
    const bool of_key = i < sizes.key();
    const T* from =
        of_key && i >= sizes.own
            ? rotary.row<T>(row) + (i - sizes.own)
            : kv.row<T>(row) + (head * sizes.latent() + (of_key ? i : i - sizes.shared));
    T* to = of_key ? k.row<T>(row) + (head * sizes.key() + i)
                   : v.row<T>(row) + (head * sizes.value + i - sizes.key());
    Pack<T, N>::Load(from).Store(to);
  }
};

template <class T, int N>
struct JoinLatentPack : LatentKeysBackward {
  __device__ void operator()(int64_t row, int col) const {
    const int head = col / sizes.latent();
    const int i = col % sizes.latent();
    const T* from = i < sizes.own ? dk.row<T>(row) + (head * sizes.key() + i)
                                  : dv.row<T>(row) + (head * sizes.value + i - sizes.own);
    Pack<T, N>::Load(from).Store(dkv, row, col);
  }
};

template <class T, int N>
struct SumRotaryPack : LatentKeysBackward {
  __device__ void operator()(int64_t row, int col) const {
    const T* from = dk.row<T>(row) + sizes.own + col;
    Pack<T, N> sum{};
#pragma unroll 8
    for (int head = 0; head < sizes.heads; ++head) {
      const auto term = Pack<T, N>::Load(from + head * sizes.key());
      for (int i = 0; i < N; ++i) sum[i] += term[i];
    }
    sum.Store(drotary, row, col);
  }
};

}  // namespace

void LatentKeys::OnCuda(Stream& stream) const {
  const Tensor both = Tensor::Dense(k.dtype, k.rows, k.cols + v.cols);
  LaunchPacks<SplitLatentPack>(stream, *this, both, AllWide({kv, rotary, k, v}) && sizes.wide());
}

void LatentKeysBackward::OnCuda(Stream& stream) const {
  WithPacks(dk.dtype, AllWide({dk, dv, dkv, drotary}) && sizes.wide(), [&]<class T, int N>() {
    ForEachPack<N>(stream, dkv, JoinLatentPack<T, N>{*this});
    ForEachPack<N>(stream, drotary, SumRotaryPack<T, N>{*this});
  });
}

}  // namespace lockstep::kernels
