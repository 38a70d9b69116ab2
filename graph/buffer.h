#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "core/tensor.h"

namespace lockstep {

// What a buffer is for. A passing one lives from its first use to its last within one routine;
// the others last for the run, and start as zeros.
enum class Role : uint8_t { kPassing, kWeights, kGradients, kOptimizer, kInputs };
inline constexpr std::array kRoleNames = {"activations", "weights", "gradients", "optimizer state",
                                          "inputs"};

struct Buffer {
  Role role = Role::kPassing;
  int64_t bytes = 0;
  int64_t offset = -1;  // in the arena, once memory is planned
};

class Buffers : public std::vector<Buffer> {
 public:
  // A view of the whole of a new buffer.
  Tensor New(DType dtype, int64_t rows, int64_t cols, Role role = Role::kPassing) {
    Tensor tensor = Tensor::Dense(dtype, rows, cols);
    tensor.buffer = Add({role, tensor.bytes()});
    return tensor;
  }
  int Add(Buffer buffer) {
    push_back(buffer);
    return static_cast<int>(size()) - 1;
  }
};

}  // namespace lockstep
