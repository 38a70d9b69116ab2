#pragma once

#include <cutlass/arch/barrier.h>
#include <cutlass/arch/reg_reconfig.h>

#include "kernels/attention.h"
#include "kernels/cuda/hopper/accumulator.cuh"
#include "kernels/cuda/hopper/tma.cuh"
#include "kernels/cuda/hopper/wgmma.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/math.h"

// A block takes 128 keys at a time, and goes through the queries of all heads that share them. Each
// of two warpgroups keeps dk and dv of 64 keys in its registers, and a third loads. dq needs the
// scores of both. It follows one step behind, so that one can multiply while the other is at its
// softmax. With documents, it stops at the last query that sees one of its keys.
namespace lockstep::kernels::hopper::attention {

constexpr int kKeys = 128;
constexpr int kStepSize = 8192;  // elements of the queries of one step
constexpr int kStages = 3;
constexpr int kThreads = 3 * 128;

struct Work {
  CUtensorMap q, k, v, dout;
  AttentionShape shape;
  AttentionPlace place;
  Tensor ends, dk, dv;
  // These two have an entry for each step of each head.
  float* statistics;  // its queries' lse · log2(e), and then their out · dout
  float4* dq;         // in the order of the registers
  int* tickets;
  int group;
  float scale;
  int section;  // of the key heads of all sequences, so many are worked on together
};

// Where a query's statistics lie, so that a lane finds four of its own side by side.
inline __device__ int PlaceOfQuery(int query) {
  return (query & ~14) | (query & 6) << 1 | (query & 8) >> 2;
}

// Stores a warpgroup's 64 rows of sums, times `scale`.
template <size_t N>
__device__ void StoreSums(const float (&sums)[N], float scale, const Tensor& to, int64_t row,
                          int col) {
  Bf16* own = to.row<Bf16>(row + threadIdx.x / 32 % 4 * 16 + threadIdx.x % 32 / 4) + col +
              threadIdx.x % 4 * 8;
#pragma unroll
  for (int i = 0; i < N / 8; ++i) {
    const int first = i % (N / 16) * 16 + i / (N / 16) * 2;
    *reinterpret_cast<uint4*>(own + i / (N / 16) * 8 * to.stride + i % (N / 16) * 32) =
        Traded([&](int j) {
          return float2{sums[first + 4 * j] * scale, sums[first + 4 * j + 1] * scale};
        });
  }
}

struct Task {
  int sequence;  // -1 after the last
  int kv_head;
  int key;
  // With documents: the queries before the first see all its keys, and from the second on none.
  int near, far;
};

template <int kWidth>
struct Shared {
  static constexpr int kQueries = kStepSize / kWidth;

  alignas(1024) std::byte k[2][kKeys * kWidth * 2];
  alignas(1024) std::byte v[kKeys * kWidth * 2];
  alignas(1024) std::byte q[kStages][kStepSize * 2];
  alignas(1024) std::byte dout[kStages][kStepSize * 2];
  alignas(1024) std::byte dscores[2][kKeys * kQueries * 2];  // a row for each key
  float4 statistics[kStages][2][kQueries / 4];
  Task tasks[2];
  cutlass::arch::ClusterTransactionBarrier k_full[2], v_full, full[kStages];
  cutlass::arch::ClusterBarrier k_empty[2], v_empty, empty[kStages];
  // All warps have written a step's dscores, and are done with those of the step before.
  cutlass::arch::ClusterBarrier traded;
};

template <int kWidth, bool kDocuments>
class Block {
 public:
  __device__ Block(const Work& work, Shared<kWidth>& shared)
      : work_(work), shape_(work.shape), shared_(shared) {}

  __device__ void Load() {
    for (unsigned turn = 0;; ++turn) {
      const Task task = Find(atomicAdd(work_.tickets, 1));
      shared_.k_empty[turn % 2].wait((turn / 2 + 1) % 2);
      shared_.tasks[turn % 2] = task;
      if (task.sequence < 0) return shared_.k_full[turn % 2].arrive();
      const int row = task.sequence * shape_.length;
      shared_.k_full[turn % 2].arrive_and_expect_tx(sizeof shared_.v);
      Fetch<kKeys>(work_.k, row + task.key, task.kv_head, shared_.k[turn % 2],
                   shared_.k_full[turn % 2]);
      ForSteps(task, [&, first = step_](int head, int query) {
        auto& full = shared_.full[stage()];
        shared_.empty[stage()].wait((step_ / kStages + 1) % 2);
        full.arrive_and_expect_tx(2 * sizeof shared_.q[0] + sizeof shared_.statistics[0]);
        Fetch<kQueries>(work_.q, row + query, head, shared_.q[stage()], full);
        Fetch<kQueries>(work_.dout, row + query, head, shared_.dout[stage()], full);
        cute::SM90_BULK_COPY_G2S::copy(
            work_.statistics + 2 * shape_.LseIndex(task.sequence, head, query),
            reinterpret_cast<uint64_t*>(&full), shared_.statistics[stage()],
            sizeof shared_.statistics[0]);
        if (step_ != first) return;
        shared_.v_empty.wait((turn + 1) % 2);
        shared_.v_full.arrive_and_expect_tx(sizeof shared_.v);
        Fetch<kKeys>(work_.v, row + task.key, task.kv_head, shared_.v, shared_.v_full);
      });
    }
  }

  __device__ void Differentiate(int warpgroup) {
    warpgroup_ = warpgroup;
    for (unsigned turn = 0;; ++turn) {
      shared_.k_full[turn % 2].wait(turn / 2 % 2);
      asm volatile("" ::: "memory");  // the read must stay behind the wait
      const Task task = shared_.tasks[turn % 2];
      if (task.sequence < 0) break;
      shared_.v_full.wait(turn % 2);
      float dk[kWidth / 2] = {};
      float dv[kWidth / 2] = {};
      ForSteps(task, [&](int head, int query) { Step(task, turn % 2, head, query, dk, dv); });
      const int64_t row = shape_.Row(task.sequence, task.key + 64 * warpgroup);
      StoreSums(dk, work_.scale, work_.dk, row, task.kv_head * kWidth);
      StoreSums(dv, 1, work_.dv, row, task.kv_head * kWidth);
    }
    float dq[32];
    shared_.traded.wait((step_ + 1) % 2);
    StartDq(dq);
    cute::warpgroup_wait<0>();
    AddDq(dq);
  }

 private:
  static constexpr int kQueries = Shared<kWidth>::kQueries;
  static constexpr int kScores = kQueries / 2;  // of a thread
  using ByKeys = Boxes<Major::K, kKeys>;
  using ByQueries = Boxes<Major::K, kQueries>;

  __device__ int stage() const { return step_ % kStages; }
  static __device__ void Arrive(const cutlass::arch::ClusterBarrier& barrier, bool now = true) {
    if (now && threadIdx.x % 32 == 0) barrier.arrive();
  }

  // Section after section, so that L2 holds what the blocks share, and within each the longest
  // tasks first. Only the first section may be short.
  __device__ Task Find(int ticket) const {
    const int blocks = shape_.length / kKeys;
    const int all = shape_.sequences * shape_.kv_heads;
    if (ticket >= all * blocks) return {-1};
    const int end = all - (all - 1 - ticket / blocks) / work_.section * work_.section;
    const int begin = max(end - work_.section, 0);
    const int own = ticket - begin * blocks;
    const int which = begin + own % (end - begin);
    Task task = {which / shape_.kv_heads, which % shape_.kv_heads, own / (end - begin) * kKeys};
    if constexpr (kDocuments) {
      task.near = Reach(work_, task.sequence, task.key);
      const int far = max(Reach(work_, task.sequence, task.key + kKeys - 1), 1);
      task.far = min((far + kQueries - 1) & -kQueries, shape_.length);
    }
    return task;
  }

  // A long task goes from the last queries back to its keys, and the short one that follows it goes
  // the other way. So the blocks of a section are all at the same queries, or at one other place.
  template <class Body>
  __device__ void ForSteps(const Task& task, const Body& body) {
    const int first = shape_.causal ? task.key : 0;
    const int stride = 2 * first < shape_.length ? -kQueries : kQueries;
    const int end = kDocuments ? task.far : shape_.length;
    int query = stride < 0 ? end - kQueries : first;
    int head = 0;
#pragma unroll 1
    for (left_ = (end - first) / kQueries * work_.group; left_ > 0; --left_, ++step_) {
      body(task.kv_head * work_.group + head, query);
      if (++head == work_.group) head = 0, query += stride;
    }
  }

  template <int kRows>
  static __device__ void Fetch(const CUtensorMap& map, int row, int head, std::byte* to,
                               cutlass::arch::ClusterTransactionBarrier& full) {
    for (int col = 0; col < kWidth; col += 64) {
      cute::SM90_TMA_LOAD_3D::copy(&map, reinterpret_cast<uint64_t*>(&full),
                                   static_cast<uint64_t>(cute::TMA::CacheHintSm90::EVICT_NORMAL),
                                   to + col * kRows * 2, head * kWidth + col, row, 0);
    }
  }

  __device__ void Step(const Task& task, int slot, int head, int query, float (&dk)[kWidth / 2],
                       float (&dv)[kWidth / 2]) {
    const int own_keys = warpgroup_ * 64 * kBoxBytes;
    float scores[kScores];
    float dscores[kScores];
    shared_.full[stage()].wait(step_ / kStages % 2);
    cute::warpgroup_arrive();
    Multiply<kWidth>(scores, ByKeys(shared_.k[slot] + own_keys), ByQueries(shared_.q[stage()]));
    cute::warpgroup_commit_batch();
    Multiply<kWidth>(dscores, ByKeys(shared_.v + own_keys), ByQueries(shared_.dout[stage()]));
    cute::warpgroup_commit_batch();

    float4 statistics[kScores / 8];
    for (int i = 0; i < kScores / 8; ++i) statistics[i] = Statistics(0, i);
    cute::warpgroup_wait<1>();
    Pin(scores);
    if (shape_.causal && query < task.key + kKeys) Mask(task.key - query, scores);
    if (kDocuments && query + kQueries > task.near) MaskDocuments(task, query, scores);
    const float scale = work_.scale * kLog2E;
#pragma unroll
    for (int i = 0; i < kScores; ++i) {
      scores[i] = Exp2(scores[i] * scale - OfScore(statistics, i));
      if (i % 8 == 7) statistics[i / 8] = Statistics(1, i / 8);
    }
    cute::warpgroup_wait<0>();
    Pin(dscores);
    Arrive(shared_.v_empty, left_ == 1);
#pragma unroll
    for (int i = 0; i < kScores; ++i)
      dscores[i] = scores[i] * (dscores[i] - OfScore(statistics, i));
    uint32_t weights[kScores / 2];
    uint32_t gradients[kScores / 2];
#pragma unroll
    for (int i = 0; i < kScores / 2; ++i) {
      weights[i] = Rounded({scores[2 * i], scores[2 * i + 1]});
      gradients[i] = Rounded({dscores[2 * i], dscores[2 * i + 1]});
    }
    Pin(weights);
    Pin(gradients);
    shared_.traded.wait((step_ + 1) % 2);
    Share(gradients);

    float dq[32];
    Pin(dk);
    Pin(dv);
    StartDq(dq);
    Accumulate(dv, weights, Boxes<Major::MN, kQueries>(shared_.dout[stage()]));
    Accumulate(dk, gradients, Boxes<Major::MN, kQueries>(shared_.q[stage()]));
    cute::warpgroup_commit_batch();
    cute::tma_store_fence();
    __syncwarp();
    cute::warpgroup_wait<1>();
    Arrive(shared_.traded);
    Arrive(shared_.k_empty[behind_.slot], slot != behind_.slot);
    AddDq(dq);
    behind_ = {work_.dq + shape_.LseIndex(task.sequence, head, query) * (kWidth / 4), slot};
    cute::warpgroup_wait<0>();
    Pin(dk);
    Pin(dv);
    Pin(weights);
    Pin(gradients);
    Arrive(shared_.empty[stage()]);
  }

  // `lead` is the first key less the first query.
  __device__ void Mask(int lead, float (&scores)[kScores]) const {
    lead += threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4 - threadIdx.x % 4 * 2;
#pragma unroll
    for (int i = 0; i < kScores; ++i) {
      if (i / 4 * 8 + i % 2 - i / 2 % 2 * 8 < lead) scores[i] = -INFINITY;
    }
  }

  __device__ void MaskDocuments(const Task& task, int query, float (&scores)[kScores]) const {
    const int key = task.key + threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4;
    query += threadIdx.x % 4 * 2;
    const int seen_by[2] = {Reach(work_, task.sequence, key) - query,
                            Reach(work_, task.sequence, key + 8) - query};
#pragma unroll
    for (int i = 0; i < kScores; ++i) {
      if (i / 4 * 8 + i % 2 >= seen_by[i / 2 % 2]) scores[i] = -INFINITY;
    }
  }

  // Of the queries of scores 8 · i to 8 · i + 7. It is volatile, so that it is asked for early:
  // shared memory is slow to answer beside the products.
  __device__ float4 Statistics(int which, int i) const {
    float4 four;
    asm volatile("ld.volatile.shared.v4.f32 {%0, %1, %2, %3}, [%4];"
                 : "=f"(four.x), "=f"(four.y), "=f"(four.z), "=f"(four.w)
                 : "r"(cute::cast_smem_ptr_to_uint(
                     &shared_.statistics[stage()][which][4 * i + threadIdx.x % 4])));
    return four;
  }
  static __device__ float OfScore(const float4* statistics, int i) {
    const float4& four = statistics[i / 8];
    return i % 8 < 4 ? (i % 2 == 0 ? four.x : four.y) : (i % 2 == 0 ? four.z : four.w);
  }

  __device__ void Share(const uint32_t (&gradients)[kScores / 2]) const {
    const int key = threadIdx.x / 32 * 16 + threadIdx.x % 16;
    std::byte* row = shared_.dscores[step_ % 2] + key * kBoxBytes;
#pragma unroll
    for (int i = 0; i < kScores / 2; i += 4) {
      const int chunk = (i / 2 % 8 + threadIdx.x % 32 / 16) ^ key % 8;
      cute::SM90_U32x4_STSM_N::copy(
          gradients[i], gradients[i + 1], gradients[i + 2], gradients[i + 3],
          *reinterpret_cast<cute::uint128_t*>(row + i / 16 * ByKeys::kBytes + chunk * 16));
    }
  }

  // Of the step before: 64 of its queries, or 64 of its columns. Before the first step, of junk.
  __device__ void StartDq(float (&dq)[32]) const {
    using Turned = Boxes<Major::MN, kKeys>;
    const int own = warpgroup_ * Turned::kBytes;
    cute::warpgroup_arrive();
    Multiply<kKeys>(dq, Turned(shared_.dscores[(step_ + 1) % 2] + (kWidth == 64 ? own : 0)),
                    Turned(shared_.k[behind_.slot] + (kWidth == 64 ? 0 : own)));
    cute::warpgroup_commit_batch();
  }

  __device__ void AddDq(float (&dq)[32]) const {
    Pin(dq);
    if (behind_.dq == nullptr) return;
    float4* own = behind_.dq + warpgroup_ * 1024 + threadIdx.x % 128;
#pragma unroll
    for (int i = 0; i < 32; i += 4) {
      asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(own + 32 * i), "f"(dq[i]),
                   "f"(dq[i + 1]), "f"(dq[i + 2]), "f"(dq[i + 3]));
    }
  }

  const Work& work_;
  const AttentionShape& shape_;
  Shared<kWidth>& shared_;
  int warpgroup_ = 0;
  unsigned step_ = 0;  // over all tasks
  int left_ = 0;       // of its task, with this one
  struct {
    float4* dq = nullptr;
    int slot = 0;
  } behind_;
};

template <int kWidth, bool kDocuments>
__global__ void __launch_bounds__(kThreads, 1) Backward(const __grid_constant__ Work work) {
  auto& shared = DynamicShared<Shared<kWidth>>();
  if (threadIdx.x == 0) {
    constexpr int kWarps = 8;
    for (auto* full : {shared.k_full, shared.k_full + 1, &shared.v_full}) full->init(1);
    for (auto* empty : {shared.k_empty, shared.k_empty + 1, &shared.v_empty, &shared.traded})
      empty->init(kWarps);
    for (auto& full : shared.full) full.init(1);
    for (auto& empty : shared.empty) empty.init(kWarps);
  }
  cutlass::arch::fence_barrier_init();
  __syncthreads();

  Block<kWidth, kDocuments> block(work, shared);
  const int warp = cutlass::canonical_warp_idx_sync();
  if (warp < 8) {
    cutlass::arch::warpgroup_reg_alloc<240>();
    block.Differentiate(warp / 4);
  } else {
    cutlass::arch::warpgroup_reg_dealloc<24>();
    if (warp == 8 && cute::elect_one_sync()) block.Load();
  }
}

}  // namespace lockstep::kernels::hopper::attention
