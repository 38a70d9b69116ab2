#pragma once

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/ptx.cuh"
#include "kernels/math.h"
#include "kernels/recurrence.h"

// The chunked recurrence is made of matrices of 64 by 64, which four warps multiply.
// A head's keys are two slabs of 64 columns, and its values any number. What lies past a head's or
// a sequence's end reads as zeros.
//
// In registers each warp has 16 rows, and each lane 16 pairs of neighbours in two of those, as
// kernels/cuda/hopper/accumulator.cuh draws it. Both mma.sync and WGMMA take a left operand in that
// layout, so the kernels are written once, for an Engine:
//
//   kSweepStages                            the chunks that a sweep's shared memory holds
//   Gemm<kTransposed, kHalf>(c, a, b, add)  starts c = a · b, or a · bᵀ; by default it adds to c
//   Await(c...)                             waits for all GEMMs, which wrote those sums
//   Store<kTransposed>(words, tile)         writes this warp's rows, or as its columns
//   Publish()                               a barrier, after which GEMMs see all threads' writes
namespace lockstep::kernels::chunked {

inline constexpr int kThreads = 128;
inline constexpr int kKeySlabs = 2;
inline constexpr int kPairs = 16;
inline constexpr bool kTransposed = true;
inline constexpr bool kOverwrite = false;  // as a GEMM's `add`

__device__ inline int Lane() { return threadIdx.x % 32; }
__device__ inline int WarpIndex() { return threadIdx.x / 32; }
// Where this lane's pair `p` lies.
__device__ inline int RowOf(int p) { return 16 * WarpIndex() + Lane() / 4 + p % 2 * 8; }
__device__ inline int ColOf(int p) { return p / 2 * 8 + Lane() % 4 * 2; }

template <class Body>
__device__ void ForPairs(const Body& body) {
#pragma unroll
  for (int p = 0; p < kPairs; ++p) body(p);
}

__device__ inline float2 operator+(float2 a, float2 b) { return {a.x + b.x, a.y + b.y}; }
__device__ inline float2 operator-(float2 a, float2 b) { return {a.x - b.x, a.y - b.y}; }
__device__ inline float2 operator*(float2 a, float2 b) { return {a.x * b.x, a.y * b.y}; }
__device__ inline float2 operator*(float2 a, float b) { return {a.x * b, a.y * b}; }

// The factors of a pair's two columns.
__device__ inline float2 ByColumn(const float* factors, int p) {
  return *reinterpret_cast<const float2*>(factors + ColOf(p));
}
// A pair with zeros where keep(row, col) is false.
template <class Keep>
__device__ float2 Masked(float2 pair, int p, const Keep& keep) {
  return {keep(RowOf(p), ColOf(p)) ? pair.x : 0, keep(RowOf(p), ColOf(p) + 1) ? pair.y : 0};
}

// A matrix of f32 in registers.
struct Sums {
  __device__ float2 operator[](int p) const { return {v[2 * p], v[2 * p + 1]}; }
  // Sets each pair p to pair(p).
  template <class Pair>
  __device__ void Set(const Pair& pair) {
    ForPairs([&](int p) {
      const float2 value = pair(p);
      v[2 * p] = value.x;
      v[2 * p + 1] = value.y;
    });
  }

  float v[2 * kPairs];
};

// A matrix of bf16 in registers, or of fp16 where it says so.
struct Words {
  template <bool kHalf = false, class Pair>
  static __device__ Words Of(const Pair& pair) {
    Words words;
    ForPairs([&](int p) { words.v[p] = ptx::ToWord<kHalf>(pair(p)); });
    return words;
  }
  static __device__ Words Rounded(const Sums& sums) {
    return Of([&](int p) { return sums[p]; });
  }

  __device__ float2 operator[](int p) const {
    return {BitCast<float>(v[p] << 16), BitCast<float>(v[p] & 0xFFFF0000)};
  }
  __device__ Words operator*(const Words& factors) const {
    Words words;
    ForPairs([&](int p) { words.v[p] = ptx::MultiplyWords(v[p], factors.v[p]); });
    return words;
  }
  __device__ Words TimesRows(const float* factors, float sign = 1) const {
    return *this * Of([&](int p) { return float2{sign, sign} * factors[RowOf(p)]; });
  }

  uint32_t v[kPairs];
};

// A value for each of a lane's two rows is a float2, with the upper row's first.
__device__ inline float2 SumOverRows(float2 shares) {
  return {WarpReduce(shares.x, Plus{}, 4), WarpReduce(shares.y, Plus{}, 4)};
}
// This lane's share of the sums of pair(p) along the rows.
template <class Pair>
__device__ float2 RowShares(const Pair& pair) {
  float2 shares = {0, 0};
  ForPairs([&](int p) { (p % 2 == 0 ? shares.x : shares.y) += pair(p).x + pair(p).y; });
  return shares;
}
template <class A, class B>
__device__ float2 DotShares(const A& a, const B& b) {
  return RowShares([&](int p) { return a[p] * b[p]; });
}
__device__ inline float2 Diagonal(const Sums& sums) {
  return SumOverRows(RowShares(
      [&](int p) { return Masked(sums[p], p, [](int row, int col) { return row == col; }); }));
}
// Calls body(row, value) on one lane for each row.
template <class Body>
__device__ void ForRows(float2 values, const Body& body) {
  if (const int lower = Lane() % 4; lower < 2) body(RowOf(lower), lower ? values.y : values.x);
}

// Up to 64 by 64 elements of a tensor of bf16.
struct Region {
  static __device__ Region Of(const Tensor& t, int64_t row, int rows, int col, int cols) {
    return {t.row<Bf16>(row) + col, static_cast<int>(t.stride), t ? rows : 0, cols};
  }

  __device__ bool Has(int row, int pack) const { return row < rows && 8 * pack < cols; }
  __device__ Bf16* Pack(int row, int pack) const { return first + (row * stride + 8 * pack); }

  Bf16* first;
  int stride;
  int rows;
  int cols;
};

// A matrix of 16-bit floats in shared memory, with the 128-byte swizzle that WGMMA reads.
struct alignas(1024) Tile {
  // A row has eight packs of 16 bytes.
  __device__ uint4& Pack(int row, int pack) { return packs[row][pack ^ (row % 8)]; }
  __device__ const uint4& Pack(int row, int pack) const { return packs[row][pack ^ (row % 8)]; }

  // The row that this lane gives ldmatrix or stmatrix, for the words from 4 · step on.
  template <bool kTransposed>
  __device__ const uint4& RowOfLane(int step) const {
    return kTransposed
               ? Pack(16 * step + Lane() / 16 * 8 + Lane() % 8, 2 * WarpIndex() + Lane() / 8 % 2)
               : Pack(16 * WarpIndex() + Lane() % 16, 2 * step + Lane() / 16);
  }
  template <bool kTransposed = false>
  __device__ Words Load() const {
    Words words;
#pragma unroll
    for (int step = 0; step < 4; ++step)
      ptx::LoadMatrices<kTransposed>(words.v + 4 * step, &RowOfLane<kTransposed>(step));
    return words;
  }

  // Calls body(row, pack) for this thread's share of the tile.
  template <class Body>
  static __device__ void ForOwnPacks(const Body& body) {
#pragma unroll
    for (int i = 0; i < 4; ++i) body(threadIdx.x / 8 + 16 * i, threadIdx.x % 8);
  }
  // Four warps start to copy the region, or copy to it. A thread has the same packs in both, so a
  // Fetch may follow a Flush with no barrier.
  __device__ void Fetch(const Region& from) {
    ForOwnPacks([&](int row, int pack) {
      ptx::Fetch16(&Pack(row, pack), from.Pack(row, pack), from.Has(row, pack));
    });
  }
  __device__ void Flush(const Region& to) const {
    ForOwnPacks([&](int row, int pack) {
      ptx::Store16(to.Pack(row, pack), Pack(row, pack), to.Has(row, pack));
    });
  }

  uint4 packs[kChunk][8];
};

// Stores words by way of a tile. A warp touches only its own rows of that, and so waits for no
// other.
template <class Engine>
__device__ void StoreThrough(Tile& tile, const Words& words, const Region& to) {
  __syncwarp();
  Engine::template Store<false>(words, tile);
  __syncwarp();
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int row = 16 * WarpIndex() + 4 * i + Lane() / 8;
    const int pack = Lane() % 8;
    ptx::Store16(to.Pack(row, pack), tile.Pack(row, pack), to.Has(row, pack));
  }
}

// A row of ChunkTables::factors. Decays are powers of 2.
struct alignas(16) Factors {
  __device__ void Fetch(const Tensor& table, int64_t index) {
    if (threadIdx.x < sizeof(Factors) / 16)
      ptx::Fetch16(from_start + 4 * threadIdx.x, table.row<float>(index) + 4 * threadIdx.x, true);
  }
  __device__ float over_chunk() const { return from_start[kChunk - 1]; }
  // With a decay for each channel, the row holds only their decays over the whole chunk.
  __device__ const float* OfChannels(int slab) const { return slab == 0 ? from_start : to_end; }

  float from_start[kChunk];  // the decay up to each token
  float to_end[kChunk];      // and after it; without the delta rule, times beta
  float exponent[kChunk];    // of from_start
  float beta[kChunk];
};
static_assert(sizeof(Factors) == sizeof(float) * ChunkTables<In>::kFactors);

// One chunk of one value head, and its regions of the tensors.
struct Place {
  // The first of a task's so many value heads. Tasks count those within chunks within sequences.
  static __device__ Place OfTask(const RecurrenceShape& shape, int task, int heads) {
    const int chunk = task / (shape.heads / heads);
    const int head = task % (shape.heads / heads) * heads;
    return {shape, chunk / shape.chunks(), chunk % shape.chunks(), head, head / shape.group()};
  }

  __device__ int64_t top() const { return shape.FirstRow(sequence, chunk); }
  __device__ int tokens() const { return shape.TokensOf(chunk); }
  __device__ int64_t index() const { return shape.IndexOf(sequence, chunk, head); }

  __device__ Region Slab(const Tensor& t, int of_head, int width, int slab) const {
    return Region::Of(t, top(), tokens(), of_head * width + kChunk * slab, width - kChunk * slab);
  }
  __device__ Region Keys(const Tensor& t, int slab) const {
    return Slab(t, key_head, shape.key_dim, slab);
  }
  __device__ Region Values(const Tensor& t, int slab) const {
    return Slab(t, head, shape.value_dim, slab);
  }
  enum DecayedPart { kQueries, kReadKeys, kWrittenKeys };
  __device__ Region Decayed(const Tensor& t, DecayedPart part, int slab) const {
    return Slab(t, part * shape.heads + head, shape.key_dim, slab);
  }
  __device__ Region Table(const Tensor& t) const {
    return Region::Of(t, index() * kChunk, kChunk, 0, kChunk);
  }
  __device__ Region State(const Tensor& t, int value_slab, int key_slab) const {
    return Region::Of(t, index() * shape.value_dim + kChunk * value_slab,
                      shape.value_dim - kChunk * value_slab, kChunk * key_slab,
                      shape.key_dim - kChunk * key_slab);
  }
  // A token's element of a tensor of f32 with a column for each head.
  __device__ float& Gate(const Tensor& t, int token) const {
    return t.row<float>(top() + token)[head];
  }

  const RecurrenceShape& shape;
  int sequence;
  int chunk;
  int head;
  int key_head;
};

// A strictly lower triangle is the sum of six levels. Level l has the pairs of tokens whose indices
// first differ in bit l: in each aligned run of 2 · 2^l, the later half with the earlier.
inline constexpr int kLevels = 6;
__device__ inline auto AtLevel(int level) {
  return [level](int row, int col) { return (row ^ col) >> level == 1; };
}

}  // namespace lockstep::kernels::chunked
