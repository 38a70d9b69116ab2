#include "kernels/cuda/mma_attention.h"

#include <cfloat>

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/mma.cuh"
#include "kernels/math.h"

// A CTA owns a band of 64 queries, or for dK and dV of 64 keys, and each of its four warps 16 of
// them. The other side passes through shared memory a tile at a time, over just the run that the
// masks leave the band. The backward pass takes a launch for each side, and so needs no atomics.
namespace lockstep::kernels {
namespace {

constexpr int kBand = 64;
constexpr int kBandThreads = 128;

// Heads are padded with zeros to these widths. All fits the 99 KiB that the smallest cards give.
template <int kKeyWidth, int kValueWidth>
struct Widths {
  static constexpr int kKey = kKeyWidth;
  static constexpr int kValue = kValueWidth;
  static constexpr int kTile = kKey == 64 ? 64 : 32;
  static constexpr int kStages = kKey <= 192 ? 2 : 1;
  static constexpr bool kHoldsDkAndDv = kKey <= 128;

  // Q and dO, or K and V.
  template <int kRows>
  struct Side {
    mma::Tile<kRows, kKey> scored;
    mma::Tile<kRows, kValue> mixed;
  };
  struct ForwardShared {
    mma::Tile<kBand, kKey> queries;
    Side<kTile> other[kStages];
  };
  struct BackwardShared {
    Side<kBand> own;
    Side<kTile> other[kStages];
  };
};

template <class Kernel, bool kOfKeys>
struct Band {
  // The bands with the most work under a causal mask start first.
  __device__ explicit Band(const Kernel& kernel) : k(kernel), length(k.shape.length) {
    const int heads = kOfKeys ? k.shape.kv_heads : k.shape.heads;
    const int bands = CeilDiv(length, kBand);
    sequence = blockIdx.x / bands / heads;
    head = blockIdx.x / bands % heads;
    first = kBand * (kOfKeys ? blockIdx.x % bands : bands - 1 - blockIdx.x % bands);
    const int end = min(first + kBand, length);
    if constexpr (kOfKeys) {
      other_first = k.shape.causal ? first : 0;
      other_end = min(FirstBlindQuery(k, sequence, end - 1), length);
    } else {
      other_end = k.shape.causal ? end : length;
      for (int seen = other_end; other_first < seen;) {
        const int key = (other_first + seen) / 2;
        FirstBlindQuery(k, sequence, key) > first ? seen = key : other_first = key + 1;
      }
    }
  }

  __device__ int warp_row() const { return threadIdx.x / 32 * 16; }
  __device__ int Own(int half) const { return first + warp_row() + mma::Lane() / 4 + 8 * half; }

  __device__ Bf16* At(const Tensor& t, int of_head, int width, int index) const {
    return t.row<Bf16>(k.shape.Row(sequence, index)) + of_head * width;
  }
  template <class Tile>
  __device__ void Fetch(Tile& tile, const Tensor& t, int of_head, int width, int index) const {
    tile.Fetch(At(t, of_head, width, index), t.stride, length - index, width);
  }
  template <class Side>
  __device__ void FetchKeys(Side& side, int kv_head, int index) const {
    Fetch(side.scored, k.k, kv_head, k.shape.head_dim(), index);
    Fetch(side.mixed, k.v, kv_head, k.shape.value_dim(), index);
  }
  template <class Side>
  __device__ void FetchQueries(Side& side, int query_head, int index) const {
    Fetch(side.scored, k.q, query_head, k.shape.head_dim(), index);
    Fetch(side.mixed, k.dout, query_head, k.shape.value_dim(), index);
  }
  template <class Accumulator>
  __device__ void Store(const Accumulator& sums, const Tensor& to, int width) const {
    const int index = first + warp_row();
    sums.Store(At(to, head, width, index), to.stride, length - index, width);
  }

  // Calls use(tile, its head, its first index) for each tile of the other side, while the next is
  // on its way if there is a second stage.
  template <class W, class Side, class Use>
  __device__ void ForEachTile(Side (&stages)[W::kStages], const Use& use) const {
    const int tiles = CeilDiv(max(other_end - other_first, 0), W::kTile);
    const int count = tiles * (kOfKeys ? k.shape.group() : 1);
    const auto head_of = [&](int i) {
      return kOfKeys ? head * k.shape.group() + i / tiles : head / k.shape.group();
    };
    const auto index_of = [&](int i) { return other_first + (kOfKeys ? i % tiles : i) * W::kTile; };
    const auto fetch = [&](int i) {
      if (i == count) return;
      if constexpr (kOfKeys) {
        FetchQueries(stages[i % W::kStages], head_of(i), index_of(i));
      } else {
        FetchKeys(stages[i % W::kStages], head_of(i), index_of(i));
      }
    };
    fetch(0);
    mma::AwaitFetches();
    for (int i = 0; i < count; ++i) {
      if constexpr (W::kStages == 2) fetch(i + 1);
      use(stages[i % W::kStages], head_of(i), index_of(i));
      if constexpr (W::kStages == 1) {
        __syncthreads();
        fetch(i + 1);
      }
      mma::AwaitFetches();
    }
  }

  // Replaces the elements of hidden pairs, of which most tiles have none.
  template <int kTile>
  __device__ void Mask(mma::Accumulator<kTile>& pairs, int index, float hidden) const {
    const int first_key = kOfKeys ? first : index;
    const int last_key = first_key + (kOfKeys ? kBand : kTile) - 1;
    const int first_query = kOfKeys ? index : first;
    const int last_query = first_query + (kOfKeys ? kTile : kBand) - 1;
    if (Sees(first_query, last_key) && Sees(last_query, first_key)) return;
    pairs.ForEach([&](float& value, int half, int col) {
      if (!(kOfKeys ? Sees(index + col, Own(half)) : Sees(Own(half), index + col))) value = hidden;
    });
  }
  __device__ bool Sees(int query, int key) const {
    return query < length && key < length && (!k.shape.causal || key <= query) &&
           query < FirstBlindQuery(k, sequence, key);
  }

  const Kernel& k;
  int length, sequence, head, first;
  int other_first = 0;
  int other_end;
};

template <class W>
__global__ void __launch_bounds__(kBandThreads)
    AttendBand(const __grid_constant__ AttentionForward k) {
  auto& shared = DynamicShared<typename W::ForwardShared>();
  const Band<AttentionForward, false> band(k);
  band.Fetch(shared.queries, k.q, band.head, k.shape.head_dim(), band.first);

  // Scores are in units of ln 2. The maximum is finite, since a whole tile may be hidden.
  const float scale = k.shape.scale() * kLog2E;
  float top[2] = {-FLT_MAX, -FLT_MAX};
  float sum[2] = {};  // of this lane's columns
  mma::Accumulator<W::kValue> out;
  band.template ForEachTile<W>(shared.other, [&](const auto& keys, int /*head*/, int index) {
    mma::Accumulator<W::kTile> p;
    p.AddDots(shared.queries, band.warp_row(), keys.scored);
    p.ForEach([&](float& score, int, int) { score *= scale; });
    band.Mask(p, index, -INFINITY);
    float shrink[2] = {top[0], top[1]};
    p.ForEach([&](float score, int half, int) { top[half] = fmaxf(top[half], score); });
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      top[half] = WarpReduce(top[half], Larger{}, 4);
      shrink[half] = exp2f(shrink[half] - top[half]);
      sum[half] *= shrink[half];
    }
    p.ForEach([&](float& score, int half, int) { sum[half] += score = exp2f(score - top[half]); });
    out.ForEach([&](float& value, int half, int) { value *= shrink[half]; });
    out.AddProduct(p, keys.mixed);
  });

  float factor[2];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float total = WarpReduce(sum[half], Plus{}, 4);
    factor[half] = total == 0 ? 0 : 1 / total;
    if (mma::Lane() % 4 == 0 && band.Own(half) < band.length)
      k.lse.data<float>()[k.shape.LseIndex(band.sequence, band.head, band.Own(half))] =
          top[half] / kLog2E + logf(total);
  }
  out.ForEach([&](float& value, int half, int) { value *= factor[half]; });
  band.Store(out, k.out, k.shape.value_dim());
}

// Each query's out · dout, by eight lanes.
__global__ void FindDeltas(const __grid_constant__ AttentionBackward k, float* deltas) {
  const int64_t slot = int64_t{blockIdx.x} * blockDim.y + threadIdx.y;
  const AttentionShape& shape = k.shape;
  const int64_t row = slot / shape.length / shape.heads * shape.length + slot % shape.length;
  const int64_t first = slot / shape.length % shape.heads * shape.value_dim();
  float delta = 0;
  for (int col = threadIdx.x * kWide; slot < k.lse.size() && col < shape.value_dim();
       col += 8 * kWide) {
    const auto out = Pack<Bf16, kWide>::Load(k.out.row<Bf16>(row) + first + col);
    const auto dout = Pack<Bf16, kWide>::Load(k.dout.row<Bf16>(row) + first + col);
#pragma unroll
    for (int i = 0; i < kWide; ++i) delta += out[i] * dout[i];
  }
  delta = WarpReduce(delta, Plus{}, 8);
  if (slot < k.lse.size() && threadIdx.x == 0) deltas[slot] = delta;
}

enum Gradients { kDq, kDk, kDv, kDkAndDv };

template <class W, Gradients kWanted>
__global__ void __launch_bounds__(kBandThreads)
    DifferentiateBand(const __grid_constant__ AttentionBackward k,
                      const float* __restrict__ deltas) {
  constexpr bool kOfKeys = kWanted != kDq;
  constexpr bool kScored = kWanted != kDv;
  constexpr bool kMixed = kWanted == kDv || kWanted == kDkAndDv;
  auto& shared = DynamicShared<typename W::BackwardShared>();
  const Band<AttentionBackward, kOfKeys> band(k);
  if constexpr (kOfKeys) {
    band.FetchKeys(shared.own, band.head, band.first);
  } else {
    band.FetchQueries(shared.own, band.head, band.first);
  }

  const float scale = k.shape.scale();
  mma::Accumulator<W::kKey> dscored;
  mma::Accumulator<W::kValue> dv;
  band.template ForEachTile<W>(shared.other, [&](const auto& other, int head, int index) {
    const int64_t first_slot = k.shape.LseIndex(band.sequence, kOfKeys ? head : band.head, 0);
    const auto of_query = [&](const float* values, int half, int col) {
      return __ldg(values + first_slot +
                   min(kOfKeys ? index + col : band.Own(half), band.length - 1));
    };
    mma::Accumulator<W::kTile> p;
    p.AddDots(shared.own.scored, band.warp_row(), other.scored);
    p.ForEach([&](float& score, int half, int col) {
      score = exp2f((score * scale - of_query(k.lse.data<float>(), half, col)) * kLog2E);
    });
    band.Mask(p, index, 0);
    if constexpr (kMixed) dv.AddProduct(p, other.mixed);
    if constexpr (kScored) {
      mma::Accumulator<W::kTile> dscores;
      dscores.ForEach([&](float& dp, int half, int col) { dp = -of_query(deltas, half, col); });
      dscores.AddDots(shared.own.mixed, band.warp_row(), other.mixed);
      dscores.Multiply(p);
      dscored.AddProduct(dscores, other.scored);
    }
  });

  if constexpr (kMixed) band.Store(dv, k.dv, k.shape.value_dim());
  if constexpr (kScored) {
    dscored.ForEach([&](float& value, int, int) { value *= scale; });
    band.Store(dscored, kOfKeys ? k.dk : k.dq, k.shape.head_dim());
  }
}

template <class Launch>
void WithWidths(const AttentionShape& shape, const Launch& launch) {
  const int widest = std::max(shape.head_dim(), shape.value_dim());
  if (widest <= 64) return launch(Widths<64, 64>());
  if (widest <= 128) return launch(Widths<128, 128>());
  if (widest <= 192 && shape.value_dim() <= 128) return launch(Widths<192, 128>());
  launch(Widths<256, 256>());
}

dim3 Bands(const AttentionShape& shape, int heads) {
  return CeilDiv(shape.length, kBand) * heads * shape.sequences;
}

}  // namespace

void RunOnMma(Stream& stream, const AttentionForward& k) {
  WithWidths(k.shape, [&]<class W>(W) {
    LaunchWithShared<typename W::ForwardShared>(stream, AttendBand<W>,
                                                Bands(k.shape, k.shape.heads), kBandThreads, k);
  });
}

void RunOnMma(Stream& stream, const AttentionBackward& k) {
  auto* deltas = reinterpret_cast<float*>(stream.Scratch(k.lse.bytes()));
  LaunchGrid(stream, FindDeltas, CeilDiv(k.lse.size(), 32), {8, 32}, k, deltas);
  WithWidths(k.shape, [&]<class W>(W) {
    using Shared = typename W::BackwardShared;
    static_assert(sizeof(Shared) <= 99 << 10);
    const auto launch = [&](auto* kernel, int heads) {
      LaunchWithShared<Shared>(stream, kernel, Bands(k.shape, heads), kBandThreads, k, deltas);
    };
    launch(DifferentiateBand<W, kDq>, k.shape.heads);
    if constexpr (W::kHoldsDkAndDv) {
      launch(DifferentiateBand<W, kDkAndDv>, k.shape.kv_heads);
    } else {
      launch(DifferentiateBand<W, kDk>, k.shape.kv_heads);
      launch(DifferentiateBand<W, kDv>, k.shape.kv_heads);
    }
  });
}

}  // namespace lockstep::kernels
