#include "kernels/attention.h"

#include <cfloat>

#include "kernels/cuda/cudnn_attention.h"
#include "kernels/cuda/hopper/hopper.h"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/mma_attention.h"

// The plain kernels, for what no tensor-core kernel can do. A warp owns one row (a query, or for dk
// and dv a key). The block loads the other side a tile at a time; each lane scores one row of the
// tile, and then accumulates its own columns of the result. No atomics, so the bits never vary.
namespace lockstep::kernels {
namespace {

constexpr int kWarps = 4;
constexpr int kTile = 16;
constexpr int kOwnColumns = kMaxHeadDim / 32;

// Rows of one head in shared memory, padded against bank conflicts.
template <int kRows>
struct Tile {
  float at[kRows][kMaxHeadDim + 1];

  // Rows past the end of the sequence read as zero.
  template <class T>
  __device__ void Load(const Tensor& from, const AttentionShape& shape, int sequence, int head,
                       int first, int width) {
    for (int row = threadIdx.y; row < kRows; row += kWarps) {
      const T* in = from.row<T>(shape.Row(sequence, first + row)) + head * width;
      for (int i = threadIdx.x; i < width; i += 32) {
        at[row][i] = first + row < shape.length ? float{in[i]} : 0;
      }
    }
  }

  // The dot product of this lane's row with `other`. Half a warp takes each half of the sum.
  __device__ float Dot(const float* other, int width) const {
    float sum = 0;
    for (int i = threadIdx.x / kTile; i < width; i += 2)
      sum += at[threadIdx.x % kTile][i] * other[i];
    return sum + __shfl_xor_sync(~0U, sum, kTile);
  }
};

// One row of a result, spread over a warp.
struct Accumulator {
  float v[kOwnColumns] = {};

  __device__ void Scale(float factor) {
    for (float& value : v) value *= factor;
  }
  // Adds each row of the tile, times the `weight` that its lane holds.
  __device__ void Add(float weight, const Tile<kTile>& tile, int width) {
    for (int row = 0; row < kTile; ++row) {
      const float w = __shfl_sync(~0U, weight, row);
#pragma unroll
      for (int i = 0; i < kOwnColumns; ++i) {
        if (i * 32 + threadIdx.x < width) v[i] += w * tile.at[row][i * 32 + threadIdx.x];
      }
    }
  }
  template <class T>
  __device__ void Store(const Tensor& to, int64_t row, int head, int width) const {
#pragma unroll
    for (int i = 0; i < kOwnColumns; ++i) {
      const int col = i * 32 + threadIdx.x;
      if (col < width) to.row<T>(row)[head * width + col] = v[i];
    }
  }
};

// Which rows a block and a warp own. blockIdx.x runs over sequences, heads and bands of rows.
struct Owned {
  __device__ Owned(const AttentionShape& shape, int heads) {
    const int bands = CeilDiv(shape.length, kWarps);
    sequence = blockIdx.x / bands / heads;
    head = blockIdx.x / bands % heads;
    first = blockIdx.x % bands * kWarps;
    index = first + threadIdx.y;
    real = index < shape.length;
  }
  int sequence, head, first, index;
  bool real;
};

template <class Kernel>
__device__ bool Visible(const Kernel& k, int sequence, int query, int key) {
  return query < k.shape.length && key < k.shape.length && (!k.shape.causal || key <= query) &&
         query < FirstBlindQuery(k, sequence, key);
}

template <class T>
__global__ void Attend(const __grid_constant__ AttentionForward k) {
  __shared__ Tile<kWarps> queries;
  __shared__ Tile<kTile> keys, values;
  const AttentionShape& shape = k.shape;
  const Owned own(shape, shape.heads);
  queries.Load<T>(k.q, shape, own.sequence, own.head, own.first, shape.head_dim());

  Accumulator out;
  float top = -FLT_MAX;  // finite, since a whole tile may be hidden
  float sum = 0;
  const int end = shape.causal ? own.first + kWarps : shape.length;
  for (int first = max(own.first + 1 - LocalWindow(k), 0); first < end; first += kTile) {
    __syncthreads();
    keys.Load<T>(k.k, shape, own.sequence, own.head / shape.group(), first, shape.head_dim());
    values.Load<T>(k.v, shape, own.sequence, own.head / shape.group(), first, shape.value_dim());
    __syncthreads();
    const int key = first + threadIdx.x % kTile;
    const float dot = keys.Dot(queries.at[threadIdx.y], shape.head_dim());
    const float score = Visible(k, own.sequence, own.index, key) ? dot * shape.scale() : -INFINITY;
    const float new_top = fmaxf(top, WarpReduce(score, Larger{}, kTile));
    const float p = expf(score - new_top);
    const float shrink = expf(top - new_top);
    top = new_top;
    sum = sum * shrink + WarpReduce(p, Plus{}, kTile);
    out.Scale(shrink);
    out.Add(p * Kept(k, own.sequence, own.head, own.index, key), values, shape.value_dim());
  }
  if (!own.real) return;
  out.Scale(sum == 0 ? 0 : 1 / sum);
  out.Store<T>(k.out, shape.Row(own.sequence, own.index), own.head, shape.value_dim());
  if (threadIdx.x == 0) {
    k.lse.data<float>()[shape.LseIndex(own.sequence, own.head, own.index)] = top + logf(sum);
  }
}

// Also leaves each query's out · dout in `deltas`.
template <class T>
__global__ void QueryGradients(const __grid_constant__ AttentionBackward k, float* deltas) {
  __shared__ Tile<kWarps> queries, douts;
  __shared__ Tile<kTile> keys, values;
  const AttentionShape& shape = k.shape;
  const Owned own(shape, shape.heads);
  const int64_t row = shape.Row(own.sequence, own.index);
  const int64_t slot = shape.LseIndex(own.sequence, own.head, own.index);
  queries.Load<T>(k.q, shape, own.sequence, own.head, own.first, shape.head_dim());
  douts.Load<T>(k.dout, shape, own.sequence, own.head, own.first, shape.value_dim());

  float delta = 0;
  for (int i = threadIdx.x; own.real && i < shape.value_dim(); i += 32) {
    delta += k.out.row<T>(row)[own.head * shape.value_dim() + i] * douts.at[threadIdx.y][i];
  }
  delta = WarpReduce(delta);
  const float lse = own.real ? k.lse.data<float>()[slot] : 0;

  Accumulator dq;
  const int end = shape.causal ? own.first + kWarps : shape.length;
  for (int first = max(own.first + 1 - LocalWindow(k), 0); first < end; first += kTile) {
    __syncthreads();
    keys.Load<T>(k.k, shape, own.sequence, own.head / shape.group(), first, shape.head_dim());
    values.Load<T>(k.v, shape, own.sequence, own.head / shape.group(), first, shape.value_dim());
    __syncthreads();
    const int key = first + threadIdx.x % kTile;
    const float score = keys.Dot(queries.at[threadIdx.y], shape.head_dim()) * shape.scale();
    const float dp = values.Dot(douts.at[threadIdx.y], shape.value_dim()) *
                     Kept(k, own.sequence, own.head, own.index, key);
    const float p = Visible(k, own.sequence, own.index, key) ? expf(score - lse) : 0;
    dq.Add(p * (dp - delta), keys, shape.head_dim());
  }
  if (!own.real) return;
  dq.Scale(shape.scale());
  dq.Store<T>(k.dq, row, own.head, shape.head_dim());
  if (threadIdx.x == 0) deltas[slot] = delta;
}

template <class T>
__global__ void KeyGradients(const __grid_constant__ AttentionBackward k, const float* deltas) {
  __shared__ Tile<kWarps> keys, values;
  __shared__ Tile<kTile> queries, douts;
  const AttentionShape& shape = k.shape;
  const Owned own(shape, shape.kv_heads);
  keys.Load<T>(k.k, shape, own.sequence, own.head, own.first, shape.head_dim());
  values.Load<T>(k.v, shape, own.sequence, own.head, own.first, shape.value_dim());

  Accumulator dk;
  Accumulator dv;
  const int end = min(own.first + kWarps - 1 + LocalWindow(k), shape.length);
  for (int head = own.head * shape.group(); head < (own.head + 1) * shape.group(); ++head) {
    for (int first = shape.causal ? own.first : 0; first < end; first += kTile) {
      __syncthreads();
      queries.Load<T>(k.q, shape, own.sequence, head, first, shape.head_dim());
      douts.Load<T>(k.dout, shape, own.sequence, head, first, shape.value_dim());
      __syncthreads();
      const int query = first + threadIdx.x % kTile;
      const int64_t slot = shape.LseIndex(own.sequence, head, min(query, shape.length - 1));
      const float kept = Kept(k, own.sequence, head, query, own.index);
      const float score = queries.Dot(keys.at[threadIdx.y], shape.head_dim()) * shape.scale();
      const float dp = douts.Dot(values.at[threadIdx.y], shape.value_dim()) * kept;
      const float p =
          Visible(k, own.sequence, query, own.index) ? expf(score - k.lse.data<float>()[slot]) : 0;
      dv.Add(p * kept, douts, shape.value_dim());
      dk.Add(p * (dp - deltas[slot]), queries, shape.head_dim());
    }
  }
  if (!own.real) return;
  dk.Scale(shape.scale());
  dk.Store<T>(k.dk, shape.Row(own.sequence, own.index), own.head, shape.head_dim());
  dv.Store<T>(k.dv, shape.Row(own.sequence, own.index), own.head, shape.value_dim());
}

template <class T>
__global__ void Merge(const __grid_constant__ AttentionMerge k) {
  const Owned own(k.shape, k.shape.heads);
  if (!own.real) return;
  const int64_t row = k.shape.Row(own.sequence, own.index);
  const int64_t slot = k.shape.LseIndex(own.sequence, own.head, own.index);
  const AttentionMerge::Blend blend(k.lse.data<float>()[slot], k.block_lse.data<float>()[slot]);
  __syncwarp();
  if (threadIdx.x == 0) k.lse.data<float>()[slot] = blend.lse;
  const T* added = k.block.row<T>(row) + own.head * k.shape.value_dim();
  float* sum = k.out.row<float>(row) + own.head * k.shape.value_dim();
  for (int i = threadIdx.x; i < k.shape.value_dim(); i += 32) {
    sum[i] = blend.of_old * sum[i] + blend.of_block * added[i];
  }
}

dim3 Grid(const AttentionShape& shape, int heads) {
  return CeilDiv(shape.length, kWarps) * heads * shape.sequences;
}

}  // namespace

void AttentionForward::OnCuda(Stream& stream) const {
  if (hopper::RunIfChosen(*this, stream)) return;
  const Backend backend = Choose(stream.target()).backend;
  if (backend == Backend::kDefault) return RunOnMma(stream, *this);
  if (backend == Backend::kCudnn && TryCudnn(stream, *this)) return;
  WithFloatType(q.dtype, [&]<class T>() {
    LaunchGrid(stream, Attend<T>, Grid(shape, shape.heads), {32, kWarps}, *this);
  });
}

void AttentionMerge::OnCuda(Stream& stream) const {
  WithFloatType(block.dtype, [&]<class T>() {
    LaunchGrid(stream, Merge<T>, Grid(shape, shape.heads), {32, kWarps}, *this);
  });
}

void AttentionBackward::OnCuda(Stream& stream) const {
  if (hopper::RunIfChosen(*this, stream)) return;
  const Backend backend = Choose(stream.target()).backend;
  if (backend == Backend::kDefault) return RunOnMma(stream, *this);
  if (backend == Backend::kCudnn && TryCudnn(stream, *this)) return;
  auto* deltas = reinterpret_cast<float*>(stream.Scratch(lse.bytes()));
  WithFloatType(q.dtype, [&]<class T>() {
    LaunchGrid(stream, QueryGradients<T>, Grid(shape, shape.heads), {32, kWarps}, *this, deltas);
    LaunchGrid(stream, KeyGradients<T>, Grid(shape, shape.kv_heads), {32, kWarps}, *this, deltas);
  });
}

}  // namespace lockstep::kernels
