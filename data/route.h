#pragma once

#include <optional>
#include <vector>

#include "data/corpus.h"
#include "data/file_layout.h"

namespace lockstep {

// A cursor's first epoch, in which it leaves out gaps and the tokens that earlier cursors have
// given. Tokens are counted in the cursor's files end to end, unless they are said to be a
// layout's.
class Route {
 public:
  // The route of each active cursor.
  static std::vector<Route> OfEach(const Cursors& cursors, const std::vector<KnownFile>& known);

  // The turns that need this route. There are none if it has nothing to leave out.
  int64_t turns() const { return turns_; }
  // Whether an earlier cursor packed documents, so that only the files tell what it gave.
  bool follows_packing() const { return follows_packing_; }
  // About what share of the tokens is left.
  double unread_share() const { return unread_share_; }

  // The tokens that lie in a range of the layout.
  TokenRange WithoutGaps(const TokenRange& range) const;
  // Those of the tokens that no earlier cursor has given.
  StatusOr<TokenRanges> Unread(const TokenRange& tokens, const Corpus& corpus,
                               OpenFiles& open) const;

 private:
  // An earlier cursor's visits to one file.
  struct Visits {
    bool Include(int64_t window) const;
    // What the cursor has left of some tokens of the file, and maybe of others.
    StatusOr<TokenRanges> Left(const TokenRange& tokens, const TokenRange& file,
                               const Corpus& corpus, OpenFiles& open) const;

    int64_t start = 0;  // of the file, in that cursor's layout
    int64_t seq_len = 0;
    int64_t windows = 0;
    bool shuffle = false;
    uint64_t seed = 0;
    int64_t epoch = 0;
    int64_t turn = 0;
    std::optional<DocumentRule> packs;
    TokenRanges unpacked;  // its pending pieces, in order, counted from the file's start
  };
  struct Stop {
    int64_t start = 0;  // in the layout
    TokenRange tokens;
    std::vector<Visits> earlier;
  };

  // Adds a cursor's visits to those of each file.
  static void Record(const Cursor& cursor, const std::vector<KnownFile>& known,
                     std::vector<std::vector<Visits>>& visits);
  // Moves the visits to the cursor's files into its route.
  static Route Of(const Cursor& cursor, const std::vector<KnownFile>& known,
                  std::vector<std::vector<Visits>>& visits);

  std::vector<Stop> stops_;  // one for each file
  int64_t turns_ = 0;
  bool follows_packing_ = false;
  double unread_share_ = 1;
};

}  // namespace lockstep
