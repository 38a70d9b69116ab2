#pragma once

#include "kernels/cuda/recurrence/channel_decays.cuh"

// PrepareChunks. A CTA takes one chunk of one value head. Without the delta rule that is little
// work, so it takes all that share their keys.
namespace lockstep::kernels::chunked {

struct SolveRoom {
  Tile overlaps;
  Tile inverses[2];  // of alternate levels
};

// Returns (1 + beta · overlaps)⁻¹ · beta, where `overlaps` is the strictly lower triangle of the
// keys' products. Each level doubles the diagonal blocks that are inverted. All elements are at
// most 1, so the GEMMs can be in fp16, which has three more bits than bf16.
template <class Engine>
__device__ Words Solve(const Sums& overlaps, const float* beta, SolveRoom& room) {
  constexpr bool kHalf = true;
  const auto weighted = [&](int p) { return overlaps[p] * beta[RowOf(p)]; };
  Engine::template Store<false>(Words::Of<kHalf>(weighted), room.overlaps);
  Sums inverse;
  inverse.Set([&](int p) {
    return Masked({1, 1}, p, [](int row, int col) { return row == col; }) -
           Masked(weighted(p), p, AtLevel(0));
  });
#pragma unroll 1
  for (int level = 1; level < kLevels; ++level) {
    const Words so_far = Words::Of<kHalf>([&](int p) { return inverse[p]; });
    Engine::template Store<false>(so_far, room.inverses[level % 2]);
    Engine::Publish();
    Sums product;
    Engine::template Gemm<false, kHalf>(product, so_far, room.overlaps, kOverwrite);
    Engine::Await(product);
    const Words corner =
        Words::Of<kHalf>([&](int p) { return Masked(product[p] * -1, p, AtLevel(level)); });
    Engine::template Gemm<false, kHalf>(inverse, corner, room.inverses[level % 2]);
    Engine::Await(inverse);
  }
  return Words::Of([&](int p) { return inverse[p] * ByColumn(beta, p); });
}

__device__ inline float GateOrZero(const Tensor& gates, const Place& place, int token) {
  return token < place.tokens() ? place.Gate(gates, token) : 0;
}

// The sum of `value` over this lane and those before it.
__device__ inline float WarpPrefixSum(float value) {
#pragma unroll
  for (int distance = 1; distance < 32; distance *= 2) {
    const float earlier = __shfl_up_sync(~0U, value, distance);
    if (Lane() >= distance) value += earlier;
  }
  return value;
}

// One warp calls it, and each lane takes two tokens.
__device__ inline void FindFactors(const RecurrenceInputs& in, const Place& place, Factors& to) {
  const int token = 2 * Lane();
  const float2 logs =
      float2{GateOrZero(in.log_decay, place, token), GateOrZero(in.log_decay, place, token + 1)} *
      kLog2E;
  const float2 beta = {GateOrZero(in.beta, place, token), GateOrZero(in.beta, place, token + 1)};
  const float second = WarpPrefixSum(logs.x + logs.y);
  const float all = __shfl_sync(~0U, second, 31);
  for (const int i : {0, 1}) {
    const float exponent = i == 0 ? second - logs.y : second;
    const float own_beta = i == 0 ? beta.x : beta.y;
    to.from_start[token + i] = Exp2(exponent);
    to.to_end[token + i] = Exp2(all - exponent) * (in.shape.delta() ? 1 : own_beta);
    to.exponent[token + i] = exponent;
    to.beta[token + i] = own_beta;
  }
}

// The decays from a pair's columns to its row, as tokens. They are 0 above the diagonal.
__device__ inline float2 DecayBetween(const Factors& factors, int p) {
  const float later = factors.exponent[RowOf(p)];
  const float2 earlier = ByColumn(factors.exponent, p);
  return Masked({Exp2(later - earlier.x), Exp2(later - earlier.y)}, p,
                [](int row, int col) { return row >= col; });
}
__device__ inline float2 OffDiagonal(float2 pair, int p) {
  return Masked(pair, p, [](int row, int col) { return row != col; });
}
__device__ inline float2 OnDiagonal(float value, int p) {
  return Masked({value, value}, p, [](int row, int col) { return row == col; });
}

struct PrepareByHeadRoom {
  union {
    struct {
      Tile q[kKeySlabs];
      Tile k[kKeySlabs];
    } in;
    struct {
      SolveRoom solve;
      Tile staging;
    } out;
  };
  Factors factors;
};

template <class Engine, bool kDelta>
__global__ void __launch_bounds__(kThreads, 3)
    PrepareByHead(const __grid_constant__ PrepareChunks kernel) {
  auto& room = DynamicShared<PrepareByHeadRoom>();
  const RecurrenceInputs& in = kernel.in;
  const int heads = kDelta ? 1 : in.shape.group();
  Place place = Place::OfTask(in.shape, blockIdx.x, heads);
  for (int slab = 0; slab < kKeySlabs; ++slab) {
    room.in.q[slab].Fetch(place.Keys(in.q, slab));
    room.in.k[slab].Fetch(place.Keys(in.k, slab));
  }
  ptx::CommitFetches();
  if (WarpIndex() == 0) FindFactors(in, place, room.factors);
  ptx::AwaitFetches<0>();
  Engine::Publish();
  Sums scores, overlaps;
#pragma unroll
  for (int slab = 0; slab < kKeySlabs; ++slab) {
    const Tile& keys = room.in.k[slab];
    Engine::template Gemm<kTransposed>(scores, room.in.q[slab].template Load<>(), keys, slab > 0);
    if (kDelta)
      Engine::template Gemm<kTransposed>(overlaps, keys.template Load<>(), keys, slab > 0);
  }
  kDelta ? Engine::Await(scores, overlaps) : Engine::Await(scores);

  const Factors& factors = room.factors;
  for (const int end = place.head + heads;;) {
    __syncthreads();  // the factors are there, and the last GEMM's tiles are free
    reinterpret_cast<float2*>(kernel.tables.factors.row<float>(place.index()))[threadIdx.x] =
        reinterpret_cast<const float2*>(&factors)[threadIdx.x];
    const float skip = in.skip ? static_cast<float>(in.skip.data<Bf16>()[place.head]) : 0;
    const Words own_scores = Words::Of([&](int p) {
      const float2 decayed = scores[p] * DecayBetween(factors, p);
      return kDelta ? decayed : decayed * ByColumn(factors.beta, p) + OnDiagonal(skip, p);
    });
    StoreThrough<Engine>(room.out.staging, own_scores, place.Table(kernel.tables.scores));
    if constexpr (kDelta) {
      Sums own;
      own.Set([&](int p) { return OffDiagonal(overlaps[p] * DecayBetween(factors, p), p); });
      StoreThrough<Engine>(room.out.staging, Solve<Engine>(own, factors.beta, room.out.solve),
                           place.Table(kernel.tables.solves));
    }
    if (kDelta || ++place.head == end) break;
    __syncthreads();
    if (WarpIndex() == 0) FindFactors(in, place, room.factors);
  }
}

struct PrepareByChannelRoom {
  Tile q;  // and then, staging
  Tile k;
  SolveRoom solve;  // before that, its `inverses` hold the keys of alternate levels
  ChannelDecays decays;
  alignas(8) float beta[kChunk];
};

template <class Engine>
__global__ void __launch_bounds__(kThreads, 2)
    PrepareByChannel(const __grid_constant__ PrepareChunks kernel) {
  auto& room = DynamicShared<PrepareByChannelRoom>();
  const auto& [in, tables] = kernel;
  const Place place = Place::OfTask(in.shape, blockIdx.x, 1);
  if (threadIdx.x < kChunk) room.beta[threadIdx.x] = GateOrZero(in.beta, place, threadIdx.x);
  Sums scores = {};
  Sums overlaps = {};
#pragma unroll 1
  for (int slab = 0; slab < kKeySlabs; ++slab) {
    room.q.Fetch(place.Keys(in.q, slab));
    room.k.Fetch(place.Keys(in.k, slab));
    ptx::CommitFetches();
    room.decays.Cumulate(in.log_decay, place, slab);
    ptx::AwaitFetches<0>();
    __syncthreads();
    const Words q = room.q.Load();
    const Words k = room.k.Load();
    const auto store = [&](const Words& words, Place::DecayedPart part) {
      StoreThrough<Engine>(room.q, words, place.Decayed(tables.decayed, part, slab));
    };
    const Words from_start = Words::Of([&](int p) { return room.decays.FromStart(p); });
    store(q * from_start, Place::kQueries);
    store(k * from_start, Place::kReadKeys);
    store(Words::Of([&](int p) { return k[p] * room.decays.ToEnd(p); }), Place::kWrittenKeys);
    if (tables.scores) {
      if (threadIdx.x < kChunk)
        tables.factors.row<float>(place.index())[kChunk * slab + threadIdx.x] =
            room.decays.OverChunk(threadIdx.x);
      const float2 own = SumOverRows(DotShares(q, k));
      scores.Set([&](int p) { return scores[p] + OnDiagonal(p % 2 == 0 ? own.x : own.y, p); });
    }
#pragma unroll 1
    for (int level = 0; level < (tables.scores ? kLevels : 0); ++level) {
      Tile& keys = room.solve.inverses[level % 2];
      const Words decays = room.decays.OfLevel(level);
      const Words decayed = k * decays;
      Engine::template Store<false>(decayed, keys);
      Engine::Publish();
      Sums of_queries, of_keys;
      Engine::template Gemm<kTransposed>(of_queries, q * decays, keys, kOverwrite);
      Engine::template Gemm<kTransposed>(of_keys, decayed, keys, kOverwrite);
      Engine::Await(of_queries, of_keys);
      const auto keep = [&](int row, int col) { return row > col && AtLevel(level)(row, col); };
      scores.Set([&](int p) { return scores[p] + Masked(of_queries[p], p, keep); });
      overlaps.Set([&](int p) { return overlaps[p] + Masked(of_keys[p], p, keep); });
    }
    __syncthreads();
  }
  if (!tables.scores) return;
  StoreThrough<Engine>(room.q, Words::Rounded(scores), place.Table(tables.scores));
  StoreThrough<Engine>(room.q, Solve<Engine>(overlaps, room.beta, room.solve),
                       place.Table(tables.solves));
}

}  // namespace lockstep::kernels::chunked
