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
// A second group of four warps moves the data. Results go into the stage that they came from, and
// the state into the stage before its chunk's. The two groups meet once in each step:
//
//   multiplying   | chunk s, in its stage; then its results and the next state into that  |
//   moving        | flushes the stage of chunk s - 1, refills it, and awaits chunk s + 1  |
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

    Tile q[kKeySlabs];  // and then the state
    Tile k[1 + kByChannel][kKeySlabs];
    Tile tables[1 + kDelta];  // and then, in the first, u
    Tile values;              // v or dout, and then out or dv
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

// The steps of both groups of warps, in either direction.
template <class Engine, RecurrenceRule kRule>
class SweepSteps {
 public:
  static constexpr int kStages = Engine::kSweepStages;
  using Room = SweepRoom<kRule, kStages>;

  // The tensors of a sweep that have a column for each value.
  struct Values {
    const Tensor& in;  // absent is zeros
    const Tensor& out;
    const Tensor& written;
    const Tensor& states;
  };

  // The shuffle tells the compiler that a warp does not diverge, or it would serialise the WGMMAs.
  static __device__ bool Moves() { return __shfl_sync(~0U, threadIdx.y, 0) == 1; }

  static __device__ void Move(const RecurrenceInputs& in, const ChunkTables<In>& tables,
                              const SweepTask& task, const Values& values, bool backward) {
    auto& room = DynamicShared<Room>();
    const int steps = task.shape.chunks();
    const auto at = [&](int step) { return task.At(backward ? steps - 1 - step : step); };
    const auto fetch = [&](int step) {
      if (step < steps)
        room.Fetch(in, tables, at(step), at(step).Values(values.in, task.slab), step % kStages);
      ptx::CommitFetches();
    };
    for (int step = 0; step + 1 < kStages; ++step) fetch(step);
#pragma unroll 1
    for (int step = 0;; ++step) {
      ptx::AwaitFetches<(kStages > 1 ? kStages - 2 : 0)>();
      Engine::Publish();
      const auto& done = room.stages[(step + kStages - 1) % kStages];
      if (step > 0) {
        done.values.Flush(at(step - 1).Values(values.out, task.slab));
        if (values.written) done.tables[0].Flush(at(step - 1).Values(values.written, task.slab));
      }
      if (step == steps) return;
#pragma unroll
      for (int slab = 0; slab < kKeySlabs; ++slab)
        done.q[slab].Flush(at(step).State(values.states, task.slab, slab));
      fetch(step + kStages - 1);
      if (kStages > 1) continue;
      ptx::AwaitFetches<0>();
      Engine::Publish();
    }
  }

  // Calls chunk(the rounded state, a stage, its factors) for each step. That updates `state`, and
  // leaves its results in the stage once the group's GEMMs are all done.
  template <class Chunk>
  static __device__ void Multiply(int steps, Sums (&state)[kKeySlabs], const Chunk& chunk) {
    auto& room = DynamicShared<Room>();
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
      const Words rounded[kKeySlabs] = {Words::Rounded(state[0]), Words::Rounded(state[1])};
#pragma unroll
      for (int slab = 0; slab < kKeySlabs; ++slab)
        Engine::template Store<false>(rounded[slab],
                                      room.stages[(step + kStages - 1) % kStages].q[slab]);
      __syncthreads();
      if (kStages == 1) __syncthreads();
      chunk(rounded, room.stages[step % kStages], room.factors[step % kStages]);
    }
    __syncthreads();
  }
};

template <class Engine, RecurrenceRule kRule>
__global__ void __launch_bounds__(2 * kThreads) SweepKernel(const __grid_constant__ Sweep kernel) {
  using Steps = SweepSteps<Engine, kRule>;
  using Room = typename Steps::Room;
  const SweepTask task(kernel.in.shape, kernel.state_rows());
  if (Steps::Moves()) {
    Tensor v = kernel.in.v;
    if (kernel.transition) v.rows = 0;
    return Steps::Move(kernel.in, kernel.tables, task,
                       {v, kernel.out, kernel.written, kernel.states}, /*backward=*/false);
  }
  Sums state[kKeySlabs] = {};
  task.ForElements(state, [&](float& x, int row, int col) {
    x = kernel.InitialAt(task.sequence, task.head, row, col);
  });
  Steps::Multiply(
      task.shape.chunks(), state, [&](const Words* rounded, auto& stage, const Factors& factors) {
        Sums recalled, out;
#pragma unroll
        for (int slab = 0; slab < kKeySlabs; ++slab) {
          if (Room::kDelta)
            Engine::template Gemm<kTransposed>(recalled, rounded[slab], stage.ReadKeys(slab),
                                               slab > 0);
          Engine::template Gemm<kTransposed>(out, rounded[slab], stage.q[slab], slab > 0);
        }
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
        Engine::Await(out, state[0], state[1]);
        ptx::SyncFirstWarps();
        if (Room::kDelta) Engine::template Store<kTransposed>(u, stage.tables[0]);
        Engine::template Store<kTransposed>(Words::Rounded(out), stage.values);
      });
  if (kernel.last)
    task.ForElements(
        state, [&](float x, int row, int col) { task.InSequence(kernel.last, row, col) = x; });
}

template <class Engine, RecurrenceRule kRule>
__global__ void __launch_bounds__(2 * kThreads)
    SweepBackKernel(const __grid_constant__ SweepBack kernel) {
  using Steps = SweepSteps<Engine, kRule>;
  using Room = typename Steps::Room;
  const SweepTask task(kernel.in.shape, kernel.in.shape.value_dim);
  if (Steps::Moves())
    return Steps::Move(kernel.in, kernel.tables, task, {kernel.dout, kernel.dv, {}, kernel.dstates},
                       /*backward=*/true);
  Sums dstate[kKeySlabs] = {};
  if (kernel.dlast)
    task.ForElements(
        dstate, [&](float& x, int row, int col) { x = task.InSequence(kernel.dlast, row, col); });
  Steps::Multiply(
      task.shape.chunks(), dstate, [&](const Words* rounded, auto& stage, const Factors& factors) {
        const Words dout = stage.values.template Load<kTransposed>();
        Sums by_state, by_out;  // the two parts of u's gradient
#pragma unroll
        for (int slab = 0; slab < kKeySlabs; ++slab)
          Engine::template Gemm<kTransposed>(by_state, rounded[slab], stage.WrittenKeys(slab),
                                             slab > 0);
        Engine::template Gemm<>(by_out, dout, stage.scores(), kOverwrite);
        Room::DecayOverChunk(factors, dstate);
        Engine::Await(by_state, by_out);

        Words dv = Words::Of(
            [&](int p) { return by_out[p] + Room::Decayed(by_state[p], factors.to_end, p); });
        const Words from_start =
            Words::Of([&](int p) { return Room::Decayed(dout[p], factors.from_start, p); });
        Sums solved;
        if (Room::kDelta) Engine::template Gemm<>(solved, dv, stage.solves(), kOverwrite);
#pragma unroll
        for (int slab = 0; slab < kKeySlabs; ++slab)
          Engine::template Gemm<>(dstate[slab], from_start, stage.q[slab]);
        if constexpr (Room::kDelta) {
          Engine::Await(solved, dstate[0], dstate[1]);
          dv = Words::Rounded(solved);
          const Words drecalled = Words::Of(
              [&](int p) { return Room::Decayed(solved[p] * -1, factors.from_start, p); });
#pragma unroll
          for (int slab = 0; slab < kKeySlabs; ++slab)
            Engine::template Gemm<>(dstate[slab], drecalled, stage.ReadKeys(slab));
        }
        Engine::template Store<kTransposed>(dv, stage.values);
        Engine::Await(dstate[0], dstate[1]);
        ptx::SyncFirstWarps();
      });
  if (kernel.dinitial)
    task.ForElements(
        dstate, [&](float x, int row, int col) { task.InSequence(kernel.dinitial, row, col) = x; });
}

}  // namespace lockstep::kernels::chunked
