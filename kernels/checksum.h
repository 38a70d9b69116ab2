#pragma once

#include "kernels/kernel.h"

namespace lockstep::kernels {

// total += Σ word[i] · Weight(i), modulo 2⁶⁴, over the bits of x in the order of its rows. Integers
// give the same total in any order, and a change to any one word always changes it.
struct Checksum {
  static constexpr const char* kName = "checksum";

  In x;
  Out total;          // 64 bits
  int64_t first = 0;  // the index of the first word, where x is a part of a longer run

  LS_PORTABLE static uint64_t Term(uint32_t word, int64_t index) {
    return uint64_t{word} * (static_cast<uint32_t>(index) * 0x9E3779B2U + 1);
  }

  // x in words of 4 bytes if they fit its rows, else in single bytes. Dense rows become one.
  Tensor Words() const {
    const int64_t rows = x.dense() ? 1 : x.rows;
    const int64_t width = x.bytes() / rows;
    const int64_t stride = rows == 1 ? width : x.stride * SizeOf(x.dtype);
    const DType word = (width | stride | x.offset) % 4 == 0 ? DType::kI32 : DType::kE4M3;
    return {word, x.buffer, rows, width / SizeOf(word), stride / SizeOf(word), x.offset, x.base};
  }

  LS_SCALARS(first)
  auto operands() { return std::tie(x, total); }
  void OnCpu(Stream& stream) const;
  void OnCuda(Stream& stream) const;
};

}  // namespace lockstep::kernels
