#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "dist/collectives/collective.h"
#include "dist/mesh.h"
#include "graph/buffer.h"
#include "graph/kernel.h"

namespace lockstep {

enum class Phase : uint8_t { kForward, kInputGradient, kWeightGradient, kUpdate };
inline constexpr std::array kPhaseNames = {"forward", "input gradient", "weight gradient",
                                           "update"};

// The part of the model, and of the step, that an instruction serves.
struct Origin {
  Phase phase = Phase::kUpdate;
  int layer = -1;
  int node = -1;
  int micro_batch = -1;
};

// A kernel, or a communication. Instructions mean what they would if run one after the other;
// `after` keeps that meaning when communication runs on streams of its own.
struct Instruction {
  template <class K>
  static Instruction Of(const K& arguments) {
    const auto erased = std::make_shared<KernelOf<K>>(arguments);
    return {.kernel = erased, .operands = erased->OwnOperands()};
  }
  static Instruction Of(Collective collective, Group group, const Tensor& in, const Tensor& out);
  static Instruction AllReduce(Group group, const Tensor& in_place) {
    return Of(Collective::kAllReduce, group, in_place, in_place);
  }
  static Instruction AllGather(Group group, const Tensor& part, const Tensor& whole) {
    return Of(Collective::kAllGather, group, part, whole);
  }
  // An all-to-all of only the first rows of each part. It starts empty, and Carry adds to it. The
  // counts are i32 on the host, one a member.
  static Instruction Uneven(Group group);
  Instruction& Carry(const Tensor& in, const Tensor& out, const Tensor& in_counts,
                     const Tensor& out_counts);
  // Dense copies out of the store and into it.
  static Instruction Fetch(const Tensor& stored, const Tensor& to);
  static Instruction Put(const Tensor& from, const Tensor& stored);
  // Starts empty; Send and Receive add to it.
  static Instruction SendRecv(Group group);
  Instruction& Send(const Tensor& tensor, int peer);
  Instruction& Receive(const Tensor& tensor, int peer);

  // Whether it runs on its group's stream, as moves and the host's kernels do too.
  bool communicates() const { return kernel == nullptr || IsLocal(group); }
  bool meets_others() const { return kernel == nullptr && !IsLocal(group); }
  bool uneven() const { return collective == Collective::kAllToAll && operands.size() >= 4; }
  const char* name() const;
  // For people, such as "all_reduce in the tensor group (forward, layer 3, micro-batch 0)".
  std::string Describe() const;
  // If experts are loaded evenly: what a kernel reads and writes, the larger side of a collective,
  // or what a send/recv sends.
  double LikelyBytes(const Buffers& buffers) const;
  bool Touches(const Tensor& tensor) const;
  bool Writes(const Tensor& tensor) const;
  // Whether their order matters.
  bool ConflictsWith(const Instruction& other) const;

  // The kernel with its present operands, if it is a K.
  template <class K>
  std::unique_ptr<K> As() const {
    if (!kernel || !kernel->Is<K>()) return nullptr;
    return std::make_unique<K>(static_cast<const KernelOf<K>&>(*kernel).With(operands));
  }

  std::shared_ptr<const Kernel> kernel;
  std::vector<Operand> operands;
  Collective collective = Collective::kSendRecv;
  Group group = Group::kWorld;
  std::vector<int> peers;  // of a send/recv: for each operand, an index into the group
  int round = 0;  // of a send/recv between replicas: a number that it shares with its partners
  Origin origin;
  std::vector<int> after;  // earlier communications, by position, that must end first
  Buffer scratch;          // a kernel's working memory, once memory is planned
};

using Routine = std::vector<Instruction>;

}  // namespace lockstep
