#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "config/enums.h"
#include "core/device/device.h"
#include "core/tensor.h"
#include "dist/collectives/collective.h"
#include "dist/collectives/node_map.h"
#include "dist/world.h"

namespace lockstep {

struct Transfer {
  int peer;
  bool is_send;
  Tensor tensor;
};

// Bytes that one rank has sent. Of a library's own collective, what a ring would send.
struct Traffic {
  int64_t within_node = 0;
  int64_t between_nodes = 0;
};

// Moves dense tensors among a group of ranks. Each call is enqueued on `stream` and returns.
// Tensors of several parts hold one equal run of rows for each member, in order.
class Communicator {
 public:
  virtual ~Communicator() = default;

  // AllReduce and ReduceScatter sum. The smaller tensor may be this member's part of the larger;
  // the other parts of a reduce-scatter's input are then lost.
  virtual void AllReduce(const Tensor& in, const Tensor& out, Stream& stream) = 0;
  virtual void ReduceScatter(const Tensor& parts, const Tensor& out, Stream& stream) = 0;
  virtual void AllGather(const Tensor& in, const Tensor& parts, Stream& stream) = 0;
  // Runs a batch of sends and receives together. Transfers between two ranks match in order.
  virtual void SendRecv(const std::vector<Transfer>& transfers, Stream& stream) = 0;

  // Part i of `in` goes to member i, and part i of `out` comes from it.
  virtual void AllToAll(const Tensor& in, const Tensor& out, Stream& stream);

  // What the library reports of a connection that has failed, or nothing. Any thread may ask.
  virtual std::string Fault() const { return ""; }

  // Runs any of the four collectives.
  void Run(Collective collective, const Tensor& in, const Tensor& out, Stream& stream);

  int rank() const { return rank_; }
  int size() const { return size_; }

 protected:
  Communicator(int rank, int size) : rank_(rank), size_(size) {}
  explicit Communicator(const World& members) : Communicator(members.rank(), members.size()) {}

 private:
  int rank_;
  int size_;
};

// The algorithm that a group really uses. kAuto stands for a choice by each message's size.
Collectives ResolveCollectives(Collectives asked, DeviceKind device, const NodeMap& map);

// Connects `members`, collectively. The device and the `traffic` counter must outlive the result.
std::unique_ptr<Communicator> Connect(const World& members, Collectives algorithm, Device& device,
                                      Traffic& traffic);

// The members of one level of a hierarchical collective.
enum class Level { kNode, kRail };

// The library's own collectives: MPI's for the CPU, NCCL's for CUDA. For a `level`, the CPU has
// algorithms of its own.
std::unique_ptr<Communicator> ConnectFlat(const World& members, DeviceKind device, Traffic& traffic,
                                          std::optional<Level> level = std::nullopt);

std::unique_ptr<Communicator> ConnectMpi(const World& members, std::optional<Level> level);
std::unique_ptr<Communicator> ConnectNccl(const World& members);

}  // namespace lockstep
