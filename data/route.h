#pragma once

#include <vector>

#include "data/file_layout.h"

namespace lockstep {

// Takes the sequences of a cursor's first epoch, in which it leaves out gaps and the tokens that
// earlier cursors have visited.
class Route {
 public:
  // The route of each active cursor.
  static std::vector<Route> OfEach(const Cursors& cursors, const std::vector<KnownFile>& known);

  // The turns that need this route. There are none if it has nothing to leave out.
  int64_t turns() const { return turns_; }

  // The next sequence, as ranges of the cursor's files end to end. Empty if the epoch has no more.
  std::vector<TokenRange> Next(Cursor& cursor) const;

 private:
  // An earlier cursor's visits to one file.
  struct Visits {
    bool Include(int64_t window) const;

    int64_t start = 0;  // of the file, in that cursor's layout
    int64_t seq_len = 0;
    int64_t windows = 0;
    bool shuffle = false;
    uint64_t seed = 0;
    int64_t epoch = 0;
    int64_t turn = 0;
  };
  struct Stop {
    int64_t start = 0;  // in the layout
    TokenRange tokens;  // in the corpus
    std::vector<Visits> earlier;
  };

  std::vector<TokenRange> Unread(int64_t begin, int64_t end) const;

  std::vector<Stop> stops_;  // one for each file
  int64_t turns_ = 0;
};

}  // namespace lockstep
