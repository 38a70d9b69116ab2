#pragma once

#include <functional>
#include <memory>
#include <span>

#include "optim/matrix_emitter.h"

namespace lockstep {

// A matrix of one node's gradient, with what a compressor keeps for it. A step reads the state and
// writes the next, which takes its place only if the update is not dropped.
struct NodeGradient {
  Tensor gradient;  // becomes what the optimizer sees, alike on all nodes
  Tensor residual;  // what this node has not yet sent
  Tensor next_residual;
  Tensor warm_start;  // of WarmRows, and alike on all nodes
  Tensor next_warm_start;
  uint64_t key = 0;  // of its random values
};

// All that a compressor knows of the network. Each call appends a collective, if there are others.
struct SlowTier {
  std::function<void(const Tensor&)> sum;  // in place
  // Returns a row for each node, with that node's message.
  std::function<Tensor(const Tensor&)> gather;
};

// Takes the place of the gradients' sum between nodes, and sends less.
class Compressor {
 public:
  virtual ~Compressor() = default;

  // The rows, fewer than the matrix's and as long, that it keeps to start the next step from.
  virtual int64_t WarmRows(int64_t /*rows*/, int64_t /*cols*/, int /*nodes*/) const { return 0; }
  virtual bool starts_warm() const { return false; }
  // Uses the network alike, whichever matrices it gets.
  virtual void Exchange(std::span<const NodeGradient> matrices, const SlowTier& tier,
                        MatrixEmitter& e) const = 0;
};

// Tensors that travel as one message. It is never empty.
class PackedMessage {
 public:
  // Has room for matrices of the shapes of `parts`, which may be absent.
  PackedMessage(std::span<const Tensor> parts, MatrixEmitter& e);

  const Tensor& whole() const { return whole_; }
  const Tensor& operator[](size_t part) const { return parts_[part]; }
  // That part's columns in what SlowTier::gather returns.
  Tensor InGathered(size_t part, const Tensor& gathered) const;

 private:
  Tensor whole_;
  std::vector<Tensor> parts_;
};

std::unique_ptr<Compressor> NewPowerSgd(int64_t rank);

}  // namespace lockstep
