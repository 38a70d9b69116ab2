#pragma once

#include <memory>

#include "core/device/store.h"
#include "dist/world.h"
#include "graph/program.h"

namespace lockstep {

// A Program's offload store, and the work on the streams that fetch, put and update on the host.
class LocalStreams {
 public:
  // Opens the store, collectively. `taken` is host memory that this rank has yet to touch.
  static StatusOr<std::unique_ptr<LocalStreams>> Open(const Program& program, Device& device,
                                                      const World& world, int64_t taken);

  // The store, or null if nothing is offloaded.
  Store* store() const { return store_.get(); }
  int64_t OffsetOf(const Tensor& stored) const {
    return buffers_[stored.buffer].offset + stored.offset;
  }

  // Enqueues the instruction. `addresses`, by buffer, must outlive its run.
  void Run(const Instruction& instruction, std::span<std::byte* const> addresses,
           Stream& stream) const;

 private:
  LocalStreams(const Buffers& buffers, int threads) : buffers_(buffers), threads_(threads) {}

  const Buffers& buffers_;
  int threads_;  // of the host's kernels
  std::unique_ptr<Store> store_;
};

}  // namespace lockstep
