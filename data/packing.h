#pragma once

#include "data/corpus.h"

// data.pack=documents. A cursor visits the same windows as in a stream, but an edge of a window
// moves to the end of the document that it would cut, if that document fits a sequence:
//
//   documents  |  a  |   b   | c |       d, which is too long       | e |
//   windows    |         |         |         |         |         |      |
//   pieces     |  a  |   b   | c |d|    d    |    d    |    d    |d | e |
//
// So the tokens near an edge settle where it lies, and no table of documents is needed.
namespace lockstep {

// The edges of windows that fall within some tokens.
class WindowEdges {
 public:
  static StatusOr<WindowEdges> Find(const Corpus& corpus, OpenFiles& open, const TokenRange& tokens,
                                    int64_t seq_len, const DocumentRule& rule);

  // Where an edge lies that a stream has before `token`.
  int64_t Moved(int64_t token) const;
  // The parts of the ranges that belong to a window, cut between documents.
  TokenRanges Pieces(const TokenRanges& ranges, const TokenRange& window) const;

 private:
  int64_t seq_len_ = 0;
  std::vector<int64_t> starts_;  // of the documents within a sequence's length of the tokens
};

// Best fit chooses among this many pieces at least, except at the end of an epoch.
inline constexpr int64_t kPiecesToChooseFrom = 512;

bool NeedsMorePieces(const TokenRanges& pieces, int64_t seq_len);

// Takes a sequence out of the pieces: the first, and then again and again the longest that fits.
TokenRanges TakeBestFit(TokenRanges& pieces, int64_t seq_len);

}  // namespace lockstep
