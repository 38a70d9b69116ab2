#pragma once

#include <algorithm>
#include <cstdint>

namespace lockstep {

// A named dimension: `count` items, each `width` elements wide. The kind tells which ranks may
// split it. Once they have, it describes this rank's share, which starts at item `first` of
// `total`.
struct Axis {
  enum Kind : uint8_t { kPlain, kHeads, kKvHeads, kFfn, kVocab, kExpertFfn };

  static Axis Plain(int64_t width) { return {kPlain, 1, width, 1}; }
  static Axis Heads(int64_t count, int64_t width) { return {kHeads, count, width, count}; }
  static Axis KvHeads(int64_t count, int64_t width) { return {kKvHeads, count, width, count}; }
  static Axis Ffn(int64_t count) { return {kFfn, count, 1, count}; }
  static Axis ExpertFfn(int64_t count) { return {kExpertFfn, count, 1, count}; }
  static Axis Vocab(int64_t count) { return {kVocab, count, 1, count}; }

  bool operator==(const Axis&) const = default;

  int64_t size() const { return count * width; }
  int64_t start() const { return first * width; }
  bool has_heads() const { return kind == kHeads || kind == kKvHeads; }
  bool tensor_parallel() const { return kind != kPlain && kind != kExpertFfn; }

  // Keeps share `index` of `shares`, which differ by at most one item. With fewer items than
  // shares, neighbours hold copies of one.
  void Narrow(int64_t index, int64_t shares) {
    const int64_t skipped = count * index / shares;
    first += skipped;
    count = std::max<int64_t>(count * (index + 1) / shares - skipped, 1);
  }

  Kind kind = kPlain;
  int64_t count = 0;
  int64_t width = 0;
  int64_t total = 0;
  int64_t first = 0;
};

}  // namespace lockstep
