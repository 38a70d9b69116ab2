#pragma once

#include <span>

#include "kernels/attention.h"

namespace lockstep::kernels {

// Counts the pairs of a query and a key that one head of a block scores. By the custom of MFU, a
// causal block has at most half of the square.
struct AttentionMask {
  // Of a sequence that is one document.
  double Pairs() const;
  // The mean share of those that is left to whole sequences with these `ends`, each `seq_len` long.
  double ShareWithinDocuments(std::span<const int32_t> ends, int64_t seq_len) const;
  // The same if any token ends its document with one chance in `document_tokens`; 0 is never.
  double LikelyShare(int64_t document_tokens) const;

  AttentionShape shape;
  AttentionPlace place;
};

}  // namespace lockstep::kernels
