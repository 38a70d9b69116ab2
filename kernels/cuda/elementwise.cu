#include "kernels/elementwise.h"

#include "kernels/cuda/activation.cuh"
#include "kernels/cuda/launch.cuh"

namespace lockstep::kernels {
namespace {

template <class T, int N>
struct AddPack : Add {
  __device__ void operator()(int64_t row, int64_t col) const {
    auto sum = Pack<T, N>::Load(a, row, col);
    const auto other = Pack<T, N>::Load(b, row, col);
    for (int i = 0; i < N; ++i) sum[i] += other[i];
    sum.Store(y, row, col);
  }
};

template <class T, int N>
struct ScaleRowsPack : ScaleRows {
  __device__ void operator()(int64_t row, int64_t col) const {
    auto values = Pack<T, N>::Load(x, row, col);
    for (int i = 0; i < N; ++i) values[i] *= *factors.row<float>(row);
    values.Store(y, row, col);
  }
};

template <class T, int N>
struct ScalePack : Scale {
  __device__ void operator()(int64_t row, int64_t col) const {
    auto values = Pack<T, N>::Load(x, row, col);
    for (int i = 0; i < N; ++i) values[i] *= factor;
    values.Store(y, row, col);
  }
};

template <class T, int N>
struct SoftCapPack : SoftCap {
  __device__ void operator()(int64_t row, int64_t col) const {
    auto values = Pack<T, N>::Load(x, row, col);
    const auto dy = backward ? Pack<T, N>::Load(y, row, col) : Pack<T, N>{};
    const float inverse = 1 / cap;
    for (int i = 0; i < N; ++i) {
      const float t = Tanh<T>(values[i] * inverse);
      values[i] = backward ? dy[i] * (1 - t * t) : cap * t;
    }
    values.Store(y, row, col);
  }
};

template <class From, class To, int N>
struct CopyPack : Copy {
  __device__ void operator()(int64_t row, int64_t col) const {
    const auto in = Pack<From, N>::Load(from, row, col);
    Pack<To, N> out;
    if (accumulate) {
      out = Pack<To, N>::Load(to, row, col);
      for (int i = 0; i < N; ++i) out[i] += in[i];
    } else {
      for (int i = 0; i < N; ++i) out[i] = in[i];
    }
    out.Store(to, row, col);
  }
};

}  // namespace

void Add::OnCuda(Stream& stream) const {
  LaunchPacks<AddPack>(stream, *this, y, AllWide({a, b, y}));
}

void ScaleRows::OnCuda(Stream& stream) const {
  LaunchPacks<ScaleRowsPack>(stream, *this, y, AllWide({x, y}));
}

void Scale::OnCuda(Stream& stream) const {
  LaunchPacks<ScalePack>(stream, *this, y, AllWide({x, y}));
}

void SoftCap::OnCuda(Stream& stream) const {
  LaunchPacks<SoftCapPack>(stream, *this, y, AllWide({x, y}));
}

void Copy::OnCuda(Stream& stream) const {
  const Copy k = from.dense() && to.dense() ? Copy{AsRow(from), AsRow(to), accumulate} : *this;
  WithPacks(from.dtype, AllWide({k.from, k.to}), [&]<class From, int N>() {
    WithFloatType(to.dtype,
                  [&]<class To>() { ForEachPack<N>(stream, k.to, CopyPack<From, To, N>{k}); });
  });
}

}  // namespace lockstep::kernels
