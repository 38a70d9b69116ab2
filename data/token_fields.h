#pragma once

#include <cstdint>
#include <span>

namespace lockstep {

// One whole sequence of a Batch.
struct Sequence {
  std::span<const int32_t> ids;
  std::span<const int32_t> targets;
  std::span<const int32_t> ends;  // empty unless documents are masked
  int64_t sample = 0;             // the sequence's index in the run
  std::span<const int64_t> ignore_ids;
};

// A named input of a model: an integer for each token, which the host derives from the batch. A
// Program is sent only the fields that its ops ask for.
struct TokenField {
  int32_t Of(const Sequence& sequence, int64_t at) const;

  const char* name;
  int32_t (*of)(const Sequence& sequence, int64_t at);
  // Gives a token the field of the one so far ahead, or `beyond` if that is in another document.
  int ahead = 0;
  int32_t beyond = 0;
};

namespace tokens {

extern const TokenField kId;        // 0 for padding that has no id
extern const TokenField kTarget;    // negative where there is no loss
extern const TokenField kIndex;     // in the whole sequence
extern const TokenField kPosition;  // in the token's document if those are masked; else its index
extern const TokenField kSample;
extern const TokenField kPadding;  // 1 for kPaddingId and for data.ignore_ids, and else 0

// Fields of 0 or 1, whose sums over the global batch normalise the losses.
extern const TokenField kHasTarget;
extern const TokenField kNotPadding;

// What multi-token prediction reads at a depth from 1 to kMaxDepth.
inline constexpr int kMaxDepth = 8;
struct Ahead {
  TokenField id;
  TokenField target;
  TokenField has_target;
};
const Ahead& AheadBy(int depth);

}  // namespace tokens
}  // namespace lockstep
