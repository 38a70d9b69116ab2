#pragma once

#include <array>
#include <cstdint>

namespace lockstep {

// The kinds of group that communicate. Each kind partitions the ranks.
enum class Group : uint8_t {
  kWorld,
  kReplicas,  // hold the same parameters, and see different tokens: the data and context axes
  kTensor,
  kKeyValue,  // the tensor ranks that hold copies of one key-value head
  kContext,
  kPipeline,
  kEnds,  // a pipeline's first and last stage, which both hold a tied table
};
inline constexpr std::array kGroupNames = {"world",   "replicas", "tensor", "key-value",
                                           "context", "pipeline", "ends"};
inline constexpr int kGroups = kGroupNames.size();

// A rank's place in its group of one kind.
struct Membership {
  int leader = 0;  // the group's lowest rank, which identifies it
  int index = 0;   // members count in the order of their ranks
  int size = 1;
};

// A rank's memberships, by Group.
class Groups {
 public:
  Membership& operator[](Group group) { return of_[static_cast<int>(group)]; }
  const Membership& operator[](Group group) const { return of_[static_cast<int>(group)]; }

 private:
  std::array<Membership, kGroups> of_;
};

// How the ranks are arranged. The axes that talk most are innermost, where ranks share a node:
// rank = ((data · pipelines + stage) · contexts + context) · tensors + tensor.
struct Mesh {
  int data = 1;
  int pipeline = 1;
  int context = 1;
  int tensor = 1;
  int kv_copies = 1;  // above 1 if there are fewer key-value heads than tensor ranks

  int ranks() const { return data * pipeline * context * tensor; }
  int DataIndex(int rank) const { return rank / (ranks() / data); }
  Groups GroupsOf(int rank) const;
};

}  // namespace lockstep
