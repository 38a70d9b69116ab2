#pragma once

#include "data/corpus.h"
#include "data/cursor.h"

namespace lockstep {

struct BlendOptions {
  int64_t seq_len = 0;
  bool shuffle = false;
  bool repeats = true;  // otherwise a source that has run out leaves its turns to the next
  uint64_t seed = 0;
};

// One sequence of a run.
struct Pick {
  bool operator==(const Pick&) const = default;

  int64_t index = 0;  // in the run
  int part = 0;       // negative once all have run out
  int64_t turn = 0;   // how many samples that part has given before
};

// Decides which sample of which source each sequence is, from the cursors alone. A source's sample
// i is the seq_len + 1 tokens from i · seq_len on.
class Blend {
 public:
  struct Part {
    std::string name;
    double share = 0;
    int64_t samples = 0;
    Corpus corpus;
  };

  static StatusOr<Blend> Open(const std::vector<Source>& sources, const CorpusOptions& corpus,
                              const BlendOptions& options);

  const std::vector<Part>& parts() const { return parts_; }
  int64_t seq_len() const { return options_.seq_len; }
  // Of the parts that have a share.
  int64_t samples() const;

  // Gives each part the cursor that was its own, even under another name, or else a new one.
  // Returns what a user should be told.
  std::vector<std::string> Adopt(Cursors& cursors) const;
  // The next sequences. The cursors move past them.
  std::vector<Pick> Take(Cursors& cursors, int64_t count) const;
  int64_t FirstToken(const Pick& pick) const;

 private:
  int PartAt(int64_t index) const;

  BlendOptions options_;
  std::vector<Part> parts_;
  std::vector<double> bounds_;  // the shares up to the end of each part
};

}  // namespace lockstep
