#pragma once

#include "kernels/cuda/hopper/attention_tasks.cuh"
#include "kernels/cuda/hopper/pipeline.cuh"
#include "kernels/cuda/hopper/wgmma.cuh"
#include "kernels/math.h"

// Attention's backward pass as one launch for dQ, and one or two for dK and dV. Each computes the
// scores again, but keeps its sums in registers, so there are no atomic adds and the bits never
// vary. A task owns 128 rows, 64 for each consumer, and steps through the other side's tiles, of
// each head that shares its keys (GQA). One kernel serves both sides:
//
//   A task of   owns a1, a2   steps through b1, b2   and gives
//   queries     Q, dO         K, V                   dQ = da1
//   keys        K, V          Q, dO                  dK = da1, or dV = da2, or both
//
//   producer   shared memory                        each consumer, in each step
//   TMA -----> a1, a2 and their task, 1 stage --+-> S = A1 B1'     P = exp(scale S - lse)
//   TMA -----> b1, b2, and for keys the --------+-> dP = A2 B2'    dS = P * (dP - delta)
//              queries' statistics, 2 to 4 stages   dA1 += dS B1   dA2 += P B2
//
//   mbarrier   Who arrives                                       Who waits
//   a full     the producer, with the tiles' bytes               consumers, before a task
//   a empty    8 consumer warps, after the task's last S and dP  the producer
//   b full     the producer, with the stage's bytes              consumers, before a step
//   b empty    8 consumer warps, after the step's dA1 and dA2    the producer
namespace lockstep::kernels::hopper::attention::passes {

constexpr int kRows = 128;

enum class Gives { kDq, kDk, kDv, kDkAndDv };

template <int kHeadDimOfTile, int kValueDimOfTile, Gives kGives>
struct Pass {
  static constexpr int kHeadDim = kHeadDimOfTile;
  static constexpr int kValueDim = kValueDimOfTile;
  static constexpr Side kSide = kGives == Gives::kDq ? Side::kQueries : Side::kKeys;
  static constexpr bool kDa1 = kGives != Gives::kDv;
  static constexpr bool kDa2 = kGives == Gives::kDv || kGives == Gives::kDkAndDv;

  // A step is as wide as the registers allow, or for wide values the shared memory.
  static constexpr int kCols = [] {
    if (kHeadDim == 256) return kDa1 ? 48 : 80;
    if (kValueDim == 192) return kDa1 ? 64 : 96;
    if (kHeadDim == 192) return kDa2 ? 48 : 96;
    return kHeadDim == 128 && kDa2 ? 64 : 128;
  }();
  static constexpr int kOwnBytes = 2 * kRows * (kHeadDim + (kDa1 ? kValueDim : 0));
  static constexpr int kStages =
      std::min((224 * 1024 - kOwnBytes) / (2 * kCols * (kHeadDim + kValueDim)), 4);
};

template <class P>
struct Params {
  CUtensorMap a1, a2, b1, b2;
  Mask mask;
  TaskList<P::kSide, kRows, P::kCols> tasks;
  Tensor statistics;  // HopperScratch's
  Tensor da1, da2;
  int group;
  float scale;
};

template <class P>
struct SharedStorage {
  HeadTile<kRows, P::kHeadDim> a1;
  HeadTile<P::kCols, P::kHeadDim> b1[P::kStages];
  HeadTile<P::kCols, P::kValueDim> b2[P::kStages];
  float4 statistics[P::kStages][P::kCols / 2];
  BandTask task;
  Pipeline<1> a_pipeline;
  Pipeline<P::kStages> b_pipeline;
  HeadTile<P::kDa1 ? kRows : 1, P::kValueDim> a2;  // dV does not need it
};

template <class P>
class Cta {
 public:
  __device__ Cta(const Params<P>& params, SharedStorage<P>& shared)
      : params_(params), shape_(params.mask.shape), shared_(shared) {}

  __device__ void Produce() {
    int ticket = params_.tasks.FirstTicket();
    for (unsigned turn = 0;; ++turn, ticket = params_.tasks.NextTicket()) {
      const BandTask task = params_.tasks.At(params_.mask, ticket);
      shared_.a_pipeline.ProducerAcquire(turn);
      shared_.task = task;
      if (task.steps == 0) return shared_.a_pipeline.ProducerCommitWithoutLoad(turn);
      uint64_t* full = shared_.a_pipeline.ProducerExpect(turn, P::kOwnBytes);
      shared_.a1.Load(params_.a1, task.tile, full);
      if constexpr (P::kDa1) shared_.a2.Load(params_.a2, task.tile, full);
      const int first_head =
          kOwnsKeys ? task.tile.head * params_.group : task.tile.head / params_.group;
      ForEachStep(task, [&](int head, int col) {
        LoadStep({task.tile.sequence, first_head + head, col});
      });
    }
  }

  __device__ void Consume(int warp) {
    consumer_ = warp / 4;
    for (unsigned turn = 0;; ++turn) {
      shared_.a_pipeline.ConsumerWait(turn);
      asm volatile("" ::: "memory");  // the read must stay behind the wait
      const BandTask task = shared_.task;
      if (task.steps == 0) return;
      spans_.Find(params_.mask, task.tile);
      if constexpr (!kOwnsKeys) {
        const float2* own = StatisticsAt(task.tile) + OwnRow();
        own_statistics_[0] = own[0];
        own_statistics_[1] = own[8];
      }
      Da1 da1 = {};
      Da2 da2 = {};
      ForEachStep(task, [&](int, int col) { Step(col, da1, da2); });
      if constexpr (P::kDa1) {
        StoreTile(da1, {params_.scale, params_.scale}, params_.da1, shape_, task.tile,
                  shape_.head_dim());
      }
      if constexpr (P::kDa2)
        StoreTile(da2, {1, 1}, params_.da2, shape_, task.tile, shape_.value_dim());
    }
  }

 private:
  static constexpr bool kOwnsKeys = P::kSide == Side::kKeys;
  static constexpr int kScores = P::kCols / 2;  // in each thread's registers
  using Da1 = float[P::kDa1 ? P::kHeadDim / 2 : 1];
  using Da2 = float[P::kDa2 ? P::kValueDim / 2 : 1];
  using AOperand = SmemOperand<Major::K, kRows>;
  using BOperand = SmemOperand<Major::K, P::kCols>;
  using BTransposed = SmemOperand<Major::MN, P::kCols>;

  __device__ int stage() const { return step_ % P::kStages; }

  __device__ const float2* StatisticsAt(TileCoord at) const {
    return reinterpret_cast<const float2*>(
               params_.statistics.template row<float>(at.sequence * shape_.heads + at.head)) +
           at.row;
  }

  template <class Body>
  __device__ void ForEachStep(const BandTask& task, const Body& body) {
    const int heads = kOwnsKeys ? params_.group : 1;
    int head = 0;
    int col = task.begin;
#pragma unroll 1
    for (left_ = task.steps * heads; left_ > 0; --left_, ++step_) {
      body(head, col);
      if (++head == heads) head = 0, col += P::kCols;
    }
  }

  __device__ void LoadStep(TileCoord at) {
    constexpr int kStatisticsBytes = kOwnsKeys ? sizeof shared_.statistics[0] : 0;
    shared_.b_pipeline.ProducerAcquire(step_);
    uint64_t* full = shared_.b_pipeline.ProducerExpect(
        step_, sizeof shared_.b1[0] + sizeof shared_.b2[0] + kStatisticsBytes);
    shared_.b1[stage()].Load(params_.b1, at, full);
    shared_.b2[stage()].Load(params_.b2, at, full);
    if constexpr (kOwnsKeys) {
      cute::SM90_BULK_COPY_G2S::copy(StatisticsAt(at), full, shared_.statistics[stage()],
                                     kStatisticsBytes);
    }
  }

  // The lse and the delta of the query of score `i`.
  __device__ float2 StatisticsOf(int i) const {
    if constexpr (kOwnsKeys) {
      const float4 two = shared_.statistics[stage()][i / 4 * 4 + threadIdx.x % 4];
      return i % 2 == 0 ? float2{two.x, two.y} : float2{two.z, two.w};
    } else {
      return own_statistics_[accum::Row(i) / 8];
    }
  }

  __device__ void Step(int col, Da1& da1, Da2& da2) {
    const int own = consumer_ * 64 * kBoxBytes;
    const std::byte* b1 = shared_.b1[stage()].bytes;
    const std::byte* b2 = shared_.b2[stage()].bytes;
    float scores[kScores];
    float dscores[kScores];
    shared_.b_pipeline.ConsumerWait(step_);
    cute::warpgroup_arrive();
    GemmSS<P::kHeadDim>(scores, AOperand(shared_.a1.bytes + own), BOperand(b1));
    cute::warpgroup_commit_batch();
    if constexpr (P::kDa1) {
      GemmSS<P::kValueDim>(dscores, AOperand(shared_.a2.bytes + own), BOperand(b2));
      cute::warpgroup_commit_batch();
    }
    cute::warpgroup_wait<P::kDa1 ? 1 : 0>();
    FenceRegisters(scores);
    spans_.Apply(col, scores);
    const float scale = params_.scale * kLog2E;
#pragma unroll
    for (int i = 0; i < kScores; ++i) scores[i] = Exp2(fmaf(scores[i], scale, -StatisticsOf(i).x));
    FenceRegisters(scores);

    uint32_t p[kScores / 2];
    uint32_t ds[kScores / 2];
    if constexpr (P::kDa1) {
      // The stage is full already. The branch keeps ptxas from moving the next wait above P.
      shared_.b_pipeline.ConsumerWait(step_);
      cute::warpgroup_wait<0>();
      FenceRegisters(dscores);
#pragma unroll
      for (int i = 0; i < kScores; ++i) dscores[i] = scores[i] * (dscores[i] - StatisticsOf(i).y);
      accum::ToOperand(dscores, ds);
    }
    shared_.a_pipeline.ConsumerReleaseStage(0, left_ == 1);
    if constexpr (P::kDa2) accum::ToOperand(scores, p);

    const auto fence = [&] {
      if constexpr (P::kDa1) FenceRegisters(da1), FenceRegisters(ds);
      if constexpr (P::kDa2) FenceRegisters(da2), FenceRegisters(p);
    };
    fence();
    cute::warpgroup_arrive();
    if constexpr (P::kDa1) GemmRS(da1, ds, BTransposed(b1));
    if constexpr (P::kDa2) GemmRS(da2, p, BTransposed(b2));
    cute::warpgroup_commit_batch();
    cute::warpgroup_wait<0>();
    fence();
    shared_.b_pipeline.ConsumerReleaseStage(stage());
  }

  const Params<P>& params_;
  const AttentionShape& shape_;
  SharedStorage<P>& shared_;
  int consumer_ = 0;
  unsigned step_ = 0;  // over all tasks
  int left_ = 0;       // steps of the task, with this one
  OwnSpans<P::kSide> spans_;
  float2 own_statistics_[2];  // of a thread's two queries
};

template <class P>
__global__ void __launch_bounds__(kThreads, 1)
    FlashBackwardPass(const __grid_constant__ Params<P> params) {
  static_assert(sizeof(SharedStorage<P>) <= 227 * 1024);
  auto& shared = DynamicShared<SharedStorage<P>>();
  if (threadIdx.x == 0) shared.a_pipeline.Init(0, kConsumerWarps);
  if (threadIdx.x < P::kStages) shared.b_pipeline.Init(threadIdx.x, kConsumerWarps);
  cutlass::arch::fence_barrier_init();
  __syncthreads();
  RunWarpSpecialized<240>(Cta<P>(params, shared));
}

}  // namespace lockstep::kernels::hopper::attention::passes
