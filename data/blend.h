#pragma once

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
  std::vector<TokenRange> ranges;
  int64_t turn = 0;
};

// Decides which tokens of which source each sequence is, from the cursors alone. A source's sample
// i is the seq_len + 1 tokens from i · seq_len on.
class Blend {
 public:
  struct Part {
    std::string name;
    double share = 0;
    int64_t samples = 0;
    Corpus corpus;
    bool shuffle = false;
    uint64_t seed = 0;
    Route route;
  };

  static StatusOr<Blend> Open(const std::vector<Source>& sources, const CorpusOptions& corpus,
                              const BlendOptions& options);

  const std::vector<Part>& parts() const { return parts_; }
  int64_t seq_len() const { return seq_len_; }
  // The files of all parts, in order.
  std::vector<TokenFile> Files() const;

  // Prepares to resume from cursors that were adopted for these sources.
  void Follow(const Cursors& cursors, const std::vector<KnownFile>& known);
  // Takes the next sequences, and advances the cursors. Empty cursors start at the beginning.
  std::vector<Pick> Take(Cursors& cursors, int64_t count) const;
  // The tokens of a sequence, without their last targets.
  std::vector<TokenRange> RangesOf(const Pick& pick) const;

 private:
  int PartAt(int64_t index) const;

  int64_t seq_len_ = 0;
  std::vector<Part> parts_;
  std::vector<double> bounds_;  // the shares up to the end of each part
};

}  // namespace lockstep
