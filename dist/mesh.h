#pragma once

#include <array>
#include <compare>
#include <cstdint>

#include "core/tensor.h"

namespace lockstep {

// The kinds of group that communicate. Each kind partitions the ranks.
enum class Group : uint8_t {
  kWorld,
  // The data and context ranks hold the same parameters and see different tokens. ZeRO sees them as
  // four nested axes, innermost first, each of which may have size 1.
  kWeightShards,     // split weights, gradients and optimizer state
  kGradientShards,   // hold the same weights, and shard the other two further
  kOptimizerShards,  // hold the same gradients too, and split the optimizer state further
  kReplicas,         // hold the same of all three
  kTensor,
  kKeyValue,  // the tensor ranks that hold copies of one key-value head
  kContext,
  kPipeline,
  kEnds,  // a pipeline's first and last stage, which both hold a tied table
  // Expert parallelism cuts a stage's ranks anew, into groups that each hold all experts once.
  kExpertsAcross,  // in such a group, the ranks of equal local rank on each node
  kExpertsWithin,  // in such a group, the ranks that share a node
  kExpertTensor,   // in such a group, the ranks that split the width of the same experts
  // ZeRO's four axes, over the ranks that hold the same experts.
  kExpertWeightShards,
  kExpertGradientShards,
  kExpertOptimizerShards,
  kExpertReplicas,
  kStage,
  // Offloading's streams, which belong to this rank alone.
  kFetch,
  kPut,
  kHost,
};
inline constexpr std::array kGroupNames = {"world",
                                           "weight-shard",
                                           "gradient-shard",
                                           "optimizer-shard",
                                           "replicas",
                                           "tensor",
                                           "key-value",
                                           "context",
                                           "pipeline",
                                           "ends",
                                           "experts-across",
                                           "experts-within",
                                           "expert-tensor",
                                           "expert-weight-shard",
                                           "expert-gradient-shard",
                                           "expert-optimizer-shard",
                                           "expert-replicas",
                                           "stage",
                                           "fetch",
                                           "put",
                                           "host"};
inline constexpr int kGroups = kGroupNames.size();

inline bool IsLocal(Group group) { return group >= Group::kFetch; }

// ZeRO's axes for one kind of parameter.
struct ShardGroups {
  static constexpr ShardGroups Dense() {
    return {Group::kWeightShards, Group::kGradientShards, Group::kOptimizerShards,
            Group::kReplicas};
  }
  static constexpr ShardGroups Experts() {
    return {Group::kExpertWeightShards, Group::kExpertGradientShards, Group::kExpertOptimizerShards,
            Group::kExpertReplicas};
  }

  Group weights;
  Group gradients;
  Group optimizer;
  Group replicas;
};

// A rank's place in its group of one kind.
struct Membership {
  auto operator<=>(const Membership&) const = default;  // NOLINT(modernize-use-nullptr)

  int leader = 0;  // the group's lowest rank, which identifies it
  int index = 0;   // members count in the order of their ranks
  int size = 1;
};

// A rank's memberships, by Group.
class Groups {
 public:
  Membership& operator[](Group group) { return of_[static_cast<int>(group)]; }
  const Membership& operator[](Group group) const { return of_[static_cast<int>(group)]; }

  // This rank's part of `whole`, which has one equal part for each member.
  Tensor OwnPart(Group group, const Tensor& whole) const {
    return whole.Part((*this)[group].index, (*this)[group].size);
  }

 private:
  std::array<Membership, kGroups> of_;
};

// Into how many parts the data and context ranks shard each kind of state. Each divides the next.
struct Shards {
  int weights = 1;
  int gradients = 1;
  int optimizer = 1;
};

// How the ranks are arranged. The axes that talk most are innermost, where ranks share a node:
// rank = ((stage · datas + data) · contexts + context) · tensors + tensor.
struct Mesh {
  int data = 1;
  int pipeline = 1;
  int context = 1;
  int tensor = 1;
  int kv_copies = 1;  // above 1 under GQA with fewer key-value heads than tensor ranks
  Shards shards;
  // A rank's index within its stage is (replica · experts + expert) · expert_tensors + part.
  int expert = 1;
  int expert_tensor = 1;
  int experts_within = 1;  // of a group's members, the neighbours that count as one node
  Shards expert_shards;

  int ranks() const { return data * pipeline * context * tensor; }
  int replicas() const { return data * context; }
  int expert_group() const { return expert * expert_tensor; }
  int stage_ranks() const { return replicas() * tensor; }
  int expert_replicas() const { return stage_ranks() / expert_group(); }
  int StageOf(int rank) const { return rank / stage_ranks(); }
  int DataIndex(int rank) const { return rank / (context * tensor) % data; }
  // The last rank of a stage's first data replica. It has the largest share of what does not
  // divide.
  int RankFor(int stage) const { return stage * stage_ranks() + context * tensor - 1; }
  // How many neighbouring data and context ranks are sure to share a node.
  int ReplicasWithin(int ranks_per_node) const;
  // How many neighbouring ranks of a stage are sure to share a node.
  int StageRanksWithin(int ranks_per_node) const;
  Groups GroupsOf(int rank) const;
};

}  // namespace lockstep
