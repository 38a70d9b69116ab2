#pragma once

#include <memory>
#include <vector>

#include "core/device.h"
#include "core/tensor.h"
#include "dist/world.h"

namespace lockstep {

struct Transfer {
  int peer;
  bool is_send;
  Tensor tensor;
};

// Moves dense tensors among a group of ranks. Each call joins the queue of `stream` and returns.
// Tensors of several parts hold one equal run of rows for each member, in order.
class Communicator {
 public:
  virtual ~Communicator() = default;

  // Sums. `out` may be `in`.
  virtual void AllReduce(const Tensor& in, const Tensor& out, Stream& stream) = 0;
  virtual void ReduceScatter(const Tensor& parts, const Tensor& out, Stream& stream) = 0;
  virtual void AllGather(const Tensor& in, const Tensor& parts, Stream& stream) = 0;
  // The transfers progress together. Those between two ranks match in order.
  virtual void Exchange(const std::vector<Transfer>& transfers, Stream& stream) = 0;

  // Part i of `in` goes to member i, and part i of `out` comes from it.
  void AllToAll(const Tensor& in, const Tensor& out, Stream& stream);

  int size() const { return size_; }

 protected:
  explicit Communicator(const World& members) : size_(members.size()) {}

 private:
  int size_;
};

// MPI for the CPU, NCCL for CUDA. Collective over `members`.
std::unique_ptr<Communicator> Connect(const World& members, DeviceKind device);

std::unique_ptr<Communicator> ConnectMpi(const World& members);
std::unique_ptr<Communicator> ConnectNccl(const World& members);

}  // namespace lockstep
