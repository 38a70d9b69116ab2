#pragma once

#include <memory>

#include "core/device/store.h"
#include "dist/world.h"
#include "graph/program.h"

namespace lockstep {

// A Program's store, and the work of its local lanes.
class LocalStreams {
 public:
  // Collective. `taken` is host memory that this rank has yet to touch.
  static StatusOr<std::unique_ptr<LocalStreams>> Open(const Program& program, Device& device,
                                                      const World& world, int64_t taken);

  // Null if nothing is offloaded.
  Store* store() const { return store_.get(); }
  int64_t OffsetOf(const Tensor& stored) const {
    return buffers_[stored.buffer].offset + stored.offset;
  }

  // `addresses`, by buffer, must last.
  void Run(const Instruction& instruction, std::span<std::byte* const> addresses,
           Stream& lane) const;

 private:
  LocalStreams(const Buffers& buffers, int threads) : buffers_(buffers), threads_(threads) {}

  const Buffers& buffers_;
  int threads_;  // of the host's kernels
  std::unique_ptr<Store> store_;
};

}  // namespace lockstep
