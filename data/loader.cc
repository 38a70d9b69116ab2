#include "data/loader.h"

#include "data/order.h"

namespace lockstep {
namespace {

int64_t SamplesOf(const Corpus& corpus, int64_t seq_len) { return (corpus.size() - 1) / seq_len; }

StatusOr<Batch> ReadBatch(const std::shared_ptr<const Corpus>& corpus, const LoaderOptions& options,
                          int64_t first) {
  const int64_t samples = SamplesOf(*corpus, options.seq_len);
  const int64_t share = options.global_batch / options.data_ranks;
  Batch batch{.first_sample = first + options.data_rank * share};
  std::vector<int32_t> tokens(options.seq_len + 1);
  for (int64_t i = batch.first_sample; i < batch.first_sample + share; ++i) {
    if (i >= samples && !options.repeats) break;
    const int64_t sample = options.shuffle ? ShuffledSample(i, samples, options.seed) : i % samples;
    LS_TRY(corpus->Read(sample * options.seq_len, tokens));
    batch.ids.insert(batch.ids.end(), tokens.begin(), tokens.end() - 1);
    batch.targets.insert(batch.targets.end(), tokens.begin() + 1, tokens.end());
  }
  batch.ids.resize(share * options.seq_len, 0);
  batch.targets.resize(share * options.seq_len, -1);
  return batch;
}

}  // namespace

StatusOr<Loader> Loader::Create(Corpus corpus, const LoaderOptions& options) {
  if (corpus.size() <= options.seq_len) {
    return BadInput("there are ", corpus.size(),
                    " tokens, too few for one sample of data.seq_len=", options.seq_len,
                    " and its last target");
  }
  Loader loader;
  loader.corpus_ = std::make_shared<Corpus>(std::move(corpus));
  loader.options_ = options;
  return loader;
}

int64_t Loader::samples() const { return SamplesOf(*corpus_, options_.seq_len); }

StatusOr<Batch> Loader::Get(int64_t first) {
  StatusOr<Batch> batch =
      first == ahead_first_ ? ahead_.get() : ReadBatch(corpus_, options_, first);
  ahead_first_ = first + options_.global_batch;
  ahead_ = std::async(std::launch::async, ReadBatch, corpus_, options_, ahead_first_);
  return batch;
}

}  // namespace lockstep
