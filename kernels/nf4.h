#pragma once

#include <cmath>
#include <cstdint>
#include <tuple>

#include "kernels/kernel.h"

// QLoRA's 4-bit NormalFloat (Dettmers et al., 2023). Each row of a logical tensor is cut into
// blocks of 64 elements, and a block takes nine words of i32:
//
//   | absmax, as f32 | codes 0-7 | codes 8-15 | ... | codes 56-63 |    the first in the low bits
//
// A rank holds each block that its columns meet in full, so no layout changes a value.
namespace lockstep::kernels {
namespace nf4 {

inline constexpr int kBlock = 64;
inline constexpr int kCodesOfAWord = 8;
inline constexpr int kWordsOfABlock = 1 + kBlock / kCodesOfAWord;
inline constexpr int kCodes = 16;

// Quantiles of a normal distribution, scaled to ±1, and with an exact zero.
struct Levels {
  float of[kCodes] = {-1.0F,
                      -0.6961928009986877F,
                      -0.5250730514526367F,
                      -0.39491748809814453F,
                      -0.28444138169288635F,
                      -0.18477343022823334F,
                      -0.09105003625154495F,
                      0.0F,
                      0.07958029955625534F,
                      0.16093020141124725F,
                      0.24611230194568634F,
                      0.33791524171829224F,
                      0.44070982933044434F,
                      0.5626170039176941F,
                      0.7229568362236023F,
                      1.0F};

  LS_SCALARS(of)
};

// For `cols` columns from `first_col` on.
constexpr int64_t WordsOfARow(int64_t first_col, int64_t cols) {
  return CeilDiv(first_col % kBlock + cols, kBlock) * kWordsOfABlock;
}

LS_PORTABLE float AbsmaxAt(const uint32_t* row, int col) {
  return BitCast<float>(row[col / kBlock * kWordsOfABlock]);
}

// The codes from that column to the end of its word.
LS_PORTABLE uint32_t CodesAt(const uint32_t* row, int col) {
  return row[col / kBlock * kWordsOfABlock + 1 + col % kBlock / kCodesOfAWord] >>
         (col % kCodesOfAWord * 4);
}

}  // namespace nf4

// Gives each element the nearest level of its block.
struct QuantizeNf4 {
  static constexpr const char* kName = "quantize_nf4";

  In x;  // f32, from the start of a block to the end of one, or of the logical row
  Out words;
  nf4::Levels levels;

  Tensor elements() const { return Tensor::Dense(x.dtype, x.rows, CeilDiv(x.cols, nf4::kBlock)); }
  LS_PORTABLE void operator()(int64_t row, int64_t block) const {
    const float* in = x.row<float>(row) + block * nf4::kBlock;
    const int64_t left = x.cols - block * nf4::kBlock;
    float absmax = 0;
    for (int i = 0; i < nf4::kBlock && i < left; ++i) {
      const float size = fabsf(in[i]);
      if (size > absmax || std::isnan(size)) absmax = size;
    }
    uint32_t* out = words.row<uint32_t>(row) + block * nf4::kWordsOfABlock;
    *out++ = BitCast<uint32_t>(absmax);
    for (int first = 0; first < nf4::kBlock; first += nf4::kCodesOfAWord) {
      uint32_t word = 0;
      for (int i = 0; i < nf4::kCodesOfAWord; ++i) {
        const float scaled = first + i < left && absmax > 0 ? in[first + i] / absmax : 0;
        for (int code = 1; code < nf4::kCodes; ++code)
          word += scaled > (levels.of[code - 1] + levels.of[code]) / 2 ? 1U << (4 * i) : 0;
      }
      *out++ = word;
    }
  }

  LS_SCALARS(levels)
  auto operands() { return std::tie(x, words); }
};

struct DequantizeNf4 {
  static constexpr const char* kName = "dequantize_nf4";

  In words;
  Out y;
  int skipped = 0;  // the columns of each row's first block that come before y's
  nf4::Levels levels;

  LS_SCALARS(skipped, levels)
  auto operands() { return std::tie(words, y); }
  void OnCpu(Stream& stream) const;
  void OnCuda(Stream& stream) const;
};

}  // namespace lockstep::kernels
