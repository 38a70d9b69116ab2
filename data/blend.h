#pragma once

#include <functional>

#include "data/corpus.h"
#include "data/route.h"

namespace lockstep {

struct BlendOptions {
  int64_t seq_len = 0;
  bool shuffle = false;
  uint64_t seed = 0;
  bool drops_short_sources = false;  // otherwise one without a whole sample is refused
};

// One sequence of a run.
struct Pick {
  bool operator==(const Pick&) const = default;

  int64_t index = 0;  // in the run
  int part = -1;      // negative for a sequence that only fills a batch
  // Where the sequence lies in the part's corpus. Most are a whole sample, which only the rank that
  // reads it looks up: those have no ranges, but a turn, counted over all epochs.
  TokenRanges ranges;
  int64_t turn = 0;
};

// A visit of a part's cursor to a window.
struct WindowTurn {
  auto operator<=>(const WindowTurn&) const = default;

  int64_t part = 0;
  int64_t epoch = 0;  // the cursor's
  int64_t count = 0;  // of the turns before, since that epoch began
};

// Decides which tokens of which source each sequence is, from the cursors and, where documents are
// packed, from their ends. A source's sample i is the seq_len + 1 tokens from i · seq_len on.
class Blend {
 public:
  struct Part {
    std::string name;
    double share = 0;
    int64_t samples = 0;
    int64_t windows = 0;  // of an epoch without a route
    Corpus corpus;
    bool shuffle = false;
    uint64_t seed = 0;
    Route route;
  };

  // Gives what Visit would, maybe from an earlier scan.
  using Visitor = std::function<StatusOr<TokenRanges>(const WindowTurn&)>;

  static StatusOr<Blend> Open(const std::vector<Source>& sources, const CorpusOptions& corpus,
                              const BlendOptions& options);

  const std::vector<Part>& parts() const { return parts_; }
  int64_t seq_len() const { return seq_len_; }
  // The files of all parts, in order.
  std::vector<TokenFile> Files() const;

  // Prepares to resume from cursors that were adopted for these sources.
  void Follow(const Cursors& cursors, const std::vector<KnownFile>& known);
  // Takes the next sequences, and advances the cursors. Empty cursors start at the beginning.
  StatusOr<std::vector<Pick>> Take(Cursors& cursors, int64_t count) const;
  StatusOr<std::vector<Pick>> Take(Cursors& cursors, int64_t count, const Visitor& visit) const;
  // The tokens of a sequence, without their last targets.
  TokenRanges RangesOf(const Pick& pick) const;

  // The unread tokens of a turn's window: in pieces, if the part packs documents.
  StatusOr<TokenRanges> Visit(const WindowTurn& turn, OpenFiles& open) const;
  // Whether any visit has to read files.
  bool Scans() const;
  // The visits that will read files for the next sequences, and some more.
  std::vector<WindowTurn> LikelyScans(const Cursors& cursors, int64_t sequences) const;
  // The share of a part's sequences that is not padding, as a sample of its windows shows it.
  StatusOr<double> EstimateFill(int part) const;

 private:
  int PartAt(int64_t index) const;
  // The next sequence of a part that packs documents.
  StatusOr<TokenRanges> Pack(int part, Cursor& cursor, const Visitor& visit) const;
  // The next sequence of a stream's route. Empty if that has no more.
  StatusOr<TokenRanges> JoinUnread(int part, Cursor& cursor, const Visitor& visit) const;

  int64_t seq_len_ = 0;
  std::vector<Part> parts_;
  std::vector<double> bounds_;  // the shares up to the end of each part
};

}  // namespace lockstep
