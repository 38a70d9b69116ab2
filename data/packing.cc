#include "data/packing.h"

#include <algorithm>
#include <utility>

namespace lockstep {

StatusOr<WindowEdges> WindowEdges::Find(const Corpus& corpus, OpenFiles& open,
                                        const TokenRange& tokens, int64_t seq_len,
                                        const DocumentRule& rule) {
  WindowEdges edges;
  edges.seq_len_ = seq_len;
  LS_ASSIGN(edges.starts_,
            corpus.Starts(open, {tokens.first - seq_len, tokens.count + 2 * seq_len}, rule));
  return edges;
}

int64_t WindowEdges::Moved(int64_t token) const {
  const auto next = std::ranges::upper_bound(starts_, token);
  if (next == starts_.begin() || next == starts_.end()) return token;
  const int64_t start = *std::prev(next);
  return start < token && *next - start <= seq_len_ ? *next : token;
}

TokenRanges WindowEdges::Pieces(const TokenRanges& ranges, const TokenRange& window) const {
  const TokenRange moved = TokenRange::Between(Moved(window.first), Moved(window.end()));
  TokenRanges pieces;
  for (const TokenRange& range : Intersection(ranges, {moved})) {
    auto next = std::ranges::upper_bound(starts_, range.first);
    for (int64_t at = range.first; at < range.end(); at = pieces.back().end()) {
      const int64_t end = next == starts_.end() ? range.end() : std::min(*next++, range.end());
      pieces.push_back(TokenRange::Between(at, end));
    }
  }
  return pieces;
}

bool NeedsMorePieces(const TokenRanges& pieces, int64_t seq_len) {
  return std::ssize(pieces) < kPiecesToChooseFrom || TokensIn(pieces) < 2 * seq_len;
}

TokenRanges TakeBestFit(TokenRanges& pieces, int64_t seq_len) {
  TokenRanges taken = {std::exchange(pieces[0], {})};
  int64_t room = seq_len - taken[0].count;
  std::vector<TokenRange*> others;
  for (TokenRange& piece : pieces) {
    if (piece.count > 0 && piece.count <= room) others.push_back(&piece);
  }
  std::ranges::stable_sort(others, std::greater(), &TokenRange::count);
  for (TokenRange* piece : others) {
    if (piece->count > room) continue;
    room -= piece->count;
    taken.push_back(std::exchange(*piece, {}));
  }
  std::erase(pieces, TokenRange());
  return taken;
}

}  // namespace lockstep
