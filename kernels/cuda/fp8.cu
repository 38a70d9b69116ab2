#include "kernels/cuda/amax.cuh"
#include "kernels/cuda/fp8.cuh"
#include "kernels/cuda/launch.cuh"

namespace lockstep::kernels {
namespace {

// A thread takes a pack in each of several bands of rows.
template <class T, int N>
struct AmaxPacks : ComputeAmax {
  static constexpr int kBands = 4;

  __device__ void operator()(int64_t row, int64_t col) const {
    AmaxFinder<T> finder;
#pragma unroll
    for (int i = 0; i < kBands; ++i)
      finder.See(Pack<T, N>::Load(x, min(row + i * CeilDiv(x.rows, kBands), x.rows - 1), col));
    finder.Report(amax);
  }
};

// Eight elements of x, in To.
template <class From, class To>
__device__ uint2 Narrow(const From* from, float factor) {
  if constexpr (std::is_same_v<From, To>) {
    return *reinterpret_cast<const uint2*>(from);
  } else {
    return Narrowed<To>(Pack<From, kWide>::Load(from), factor);
  }
}

template <class From, class To>
struct CastPack : Cast {
  __device__ void operator()(int64_t row, int64_t col) const {
    *reinterpret_cast<uint2*>(y.row<To>(row) + col) =
        Narrow<From, To>(x.row<From>(row) + col, Factor(To::kMax));
  }
};

template <class From, class To>
struct CastElement : Cast {
  __device__ void operator()(int64_t row, int64_t col) const {
    const To value = x.row<From>(row)[col] * Factor(To::kMax);
    if (y) y.row<To>(row)[col] = value;
    if (transposed) transposed.row<To>(col)[row] = value;
  }
};

constexpr int kTileSide = 128;

// A warp's patches make a square of 64, so
// it writes runs of 64 bytes either way, and a block's four warps complete the cache lines.
template <class From, class To>
__global__ void __launch_bounds__(128) CastTiles(const __grid_constant__ Cast k, int tiles_across) {
  // From the last tile back, since the cache may still hold what was written last.
  const int tile = gridDim.x - 1 - blockIdx.x;
  const int warp = threadIdx.x / 32;
  const int lane = threadIdx.x % 32;
  const int64_t row =
      int64_t{tile / tiles_across} * kTileSide + warp / 2 * 64 + lane / 8 * kPatchRows;
  const int col = tile % tiles_across * kTileSide + warp % 2 * 64 + lane % 8 * kWide;
  if (row >= k.x.rows || col >= k.x.cols) return;
  const float factor = k.Factor(To::kMax);
  uint2 patch[kPatchRows];
#pragma unroll
  for (int i = 0; i < kPatchRows; ++i)
    patch[i] = Narrow<From, To>(k.x.row<From>(row + i) + col, factor);
  if (k.y) {
#pragma unroll
    for (int i = 0; i < kPatchRows; ++i)
      *reinterpret_cast<uint2*>(k.y.row<To>(row + i) + col) = patch[i];
  }
#pragma unroll
  for (int j = 0; j < kWide; ++j)
    *reinterpret_cast<uint4*>(k.transposed.row<To>(col + j) + row) = ColumnOfPatch(patch, j);
}

template <class From, class To>
void LaunchCast(const Cast& k, Stream& stream) {
  const bool wide = AllWide({k.x, k.y, k.transposed});
  if (wide && !k.transposed) return ForEachPack<kWide>(stream, k.x, CastPack<From, To>{k});
  if (!wide || k.x.rows % kPatchRows != 0 || k.transposed.stride % kPatchRows != 0) {
    return ForEachPack<1>(stream, k.x, CastElement<From, To>{k});
  }
  const int across = CeilDiv(k.x.cols, kTileSide);
  LaunchGrid(stream, CastTiles<From, To>, across * CeilDiv(k.x.rows, kTileSide), 128, k, across);
}

template <class T>
struct WidenElement : Widen {
  __device__ void operator()(int64_t row, int64_t col) const {
    y.row<Bf16>(row)[col] = x.row<T>(row)[col] * (*amax.data<float>() / T::kMax);
  }
};

}  // namespace

void ComputeAmax::OnCuda(Stream& stream) const {
  constexpr int kRun = 64;
  const ComputeAmax k = {
      x.dense() && x.size() % kRun == 0 ? x.Reshaped(x.size() / kRun, kRun) : Tensor(x), amax};
  ResetAmax(amax, stream);
  WithPacks(x.dtype, AllWide({k.x}), [&]<class T, int N>() {
    ForEachPack<N>(stream, k.x.Rows(0, CeilDiv(k.x.rows, AmaxPacks<T, N>::kBands)),
                   AmaxPacks<T, N>{k});
  });
}

void Cast::OnCuda(Stream& stream) const {
  const Cast k = !transposed && x.dense() && y.dense() ? Cast{AsRow(x), amax, AsRow(y)} : *this;
  WithFp8Type(type(), [&]<class To>() {
    if (IsFp8(x.dtype)) return LaunchCast<To, To>(k, stream);
    WithFloatType(x.dtype, [&]<class From>() { LaunchCast<From, To>(k, stream); });
  });
}

void Widen::OnCuda(Stream& stream) const {
  WithFp8Type(x.dtype, [&]<class T>() { ForEachPack<1>(stream, x, WidenElement<T>{*this}); });
}

}  // namespace lockstep::kernels
