#pragma once

#include "kernels/cuda/hopper/attention_tasks.cuh"
#include "kernels/cuda/hopper/pipeline.cuh"
#include "kernels/cuda/hopper/wgmma.cuh"
#include "kernels/math.h"

// FlashAttention's forward pass, persistent and warp-specialised. A CTA's task is 128 queries of
// one head, 64 for each consumer, and each step a tile of the keys that they see. P V follows one
// step behind, also from one task into the next, so it runs during the consumer's own softmax. The
// two consumers never wait for each other: making them take turns (ping-pong) gains nothing more.
//
//   producer   shared memory                        each consumer, in step n
//   TMA -----> q and its task, 1 or 2 stages ---+
//   TMA -----> k, 2 or more stages -------------+-> S[n] = Q K[n]'
//   TMA -----> v, as many ------------------------> O += P[n - 1] V[n - 1]
//                                                   P[n] = exp(scale S[n] - top)
//                                                   rescale O, or store it if step n began a task
//
//   mbarrier  Who arrives                                  Who waits
//   q full    the producer, with Q's bytes                 consumers, before a task
//   q empty   each consumer warp, after the task's last S  the producer
//   k full    the producer, with K's bytes                 consumers, before S
//   k empty   each consumer warp, after S                  the producer
//   v full    the producer, with V's bytes                 consumers, before P V
//   v empty   each consumer warp, after P V                the producer
namespace lockstep::kernels::hopper::attention::forward {

constexpr int kQueries = 128;

// A step has as many keys, and the rings as many stages, as shared memory holds.
template <int kHeadDimOfTile, int kValueDimOfTile>
struct Tiling {
  static constexpr int kHeadDim = kHeadDimOfTile;
  static constexpr int kValueDim = kValueDimOfTile;
  static constexpr int kKeys = kValueDim == 256 ? 80 : (kValueDim == 192 ? 96 : 128);
  static constexpr int kQStages = kHeadDim <= 128 ? 2 : 1;
  static constexpr int kStages = kHeadDim == 64 ? 4 : 2;
};

template <class T>
struct Params {
  CUtensorMap q, k, v;
  Mask mask;
  TaskList<Side::kQueries, kQueries, T::kKeys> tasks;
  Tensor out;
  float* lse;
  int group;
  int value_dim;
  float scale;  // times log2(e)
};

template <class T>
struct SharedStorage {
  HeadTile<kQueries, T::kHeadDim> q[T::kQStages];
  HeadTile<T::kKeys, T::kHeadDim> k[T::kStages];
  HeadTile<T::kKeys, T::kValueDim> v[T::kStages];
  BandTask tasks[T::kQStages];
  Pipeline<T::kQStages> q_pipeline;
  Pipeline<T::kStages> k_pipeline;
  Pipeline<T::kStages> v_pipeline;
};

// The online softmax of a thread's two rows, in powers of 2.
struct Softmax {
  static constexpr float kHeadroom = 8;

  // Turns scores into weights, and gives the factors by which the earlier weights shrink. `top`
  // moves only when a score passes it by kHeadroom, so that those are nearly always 1.
  template <size_t N>
  __device__ void Add(float (&scores)[N], float scale, float (&shrink)[2]) {
    float most[4] = {scores[0], scores[1], scores[2], scores[3]};
#pragma unroll
    for (int i = 4; i < N; ++i) most[i % 4] = fmaxf(most[i % 4], scores[i]);
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const float highest =
          scale * WarpReduce(fmaxf(most[2 * row], most[2 * row + 1]), Larger{}, 4);
      const float moved = highest > top[row] + kHeadroom ? highest : top[row];
      shrink[row] = Exp2(top[row] - moved);
      top[row] = moved;
      sum[row] *= shrink[row];
    }
#pragma unroll
    for (int i = 0; i < N; ++i) {
      scores[i] = Exp2(fmaf(scores[i], scale, -top[accum::Row(i) / 8]));
      sum[accum::Row(i) / 8] += scores[i];
    }
  }

  float top[2] = {-1e30F, -1e30F};  // finite, since a whole step may be hidden
  float sum[2] = {};                // over this thread's columns
};

template <class T>
class Cta {
 public:
  __device__ Cta(const Params<T>& params, SharedStorage<T>& shared)
      : params_(params), shared_(shared) {}

  // Loads in the order of use: K of a step, and then V of the step before.
  __device__ void Produce() {
    TileCoord keys = {};
    const auto load_v = [&] { Load(shared_.v_pipeline, shared_.v, step_ - 1, params_.v, keys); };
    for (int ticket = params_.tasks.FirstTicket();; ++turn_) {
      const BandTask task = params_.tasks.At(params_.mask, ticket);
      if (task.steps == 0) load_v();
      shared_.q_pipeline.ProducerAcquire(turn_);
      shared_.tasks[q_stage()] = task;
      if (task.steps == 0) return shared_.q_pipeline.ProducerCommitWithoutLoad(turn_);
      shared_.q[q_stage()].Load(params_.q, task.tile,
                                shared_.q_pipeline.ProducerExpect(turn_, sizeof shared_.q[0]));
      TileCoord next = {task.tile.sequence, task.tile.head / params_.group, task.begin};
#pragma unroll 1
      for (int left = task.steps; left > 0; --left, ++step_, next.row += T::kKeys) {
        if (left == min(task.steps, 2)) ticket = params_.tasks.NextTicket();  // it takes a while
        Load(shared_.k_pipeline, shared_.k, step_, params_.k, next);
        if (step_ > 0) load_v();
        keys = next;
      }
    }
  }

  __device__ void Consume(int warp) {
    consumer_ = warp / 4;
    float out[T::kValueDim / 2] = {};
    uint32_t p[T::kKeys / 4];
    float shrink[2];
    BeginTask();
    Step<false>(out, p, shrink, [] {});
    while (true) {
#pragma unroll 1
      while (left_ > 0) Step<true>(out, p, shrink, [&] { Rescale(out, shrink); });
      const TileCoord tile = tile_;
      const Softmax softmax = softmax_;
      ++turn_;
      if (!BeginTask()) {
        IssuePv(out, p);
        FinishPv(out, p);
        return Store(out, softmax, tile);
      }
      Step<true>(out, p, shrink, [&] { Store(out, softmax, tile); });
    }
  }

 private:
  using Out = float[T::kValueDim / 2];
  using Weights = uint32_t[T::kKeys / 4];

  __device__ int q_stage() const { return turn_ % T::kQStages; }

  static __device__ void Load(auto& pipeline, auto& tiles, unsigned step, const CUtensorMap& map,
                              TileCoord at) {
    pipeline.ProducerAcquire(step);
    tiles[step % T::kStages].Load(map, at, pipeline.ProducerExpect(step, sizeof tiles[0]));
  }

  // False after the last task.
  __device__ bool BeginTask() {
    shared_.q_pipeline.ConsumerWait(turn_);
    asm volatile("" ::: "memory");  // the read must stay behind the wait
    const BandTask task = shared_.tasks[q_stage()];
    tile_ = task.tile;
    key_ = task.begin;
    left_ = __shfl_sync(~0U, task.steps, 0);
    spans_.Find(params_.mask, tile_);
    softmax_ = {};
    return left_ > 0;
  }

  // kWithPv is false in the CTA's first step alone. `after_pv` brings O in line with this step.
  template <bool kWithPv, class AfterPv>
  __device__ void Step(Out& out, Weights& p, float (&shrink)[2], const AfterPv& after_pv) {
    float scores[T::kKeys / 2];
    const int stage = step_ % T::kStages;
    shared_.k_pipeline.ConsumerWait(step_);
    cute::warpgroup_arrive();
    GemmSS<T::kHeadDim>(
        scores,
        SmemOperand<Major::K, kQueries>(shared_.q[q_stage()].bytes + consumer_ * 64 * kBoxBytes),
        SmemOperand<Major::K, T::kKeys>(shared_.k[stage].bytes));
    cute::warpgroup_commit_batch();
    if constexpr (kWithPv) IssuePv(out, p);
    cute::warpgroup_wait<kWithPv ? 1 : 0>();
    FenceRegisters(scores);
    shared_.k_pipeline.ConsumerReleaseStage(stage);
    shared_.q_pipeline.ConsumerReleaseStage(q_stage(), left_ == 1);
    spans_.Apply(key_, scores);
    softmax_.Add(scores, params_.scale, shrink);
    FenceRegisters(scores);
    if constexpr (kWithPv) {
      // V is there already. The branch keeps ptxas from moving the next wait above the softmax.
      shared_.v_pipeline.ConsumerWait(step_ - 1);
      FinishPv(out, p);
    }
    accum::ToOperand(scores, p);
    FenceRegisters(p);
    after_pv();
    ++step_, --left_, key_ += T::kKeys;
  }

  __device__ void IssuePv(Out& out, Weights& p) {
    shared_.v_pipeline.ConsumerWait(step_ - 1);
    FenceRegisters(out);
    cute::warpgroup_arrive();
    GemmRS(out, p, SmemOperand<Major::MN, T::kKeys>(shared_.v[(step_ - 1) % T::kStages].bytes));
    cute::warpgroup_commit_batch();
  }

  __device__ void FinishPv(Out& out, Weights& p) {
    cute::warpgroup_wait<0>();
    FenceRegisters(out);
    FenceRegisters(p);
    shared_.v_pipeline.ConsumerReleaseStage((step_ - 1) % T::kStages);
  }

  static __device__ void Rescale(Out& out, const float (&shrink)[2]) {
    if (__all_sync(~0U, shrink[0] == 1 && shrink[1] == 1)) return;
#pragma unroll
    for (int i = 0; i < T::kValueDim / 2; ++i) out[i] *= shrink[accum::Row(i) / 8];
    FenceRegisters(out);
  }

  // Leaves `out` zero.
  __device__ void Store(Out& out, const Softmax& softmax, TileCoord tile) const {
    const AttentionShape& shape = params_.mask.shape;
    float scales[2];
#pragma unroll
    for (int lower = 0; lower < 2; ++lower) {
      const float sum = WarpReduce(softmax.sum[lower], Plus{}, 4);
      scales[lower] = sum > 0 ? __fdividef(1, sum) : 0;
      const int query = tile.row + OwnRow() + 8 * lower;
      if (threadIdx.x % 4 == 0 && query < shape.length) {
        params_.lse[shape.LseIndex(tile.sequence, tile.head, query)] =
            (softmax.top[lower] + __log2f(sum)) * (1 / kLog2E);
      }
    }
    StoreTile(out, scales, params_.out, shape, tile, params_.value_dim);
#pragma unroll
    for (int i = 0; i < T::kValueDim / 2; ++i) out[i] = 0;
    FenceRegisters(out);
  }

  const Params<T>& params_;
  SharedStorage<T>& shared_;
  unsigned turn_ = 0;  // tasks so far
  unsigned step_ = 0;  // steps so far, over all tasks
  int consumer_ = 0;
  TileCoord tile_;
  int key_;   // the step's first
  int left_;  // steps of the task, with this one
  OwnSpans<Side::kQueries> spans_;
  Softmax softmax_;
};

template <class T>
__global__ void __launch_bounds__(kThreads, 1)
    FlashForward(const __grid_constant__ Params<T> params) {
  auto& shared = DynamicShared<SharedStorage<T>>();
  if (threadIdx.x < T::kQStages) shared.q_pipeline.Init(threadIdx.x, kConsumerWarps);
  if (threadIdx.x < T::kStages) {
    shared.k_pipeline.Init(threadIdx.x, kConsumerWarps);
    shared.v_pipeline.Init(threadIdx.x, kConsumerWarps);
  }
  cutlass::arch::fence_barrier_init();
  __syncthreads();
  RunWarpSpecialized<232>(Cta<T>(params, shared));
}

}  // namespace lockstep::kernels::hopper::attention::forward
