#pragma once

#include "kernels/kernel.h"

// The table holds the rows from `first_id` on. Other ids read zeros and add nothing.
namespace lockstep::kernels {

struct EmbeddingForward {
  static constexpr const char* kName = "embedding";

  In ids;  // i32, a row each
  In table;
  Out y;
  int64_t first_id = 0;

  int64_t extra_bytes() const { return y.bytes() - table.bytes(); }
  LS_SCALARS(first_id)
  auto operands() { return std::tie(ids, table, y); }
  void OnCpu(Stream& stream) const;
  void OnCuda(Stream& stream) const;
};

// Adds each row of dy to its id's row of dtable, in the order of the tokens and without atomics.
struct EmbeddingBackward {
  static constexpr const char* kName = "embedding_backward";

  In ids;
  In dy;
  Out dtable;
  int64_t first_id = 0;

  // On CUDA, a sort of the tokens by id.
  int64_t ScratchBytes(const Target& target) const {
    return target.cuda() ? 32 * ids.rows + (1 << 20) : 0;
  }
  int64_t extra_bytes() const { return 2 * dy.size() * SizeOf(dtable.dtype) - dtable.bytes(); }
  LS_SCALARS(first_id)
  auto operands() { return std::tie(ids, dy, dtable); }
  void OnCpu(Stream& stream) const;
  void OnCuda(Stream& stream) const;
};

}  // namespace lockstep::kernels
