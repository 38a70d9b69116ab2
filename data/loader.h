#pragma once

#include <future>

#include "data/batch.h"
#include "data/corpus.h"

namespace lockstep {

struct LoaderOptions {
  int64_t seq_len = 0;
  int64_t global_batch = 0;
  int data_rank = 0;
  int data_ranks = 1;
  bool shuffle = false;
  bool repeats = true;  // otherwise sequences past the last sample have no targets
  uint64_t seed = 0;
};

// Cuts a corpus into samples: sample i is the seq_len + 1 tokens from i · seq_len on.
class Loader {
 public:
  static StatusOr<Loader> Create(Corpus corpus, const LoaderOptions& options);

  const Corpus& corpus() const { return *corpus_; }
  int64_t samples() const;

  // This rank's share of the global batch that starts with the run's sample `first`. The next is
  // then read in the background.
  StatusOr<Batch> Get(int64_t first);

 private:
  std::shared_ptr<const Corpus> corpus_;
  LoaderOptions options_;
  int64_t ahead_first_ = -1;
  std::future<StatusOr<Batch>> ahead_;
};

}  // namespace lockstep
