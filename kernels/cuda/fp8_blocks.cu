#include "kernels/cuda/activation.cuh"
#include "kernels/cuda/fp8.cuh"
#include "kernels/cuda/team.cuh"
#include "kernels/fp8_weights.h"

// The casts to blocks, for aligned rows. Others take the kernels' portable tasks.
namespace lockstep::kernels {
namespace {

using Values = Pack<Bf16, kWide>;

constexpr int kLanesOfARun = kFp8Block / kWide;

__device__ float AmaxFor(float size) { return BitCast<float>(AmaxBits(size)); }

// 448 / amax, which is a power of two. The NaN of an infinity gives any factor.
__device__ float FactorFor(float amax) {
  return BitCast<float>(((127U + 8 + 127) << 23) - (BitCast<uint32_t>(amax) & 0x7F800000));
}

// The sizes of two bf16 each, which stay packed.
using Sizes = __nv_bfloat162;
__device__ Sizes SizesOf(const uint4& raw, int pair) {
  return __habs2(reinterpret_cast<const Sizes*>(&raw)[pair]);
}
__device__ __nv_bfloat16 SizeOfPack(const uint4& raw) {
  const Sizes both =
      __hmax2(__hmax2(SizesOf(raw, 0), SizesOf(raw, 1)), __hmax2(SizesOf(raw, 2), SizesOf(raw, 3)));
  return __hmax(both.x, both.y);
}
__device__ Sizes WidestOfLanes(Sizes own, int from, int to) {
  for (int distance = from; distance < to; distance *= 2)
    own = __hmax2(own, __shfl_xor_sync(~0U, own, distance));
  return own;
}

// A source gives eight bf16 of x, from a row, a slab and a column.
struct Stored {
  __device__ uint4 operator()(const CastBlocks& k, int row, int /*slab*/, int col) const {
    return *reinterpret_cast<const uint4*>(k.x.row<Bf16>(row) + col);
  }
};

struct StoredInFp8 {
  __device__ uint4 operator()(const CastBlocks& k, int row, int slab, int col) const {
    const uint2 bytes = *reinterpret_cast<const uint2*>(k.x.row<E4M3>(row) + col);
    const float amax = k.AmaxOfX(row, slab, col / kFp8Block);
    const float unit = BitCast<float>(BitCast<uint32_t>(amax * 0x1p-8F) & ~0x600000U);  // / 448
    Values values;
#pragma unroll
    for (int i = 0; i < kWide; i += 2) {
      const float2 pair = __half22float2(
          __nv_cvt_fp8x2_to_halfraw2((i < 4 ? bytes.x : bytes.y) >> i % 4 * 8, __NV_E4M3));
      values[i] = pair.x * unit;
      values[i + 1] = pair.y * unit;
    }
    return values.Raw();
  }
};

template <bool kGated>
struct Activating : ActivationForward {
  __device__ uint4 operator()(const CastBlocks& /*k*/, int row, int /*slab*/, int col) const {
    const Values gate = Values::Load(x, row, col);
    if constexpr (kGated) return Activated(Curve(kind), gate, Values::Load(up, row, col)).Raw();
    return Activated(Curve(kind), gate).Raw();
  }
};

// The two halves of a gated gradient are tiles that run at about the same time, so L2 serves the
// second.
template <bool kGated>
struct Differentiating : ActivationBackward {
  __device__ uint4 operator()(const CastBlocks& /*k*/, int row, int /*slab*/, int col) const {
    const bool of_up = col >= x.cols;
    if (of_up) col -= x.cols;
    Values gate = Values::Load(x, row, col);
    if constexpr (kGated) {
      Values other = Values::Load(up, row, col);
      Differentiate(Curve(kind), Values::Load(dy, row, col), gate, other);
      for (int i = 0; i < kWide; ++i) gate[i] = of_up ? other[i] : gate[i];
    } else {
      Differentiate(Curve(kind), Values::Load(dy, row, col), gate);
    }
    return gate.Raw();
  }
};

// A CTA casts a tile of 128 x 128, of which each thread holds a patch of 16 x 8. Half a warp spans
// the tile's width, so shuffles find the rows' amaxes. The columns' go through shared memory.
class Tile {
 public:
  static constexpr int kThreads = 128;

  __device__ Tile(const CastBlocks& k, int slab, int block)
      : k_(k), slab_(slab), block_(block), rows_(k.groups.TileAt(slab)) {}

  template <class Source>
  __device__ void Cast(const Source& source) {
    if (rows_.count < 0) return;
    Load(source);
    if (k_.y) WriteRows();
    if (k_.transposed) WriteTranspose();
  }

 private:
  static __device__ int Lane() { return threadIdx.x % kLanesOfARun; }
  static __device__ int Top() { return threadIdx.x / kLanesOfARun * kPatchRows; }
  __device__ int Col() const { return block_ * kFp8Block + Lane() * kWide; }

  // Places past the edges read the last row or pack, so that no branch parts the loads.
  template <class Source>
  __device__ void Load(const Source& source) {
    const int own =
        rows_.count == 0 ? 0 : k_.SourceRow(rows_.first + min(Top() + Lane(), rows_.count - 1));
    const int col = min(Col(), static_cast<int>(k_.x.cols) - kWide);
#pragma unroll
    for (int i = 0; i < kPatchRows; ++i)
      patch_[i] = source(k_, __shfl_sync(~0U, own, i, kLanesOfARun), slab_, col);
#pragma unroll
    for (int i = 0; i < kPatchRows; ++i) {
      if (Top() + i >= rows_.count || col != Col()) patch_[i] = {};
    }
  }

  __device__ void WriteRows() const {
    const int64_t first = rows_.first + Top();
    E4M3* to = k_.y.values.row<E4M3>(block_ * k_.groups.rows + first) + Lane() * kWide;
    float own_amax = 0;  // of the row with this lane's number
#pragma unroll
    for (int pair = 0; pair < kPatchRows; pair += 2) {
      const Sizes sizes =
          WidestOfLanes({SizeOfPack(patch_[pair]), SizeOfPack(patch_[pair + 1])}, 1, kLanesOfARun);
#pragma unroll
      for (int i = pair; i < pair + 2; ++i) {
        const float amax = AmaxFor(i == pair ? sizes.x : sizes.y);
        if (i == Lane()) own_amax = amax;
        if (Top() + i < rows_.count)
          *reinterpret_cast<uint2*>(to + i * kFp8Block) =
              Narrowed<E4M3>(Values::Of(patch_[i]), FactorFor(amax));
      }
    }
    if (Top() + Lane() < rows_.count) k_.y.amax.row<float>(block_)[first + Lane()] = own_amax;
  }

  __device__ Pack<float, kWide> AmaxesOfColumns() const {
    __shared__ Sizes of_warps[kThreads / 32][kWide / 2][kLanesOfARun];
#pragma unroll
    for (int pair = 0; pair < kWide / 2; ++pair) {
      Sizes sizes = SizesOf(patch_[0], pair);
#pragma unroll
      for (int i = 1; i < kPatchRows; ++i) sizes = __hmax2(sizes, SizesOf(patch_[i], pair));
      of_warps[threadIdx.x / 32][pair][Lane()] = WidestOfLanes(sizes, kLanesOfARun, 32);
    }
    __syncthreads();
    uint4 raw = {};
    for (int pair = 0; pair < kWide / 2; ++pair) {
      Sizes& sizes = reinterpret_cast<Sizes*>(&raw)[pair];
      for (const auto& of_warp : of_warps) sizes = __hmax2(sizes, of_warp[pair][Lane()]);
    }
    const Sizes whole = WidestOfLanes(__bfloat162bfloat162(SizeOfPack(raw)), 1, kLanesOfARun);
    Pack<float, kWide> amaxes;
    for (int j = 0; j < kWide; ++j)
      amaxes[j] = AmaxFor(k_.square() ? static_cast<float>(whole.x) : Values::Of(raw)[j]);
    return amaxes;
  }

  __device__ void WriteTranspose() const {
    const Pack<float, kWide> amaxes = AmaxesOfColumns();
    if (Col() >= k_.x.cols) return;
    uint2 bytes[kPatchRows];
#pragma unroll
    for (int i = 0; i < kPatchRows; ++i)
      bytes[i] = Narrowed<E4M3>(Values::Of(patch_[i]), [&](int j) { return FactorFor(amaxes[j]); });
    const OutBlocks& to = k_.transposed;
#pragma unroll
    for (int j = 0; j < kWide; ++j) {
      *reinterpret_cast<uint4*>(to.values.row<E4M3>(slab_ * k_.x.cols + Col() + j) + Top()) =
          ColumnOfPatch(bytes, j);
    }
    if (!k_.square() && Top() == 0) amaxes.Store(to.amax, slab_, Col());
    if (k_.square() && threadIdx.x == 0) to.amax.row<float>(slab_)[block_] = amaxes[0];
  }

  const CastBlocks& k_;
  int slab_;
  int block_;
  RowGroups::Tile rows_;
  uint4 patch_[kPatchRows];
};

// Tiles that gather go down the rows first, since L2 holds one block of all tokens. Others go from
// the last back, since L2 may still hold what was written last.
template <class Source>
__global__ void __launch_bounds__(Tile::kThreads, 4)
    CastTiles(const __grid_constant__ CastBlocks k, const __grid_constant__ Source source,
              int slabs, int blocks) {
  const int index = gridDim.x - 1 - blockIdx.x;
  Tile(k, k.entries ? index % slabs : index / blocks, k.entries ? index / slabs : index % blocks)
      .Cast(source);
}

template <class Source>
void LaunchCast(const CastBlocks& k, const Source& source, Stream& stream) {
  LaunchGrid(stream, CastTiles<Source>, k.tasks(), Tile::kThreads, k, source,
             static_cast<int>(k.groups.MostTiles()), static_cast<int>(Blocks(k.x.cols)));
}

template <template <bool> class Source, class K>
void LaunchActivated(const K& k, const Tensor& more, Stream& stream) {
  if (!AllWide({k.activation.x, k.activation.up, more})) return k.RunUnfused(stream);
  k.activation.up ? LaunchCast(k.cast, Source<true>{k.activation}, stream)
                  : LaunchCast(k.cast, Source<false>{k.activation}, stream);
}

// Half a warp packs each run.
struct PackRuns : PackRows {
  __device__ void operator()(int64_t row, int64_t col) const {
    const uint4 raw = *reinterpret_cast<const uint4*>(x.row<Bf16>(row) + col);
    const unsigned half = 0xFFFFU << (threadIdx.x & kLanesOfARun);
    const float own = fmaxf(SizeOfPack(raw), 0);
    const float amax = BitCast<float>(__reduce_max_sync(half, AmaxBits(own)));
    *reinterpret_cast<uint2*>(words.row<float>(row) + col / 4) =
        Narrowed<E4M3>(Values::Of(raw), FactorFor(amax));
    if (col % kFp8Block == 0) words.row<float>(row)[x.cols / 4 + col / kFp8Block] = amax;
  }
};

constexpr int kWeightThreads = 256;

// A CTA holds a block in its registers.
__global__ void __launch_bounds__(kWeightThreads, 2)
    CastWeightTiles(const __grid_constant__ CastWeightBlocks k) {
  constexpr int kAtOnce = kWeightThreads / kLanesOfARun;  // rows
  const CastWeightBlocks::Block block = k.BlockOf(blockIdx.x);
  const int top = threadIdx.x / kLanesOfARun;
  const int col = threadIdx.x % kLanesOfARun * kWide;
  const auto place = [&](int i) { return block.at + (top + i * kAtOnce) * k.cols + col; };
  const auto inside = [&](int i) {
    return top + i * kAtOnce < block.rows && col < block.cols && k.InRun(place(i));
  };
  Pack<float, kWide> packs[kFp8Block / kAtOnce];
  float size = 0;
#pragma unroll
  for (int i = 0; i < kFp8Block / kAtOnce; ++i) {
    packs[i] = Pack<float, kWide>::Load(k.masters.data<float>() + (inside(i) ? place(i) : 0));
    for (int j = 0; j < kWide; ++j) size = fmaxf(size, inside(i) ? fabsf(packs[i][j]) : 0);
  }
  const float amax = k.Settle(block, AmaxFor(RowReduce(size, Larger{})), threadIdx.x == 0);
#pragma unroll
  for (int i = 0; i < kFp8Block / kAtOnce; ++i) {
    if (k.y && inside(i))
      *reinterpret_cast<uint2*>(k.y.data() + place(i)) = Narrowed<E4M3>(packs[i], FactorFor(amax));
  }
}

}  // namespace

void CastBlocks::OnCuda(Stream& stream) const {
  if (!AllWide({x})) return LaunchTasks<Warp>(stream, *this);
  x_amax ? LaunchCast(*this, StoredInFp8{}, stream) : LaunchCast(*this, Stored{}, stream);
}

template <>
void ActivatedCast<ActivationForward>::OnCuda(Stream& stream) const {
  LaunchActivated<Activating>(*this, {}, stream);
}

template <>
void ActivatedCast<ActivationBackward>::OnCuda(Stream& stream) const {
  LaunchActivated<Differentiating>(*this, activation.dy, stream);
}

void PackRows::OnCuda(Stream& stream) const {
  if (!AllWide({x}) || x.cols % kFp8Block != 0) return LaunchTasks<Warp>(stream, *this);
  ForEachPack<kWide>(stream, x, PackRuns{*this});
}

void CastWeightBlocks::OnCuda(Stream& stream) const {
  if ((first | cols) % kWide != 0 || !AllWide({AsRow(masters), AsRow(y)}))
    return LaunchTasks<Warp>(stream, *this);
  LaunchGrid(stream, CastWeightTiles, tasks(), kWeightThreads, *this);
}

}  // namespace lockstep::kernels
