#include "data/loader.h"

#include <algorithm>

namespace lockstep {

struct Loader::Reader {
  std::vector<Pick> TakeShare(Cursors& cursors, int64_t sequences) const {
    const std::vector<Pick> all = blend.Take(cursors, sequences);
    const int64_t share = sequences / options.data_ranks;
    return {all.begin() + options.data_rank * share, all.begin() + (options.data_rank + 1) * share};
  }

  StatusOr<Batch> Read(const std::vector<Pick>& picks) {
    const int64_t length = blend.seq_len();
    const size_t size = picks.size() * length;
    Batch batch = {picks[0].index, std::vector<int32_t>(size), std::vector<int32_t>(size, -1)};
    if (options.mask_documents) batch.ends.assign(size, static_cast<int32_t>(length));
    for (int64_t i = 0; i < std::ssize(picks) && picks[i].part >= 0; ++i) {
      const Corpus& corpus = blend.parts()[picks[i].part].corpus;
      LS_ASSIGN(const Passage passage, corpus.Read(files, blend.FirstToken(picks[i]), length + 1));
      Fill(passage, i * length, batch);
    }
    return batch;
  }

  void Fill(const Passage& passage, int64_t first, Batch& batch) const {
    auto end = static_cast<int32_t>(blend.seq_len());
    for (int32_t i = end - 1; i >= 0; --i) {
      const int32_t next = passage.ids[i + 1];
      batch.ids[first + i] = passage.ids[i];
      if (passage.learnt[i + 1] != 0 && std::ranges::count(options.ignore_ids, next) == 0)
        batch.targets[first + i] = next;
      if (passage.starts[i + 1] != 0) end = i + 1;
      if (options.mask_documents) batch.ends[first + i] = end;
    }
  }

  Blend blend;
  LoaderOptions options;
  OpenFiles files;
};

Loader::Loader(Blend blend, LoaderOptions options)
    : reader_(std::make_shared<Reader>(Reader{std::move(blend), std::move(options)})) {}

const Blend& Loader::blend() const { return reader_->blend; }

StatusOr<Batch> Loader::Next(Cursors& cursors, int64_t sequences) {
  const std::vector<Pick> picks = reader_->TakeShare(cursors, sequences);
  if (ahead_.valid()) ahead_.wait();
  StatusOr<Batch> batch = picks == ahead_picks_ ? ahead_.get() : reader_->Read(picks);
  Cursors later = cursors;
  ahead_picks_ = reader_->TakeShare(later, sequences);
  ahead_ = std::async(std::launch::async, &Reader::Read, reader_, ahead_picks_);
  return batch;
}

}  // namespace lockstep
