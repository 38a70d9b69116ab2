#pragma once

#include "kernels/cuda/recurrence/prepare.cuh"

// ChunkGradients. A CTA takes one slab of one chunk of a head of keys. It steps through the slabs
// of values of each head that shares those, and after a head's last it turns to the pairs of
// tokens.
//
// A pair's term adds to the gradient of its later token's cumulative log decay what it takes from
// the earlier one's. Both come from the same rounded operands, so outside the pair they cancel in
// f32.
namespace lockstep::kernels::chunked {

struct GradientStage {
  Tile dout;
  Tile u;
  Tile dv;
  Tile state;
  Tile dstate;
};

// The stages' memory, once a head's values are done.
struct ByHeadRoom {
  Tile dscores;
  Tile doverlaps;
  alignas(8) float dexponents[kChunk];
  alignas(8) float dlast_exponent[kChunk];  // in shares
};
struct ByChannelRoom {
  ChannelDecays decays;      // and then the gradient of those exponents
  FloatTile dlast_exponent;  // in shares
  Tile dscores;
  Tile doverlaps;
  Tile q[2];  // decayed, for alternate levels
  Tile k[2];
};

struct GradientRoom {
  static constexpr int kStages = 2;

  Tile q;
  Tile k;
  union {
    union {
      GradientStage in;
      ByHeadRoom by_head;
    } stages[kStages];
    ByChannelRoom by_channel;
  };
  Factors factors[kStages];
};

template <class Engine, RecurrenceRule kRule>
class GradientTask {
 public:
  static constexpr bool kDelta = kRule != RecurrenceRule::kStateSpace;
  static constexpr bool kByChannel = kRule == RecurrenceRule::kChannelDelta;

  __device__ explicit GradientTask(const ChunkGradients& kernel)
      : kernel_(kernel),
        room_(DynamicShared<GradientRoom>()),
        place_(Place::OfTask(kernel.in.shape, blockIdx.x / KeySlabs(kernel.in.shape),
                             kernel.in.shape.group())),
        slab_(blockIdx.x % KeySlabs(kernel.in.shape)) {}

  static LS_PORTABLE int KeySlabs(const RecurrenceShape& s) { return s.key_dim > kChunk ? 2 : 1; }

  __device__ void Run() {
    const int slabs = (place_.shape.value_dim + kChunk - 1) / kChunk;
    const int first_head = place_.head;
    const int heads = kByChannel ? 1 : place_.shape.group();
    room_.q.Fetch(place_.Keys(kernel_.in.q, slab_));
    room_.k.Fetch(place_.Keys(kernel_.in.k, slab_));
    Fetch(first_head, 0, 0);
#pragma unroll 1
    for (int head = 0; head < heads; ++head) {
      place_.head = first_head + head;
      OfHead own;
      int stage = 0;
#pragma unroll 1
      for (int step = head * slabs; step < (head + 1) * slabs; ++step) {
        stage = step % 2;
        ptx::AwaitFetches<0>();
        Engine::Publish();
        if (const int next = step + 1; next < heads * slabs)
          Fetch(first_head + next / slabs, next % slabs, 1 - stage);
        AddValues(room_.stages[stage].in, room_.factors[stage], own);
      }
      StoreDiagonals(own);
      __syncthreads();
      if constexpr (kByChannel) {
        AddPairsByChannel(own);
      } else {
        AddPairsByHead(room_.stages[stage].by_head, room_.factors[stage], own);
      }
    }
    StoreThrough<Engine>(room_.q, Words::Rounded(dq_), place_.Keys(kernel_.dq, slab_));
    StoreThrough<Engine>(room_.k, Words::Of([&](int p) { return dread_[p] + dwritten_[p]; }),
                         place_.Keys(kernel_.dk, slab_));
  }

 private:
  struct OfHead {
    Sums dscores = {};
    Sums doverlaps = {};     // negated
    float2 ddecay = {0, 0};  // of the state over the whole chunk: a lane's share, by channel
  };

  __device__ void Fetch(int head, int slab, int stage) const {
    Place place = place_;
    place.head = head;
    GradientStage& to = room_.stages[stage].in;
    to.dout.Fetch(place.Values(kernel_.dout, slab));
    to.u.Fetch(place.Values(kDelta ? kernel_.written : kernel_.in.v, slab));
    if (kDelta) to.dv.Fetch(place.Values(kernel_.dv, slab));
    to.state.Fetch(place.State(kernel_.states, slab, slab_));
    to.dstate.Fetch(place.State(kernel_.dstates, slab, slab_));
    if (!kByChannel) room_.factors[stage].Fetch(kernel_.factors, place.index());
    ptx::CommitFetches();
  }

  // Decays by channel are applied afterwards, and so is the sign of dread_ then.
  __device__ void AddValues(const GradientStage& in, const Factors& factors, OfHead& own) {
    const auto decayed = [&](const Words& words, const float* by_token, float sign = 1) {
      return kByChannel ? words : words.TimesRows(by_token, sign);
    };
    const Words dout = in.dout.Load();
    Engine::template Gemm<kTransposed>(own.dscores, dout, in.u);
    Engine::template Gemm<>(dq_, decayed(dout, factors.from_start), in.state);
    Engine::template Gemm<>(dwritten_, decayed(in.u.Load(), factors.to_end), in.dstate);
    Engine::Await(own.dscores, dq_, dwritten_);
    if constexpr (kDelta) {
      const Words dv = in.dv.Load();
      Engine::template Gemm<kTransposed>(own.doverlaps, dv, in.u);
      Engine::template Gemm<>(dread_, decayed(dv, factors.from_start, -1), in.state);
      Engine::Await(own.doverlaps, dread_);
    }
    own.ddecay =
        own.ddecay + DotShares(in.state.Load<kTransposed>(), in.dstate.Load<kTransposed>());
  }

  __device__ void StoreDiagonals(const OfHead& own) const {
    ForRows(Diagonal(kDelta ? own.doverlaps : own.dscores), [&](int token, float value) {
      if (slab_ != 0 || token >= place_.tokens()) return;
      if (kDelta) {
        place_.Gate(kernel_.dlog_beta, token) = value / place_.Gate(kernel_.in.beta, token);
      } else if (kernel_.dskips) {
        place_.Gate(kernel_.dskips, token) = value;
      }
    });
  }

  // The gradients of queries and keys add up over the heads, so a head's share of a product with
  // them is what that has grown by.
  static __device__ float2 Growth(float2 now, float2& before) {
    const float2 growth = now - before;
    before = now;
    return growth;
  }

  // The two slabs add to zeros, which gives the same sum in either order.
  __device__ void AddPairsByHead(ByHeadRoom& room, const Factors& factors, const OfHead& own) {
    const float2 to_end = DotShares(room_.k.Load(), dwritten_) - of_written_;
    const Words dscores = Words::Of([&](int p) {
      const float2 decayed = own.dscores[p] * DecayBetween(factors, p);
      return kDelta ? decayed : decayed * ByColumn(factors.beta, p);
    });
    Engine::template Store<false>(dscores, room.dscores);
    Engine::template Gemm<>(dq_, dscores, room_.k);
    if constexpr (kDelta) {
      const Words doverlaps = Words::Of(
          [&](int p) { return OffDiagonal(own.doverlaps[p] * DecayBetween(factors, p) * -1, p); });
      Engine::template Store<false>(doverlaps, room.doverlaps);
      Engine::template Gemm<>(dread_, doverlaps, room_.k);
    }
    __syncthreads();
    Engine::template Gemm<>(dwritten_, room.dscores.Load<kTransposed>(), room_.q);
    if (kDelta) Engine::template Gemm<>(dwritten_, room.doverlaps.Load<kTransposed>(), room_.k);
    Engine::Await(dq_, dread_, dwritten_);

    const Words k = room_.k.Load();
    float2 of_read = DotShares(room_.q.Load(), dq_);
    if (kDelta) of_read = of_read + DotShares(k, dread_);
    const float2 written = SumOverRows(Growth(DotShares(k, dwritten_), of_written_));
    ForRows(SumOverRows(Growth(of_read, of_read_)) - written,
            [&](int token, float value) { room.dexponents[token] = value; });
    ForRows(SumOverRows(to_end + own.ddecay * factors.over_chunk()),
            [&](int token, float value) { room.dlast_exponent[token] = value; });
    ForRows(written, [&](int token, float value) {
      if (!kDelta && token < place_.tokens())
        atomicAdd(&place_.Gate(kernel_.dlog_beta, token), value);
    });
    __syncthreads();
    if (WarpIndex() != 0) return;
    const int token = kChunk - 1 - 2 * Lane();  // and the one before
    const float last = WarpReduce(room.dlast_exponent[token] + room.dlast_exponent[token - 1]);
    const float earlier = room.dexponents[token - 1];
    const float both = last + WarpPrefixSum(room.dexponents[token] + earlier);
    for (const int i : {0, 1}) {
      if (token - i < place_.tokens())
        atomicAdd(&place_.Gate(kernel_.dlog_decay, token - i), i == 0 ? both - earlier : both);
    }
  }

  // Afterwards dread_ is the whole gradient of the keys.
  __device__ void AddPairsByChannel(const OfHead& own) {
    ByChannelRoom& room = room_.by_channel;
    const auto lower = [](int row, int col) { return row > col; };
    const float2 diagonal = Diagonal(own.dscores);
    Engine::template Store<false>(
        Words::Of([&](int p) { return Masked(own.dscores[p], p, lower); }), room.dscores);
    Engine::template Store<false>(
        Words::Of([&](int p) { return Masked(own.doverlaps[p] * -1, p, lower); }), room.doverlaps);
    float* ddecay = room_.factors[0].from_start;
    ForRows(SumOverRows(own.ddecay), [&](int channel, float value) { ddecay[channel] = value; });
    room.decays.Cumulate(kernel_.in.log_decay, place_, slab_);
    __syncthreads();

    Sums dexponents;
    const Words q = room_.q.Load();
    const Words k = room_.k.Load();
    dq_.Set([&](int p) { return dq_[p] * room.decays.FromStart(p); });
    dread_.Set([&](int p) { return dread_[p] * room.decays.FromStart(p) * -1; });
    dwritten_.Set([&](int p) { return dwritten_[p] * room.decays.ToEnd(p); });
    ForPairs([&](int p) { room.dlast_exponent.Pair(RowOf(p), p) = k[p] * dwritten_[p]; });
    dexponents.Set([&](int p) { return q[p] * dq_[p] + k[p] * (dread_[p] - dwritten_[p]); });
    const auto own_score = [&](int p) { return p % 2 == 0 ? diagonal.x : diagonal.y; };
    dq_.Set([&](int p) { return dq_[p] + k[p] * own_score(p); });
    dread_.Set([&](int p) { return dread_[p] + dwritten_[p] + q[p] * own_score(p); });
    dwritten_ = {};
#pragma unroll 1
    for (int level = 0; level < kLevels; ++level) AddLevel(level, dexponents);

    const float over_chunk = room.decays.OverChunk(threadIdx.x % kChunk);
    __syncthreads();
    ForPairs([&](int p) { room.decays.Pair(RowOf(p), p) = dexponents[p]; });
    __syncthreads();
    if (threadIdx.x < kChunk) StoreChannel(threadIdx.x, over_chunk * ddecay[threadIdx.x]);
  }

  // At one level a token is the later of all its pairs, or else the earlier.
  __device__ void AddLevel(int level, Sums& dexponents) {
    ByChannelRoom& room = room_.by_channel;
    Tile& queries = room.q[level % 2];
    Tile& keys = room.k[level % 2];
    const Words decays = room.decays.OfLevel(level);
    Engine::template Store<false>(room_.q.Load() * decays, queries);
    Engine::template Store<false>(room_.k.Load() * decays, keys);
    const Words mask = Words::Of([&](int p) { return Masked({1, 1}, p, AtLevel(level)); });
    Engine::Publish();

    Sums of_queries;
    Engine::template Gemm<>(of_queries, room.dscores.Load() * mask, keys, kOverwrite);
    Engine::Await(of_queries);
    const Words q = queries.Load();
    dq_.Set([&](int p) { return dq_[p] + of_queries[p] * decays[p]; });
    dexponents.Set([&](int p) { return dexponents[p] + of_queries[p] * q[p]; });

    Sums of_keys;
    Words symmetric = room.doverlaps.Load();
    const Words upper = room.doverlaps.Load<kTransposed>();
    ForPairs([&](int p) { symmetric.v[p] |= upper.v[p]; });
    Engine::template Gemm<>(of_keys, symmetric * mask, keys, kOverwrite);
    Engine::template Gemm<>(of_keys, room.dscores.Load<kTransposed>() * mask, queries);
    Engine::Await(of_keys);
    const Words k = keys.Load();
    dread_.Set([&](int p) { return dread_[p] + of_keys[p] * decays[p]; });
    dexponents.Set([&](int p) {
      return dexponents[p] + of_keys[p] * k[p] * (RowOf(p) >> level & 1 ? 1.F : -1.F);
    });
  }

  // A token's log decay is in the exponents of all tokens from it on.
  __device__ void StoreChannel(int col, float sum) const {
    ByChannelRoom& room = room_.by_channel;
    const int channel = kChunk * slab_ + col;
    if (channel >= place_.shape.key_dim) return;
    float* to = kernel_.dlog_decay.template row<float>(place_.top()) +
                place_.head * place_.shape.key_dim + channel;
#pragma unroll 16
    for (int token = 0; token < kChunk; ++token) sum += room.dlast_exponent.At(token, col);
#pragma unroll 16
    for (int token = kChunk - 1; token >= 0; --token) {
      sum += room.decays.At(token, col);
      if (token < place_.tokens()) to[token * kernel_.dlog_decay.stride] = sum;
    }
  }

  const ChunkGradients& kernel_;
  GradientRoom& room_;
  Place place_;
  int slab_;
  Sums dq_ = {};
  Sums dread_ = {};          // of the keys, as they read the state
  Sums dwritten_ = {};       // and as they write it
  float2 of_read_ = {0, 0};  // a lane's share of q · dq + k · dread, over the heads so far
  float2 of_written_ = {0, 0};
};

template <class Engine, RecurrenceRule kRule>
__global__ void __launch_bounds__(kThreads, 2)
    GradientKernel(const __grid_constant__ ChunkGradients kernel) {
  GradientTask<Engine, kRule>(kernel).Run();
}

}  // namespace lockstep::kernels::chunked
