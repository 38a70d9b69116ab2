#pragma once

#include <numeric>

#include "data/ledger.h"
#include "data/loader.h"
#include "tests/data/token_files.h"

namespace lockstep::test {

using Ids = std::vector<int32_t>;

// A run's data, in files whose ids tell where they lie.
class Loading : public testing::Test {
 protected:
  // A file of the ids from `first` on.
  Source Counting(const std::string& name, uint16_t first, int count, double weight = 1) const {
    std::vector<uint16_t> ids(count);
    std::iota(ids.begin(), ids.end(), first);
    return {{dir_.Write(name, Bytes(ids))}, weight};
  }

  static Loader Open(const std::vector<Source>& sources, const BlendOptions& order,
                     const LoaderOptions& options = {}, CorpusOptions corpus = {}) {
    corpus.vocab = 1 << 16;
    corpus.finds_documents = options.mask_documents;
    return {Must(Blend::Open(sources, corpus, order)), options};
  }

  // As a launch does.
  Status TakeUp(Loader& loader, const Blend* valid = nullptr) {
    LS_ASSIGN(const Admission admission, Admit(loader.blend(), valid, known_));
    Adopt(admission.sources, known_, cursors_);
    loader.Follow(cursors_, known_);
    loader.Watch(known_);
    return OkStatus();
  }

  // The ids that a launch with this blend reads.
  Ids Read(const std::vector<Source>& sources, const BlendOptions& order, int64_t sequences) {
    Loader loader = Open(sources, order);
    LS_CHECK(TakeUp(loader).ok());
    return Must(loader.Next(cursors_, sequences)).ids;
  }

  Scratch dir_;
  Cursors cursors_;
  std::vector<KnownFile> known_;
};

}  // namespace lockstep::test
