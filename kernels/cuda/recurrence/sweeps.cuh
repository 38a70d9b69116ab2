#pragma once

#include "kernels/cuda/recurrence/tiles.cuh"

// Sweep and SweepBack. A CTA takes one slab of a head's values through all chunks. Everything is
// transposed, with a row for each of those columns and so 16 for each warp. The state and every
// product are then the left operand of the next GEMM, and never leave their registers:
//
//            shared memory:   k        solves       k
//                             |          |          |
//   state --+--> recalled = state·kᵀ -> u ----+--> state += u·k
//           |                                 |
//           +--> out = state·qᵀ ------------> out += u·scoresᵀ
//
// The warps meet once in a chunk, where its stage arrives.
namespace lockstep::kernels::chunked {

template <RecurrenceRule kRule, int kStages>
struct SweepRoom {
  static constexpr bool kDelta = kRule != RecurrenceRule::kStateSpace;
  static constexpr bool kByChannel = kRule == RecurrenceRule::kChannelDelta;

  struct Stage {
    // With a decay for each channel they are decayed already, and so differ.
    __device__ const Tile& ReadKeys(int slab) const { return k[0][slab]; }
    __device__ const Tile& WrittenKeys(int slab) const { return k[kByChannel][slab]; }
    __device__ const Tile& scores() const { return tables[0]; }
    __device__ const Tile& solves() const { return tables[kDelta]; }

    Tile q[kKeySlabs];
    Tile k[1 + kByChannel][kKeySlabs];
    Tile tables[1 + kDelta];
    Tile values;  // v or dout. A warp's columns then stage its results
  };

  __device__ void Fetch(const RecurrenceInputs& in, const ChunkTables<In>& tables,
                        const Place& place, const Region& values, int index) {
    Stage& to = stages[index];
#pragma unroll
    for (int slab = 0; slab < kKeySlabs; ++slab) {
      if constexpr (kByChannel) {
        to.q[slab].Fetch(place.Decayed(tables.decayed, Place::kQueries, slab));
        to.k[0][slab].Fetch(place.Decayed(tables.decayed, Place::kReadKeys, slab));
        to.k[1][slab].Fetch(place.Decayed(tables.decayed, Place::kWrittenKeys, slab));
      } else {
        to.q[slab].Fetch(place.Keys(in.q, slab));
        to.k[0][slab].Fetch(place.Keys(in.k, slab));
      }
    }
    to.tables[0].Fetch(place.Table(tables.scores));
    if constexpr (kDelta) to.tables[1].Fetch(place.Table(tables.solves));
    to.values.Fetch(values);
    factors[index].Fetch(tables.factors, place.index());
  }

  // What a pair's tokens still have to be multiplied by.
  static __device__ float2 Decayed(float2 pair, const float* factors, int p) {
    return kByChannel ? pair : pair * ByColumn(factors, p);
  }
  static __device__ void DecayOverChunk(const Factors& factors, Sums (&state)[kKeySlabs]) {
#pragma unroll
    for (int slab = 0; slab < kKeySlabs; ++slab) {
      state[slab].Set([&](int p) {
        return kByChannel ? state[slab][p] * ByColumn(factors.OfChannels(slab), p)
                          : state[slab][p] * factors.over_chunk();
      });
    }
  }

  Stage stages[kStages];
  Tile staging;  // of states
  Factors factors[kStages];
};

// A CTA's slab of one head's state, of which there are `rows`.
struct SweepTask {
  static int64_t Count(const RecurrenceShape& shape, int rows) {
    return int64_t{shape.sequences} * shape.heads * CeilDiv(rows, kChunk);
  }

  __device__ SweepTask(const RecurrenceShape& own_shape, int own_rows)
      : shape(own_shape), rows(own_rows) {
    const int slabs = (rows + kChunk - 1) / kChunk;
    slab = blockIdx.x % slabs;
    head = blockIdx.x / slabs % shape.heads;
    key_head = head / shape.group();
    sequence = blockIdx.x / slabs / shape.heads;
  }

  __device__ Place At(int chunk) const { return {shape, sequence, chunk, head, key_head}; }

  // Calls body(element, row, col) for this lane's part of the state.
  template <class Body>
  __device__ void ForElements(Sums (&state)[kKeySlabs], const Body& body) const {
#pragma unroll
    for (int i = 0; i < kKeySlabs * 2 * kPairs; ++i) {
      const int key_slab = i / (2 * kPairs);
      const int p = i / 2 % kPairs;
      const int row = kChunk * slab + RowOf(p);
      const int col = kChunk * key_slab + ColOf(p) + i % 2;
      if (row < rows && col < shape.key_dim) body(state[key_slab].v[i % (2 * kPairs)], row, col);
    }
  }
  __device__ float& InSequence(const Tensor& states, int row, int col) const {
    return states.row<float>(sequence)[(head * rows + row) * shape.key_dim + col];
  }

  const RecurrenceShape& shape;
  int rows;
  int sequence;
  int head;
  int key_head;
  int slab;
};

template <class Engine, RecurrenceRule kRule>
__global__ void __launch_bounds__(kThreads) SweepKernel(const __grid_constant__ Sweep kernel) {
  using Room = SweepRoom<kRule, Engine::kSweepStages>;
  auto& room = DynamicShared<Room>();
  const SweepTask task(kernel.in.shape, kernel.state_rows());
  const auto fetch = [&](int chunk, int stage) {
    Region values = task.At(chunk).Values(kernel.in.v, task.slab);
    if (kernel.transition) values.rows = 0;
    room.Fetch(kernel.in, kernel.tables, task.At(chunk), values, stage);
  };
  const StageRing<Engine, Engine::kSweepStages, decltype(fetch)> ring(task.shape.chunks(), fetch);
  Sums state[kKeySlabs] = {};
  task.ForElements(state, [&](float& x, int row, int col) {
    x = kernel.InitialAt(task.sequence, task.head, row, col);
  });

#pragma unroll 1
  for (int chunk = 0; chunk < task.shape.chunks(); ++chunk) {
    const Place place = task.At(chunk);
    const Words rounded[kKeySlabs] = {Words::Rounded(state[0]), Words::Rounded(state[1])};
    const int index = ring.Await(chunk);
    auto& stage = room.stages[index];
    const Factors& factors = room.factors[index];
    Sums recalled, out;
#pragma unroll
    for (int slab = 0; slab < kKeySlabs; ++slab) {
      if (Room::kDelta)
        Engine::template Gemm<kTransposed>(recalled, rounded[slab], stage.ReadKeys(slab), slab > 0);
      Engine::template Gemm<kTransposed>(out, rounded[slab], stage.q[slab], slab > 0);
    }
#pragma unroll
    for (int slab = 0; slab < kKeySlabs; ++slab)
      StoreThrough<Engine>(room.staging, rounded[slab],
                           place.State(kernel.states, task.slab, slab));
    Words u = stage.values.template Load<kTransposed>();
    Room::DecayOverChunk(factors, state);
    Room::kDelta ? Engine::Await(recalled, out) : Engine::Await(out);

    Words to_end;
    if constexpr (Room::kDelta) {
      const Words errors = Words::Of(
          [&](int p) { return u[p] - Room::Decayed(recalled[p], factors.from_start, p); });
      Sums solved;
      Engine::template Gemm<kTransposed>(solved, errors, stage.solves(), kOverwrite);
      out.Set([&](int p) { return Room::Decayed(out[p], factors.from_start, p); });
      Engine::Await(solved);
      u = Words::Rounded(solved);
      to_end = Words::Of([&](int p) { return Room::Decayed(solved[p], factors.to_end, p); });
    } else {
      out.Set([&](int p) { return Room::Decayed(out[p], factors.from_start, p); });
      to_end = Words::Of([&](int p) { return Room::Decayed(u[p], factors.to_end, p); });
    }
    Engine::template Gemm<kTransposed>(out, u, stage.scores());
#pragma unroll
    for (int slab = 0; slab < kKeySlabs; ++slab)
      Engine::template Gemm<>(state[slab], to_end, stage.WrittenKeys(slab));
    ring.Refill(chunk);
    if constexpr (Room::kDelta)
      StoreThrough<Engine, kTransposed>(stage.values, u, place.Values(kernel.written, task.slab));
    Engine::Await(out, state[0], state[1]);
    StoreThrough<Engine, kTransposed>(stage.values, Words::Rounded(out),
                                      place.Values(kernel.out, task.slab));
  }
  if (kernel.last)
    task.ForElements(
        state, [&](float x, int row, int col) { task.InSequence(kernel.last, row, col) = x; });
}

template <class Engine, RecurrenceRule kRule>
__global__ void __launch_bounds__(kThreads)
    SweepBackKernel(const __grid_constant__ SweepBack kernel) {
  using Room = SweepRoom<kRule, Engine::kSweepStages>;
  auto& room = DynamicShared<Room>();
  const SweepTask task(kernel.in.shape, kernel.in.shape.value_dim);
  const int chunks = task.shape.chunks();
  const auto fetch = [&](int step, int stage) {
    const Place place = task.At(chunks - 1 - step);
    room.Fetch(kernel.in, kernel.tables, place, place.Values(kernel.dout, task.slab), stage);
  };
  const StageRing<Engine, Engine::kSweepStages, decltype(fetch)> ring(chunks, fetch);
  Sums dstate[kKeySlabs] = {};
  if (kernel.dlast)
    task.ForElements(
        dstate, [&](float& x, int row, int col) { x = task.InSequence(kernel.dlast, row, col); });

#pragma unroll 1
  for (int step = 0; step < chunks; ++step) {
    const Place place = task.At(chunks - 1 - step);
    const Words rounded[kKeySlabs] = {Words::Rounded(dstate[0]), Words::Rounded(dstate[1])};
    const int index = ring.Await(step);
    auto& stage = room.stages[index];
    const Factors& factors = room.factors[index];
    const Words dout = stage.values.template Load<kTransposed>();
    Sums by_state, by_out;  // the two parts of u's gradient
#pragma unroll
    for (int slab = 0; slab < kKeySlabs; ++slab)
      Engine::template Gemm<kTransposed>(by_state, rounded[slab], stage.WrittenKeys(slab),
                                         slab > 0);
    Engine::template Gemm<>(by_out, dout, stage.scores(), kOverwrite);
#pragma unroll
    for (int slab = 0; slab < kKeySlabs; ++slab)
      StoreThrough<Engine>(room.staging, rounded[slab],
                           place.State(kernel.dstates, task.slab, slab));
    Room::DecayOverChunk(factors, dstate);
    Engine::Await(by_state, by_out);

    Words dv =
        Words::Of([&](int p) { return by_out[p] + Room::Decayed(by_state[p], factors.to_end, p); });
    const Words from_start =
        Words::Of([&](int p) { return Room::Decayed(dout[p], factors.from_start, p); });
    Sums solved;
    if (Room::kDelta) Engine::template Gemm<>(solved, dv, stage.solves(), kOverwrite);
#pragma unroll
    for (int slab = 0; slab < kKeySlabs; ++slab)
      Engine::template Gemm<>(dstate[slab], from_start, stage.q[slab]);
    ring.Refill(step);
    if constexpr (Room::kDelta) {
      Engine::Await(solved, dstate[0], dstate[1]);
      dv = Words::Rounded(solved);
      const Words drecalled =
          Words::Of([&](int p) { return Room::Decayed(solved[p] * -1, factors.from_start, p); });
#pragma unroll
      for (int slab = 0; slab < kKeySlabs; ++slab)
        Engine::template Gemm<>(dstate[slab], drecalled, stage.ReadKeys(slab));
    }
    StoreThrough<Engine, kTransposed>(stage.values, dv, place.Values(kernel.dv, task.slab));
    Engine::Await(dstate[0], dstate[1]);
  }
  if (kernel.dinitial)
    task.ForElements(
        dstate, [&](float x, int row, int col) { task.InSequence(kernel.dinitial, row, col) = x; });
}

}  // namespace lockstep::kernels::chunked
