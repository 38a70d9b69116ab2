#pragma once

#include <future>
#include <memory>

#include "data/batch.h"
#include "data/blend.h"

namespace lockstep {

struct LoaderOptions {
  int data_rank = 0;
  int data_ranks = 1;
  bool mask_documents = false;
  std::vector<int64_t> ignore_ids;
};

// Reads one data rank's share of each global batch.
class Loader {
 public:
  Loader() = default;
  Loader(Blend blend, LoaderOptions options);

  const Blend& blend() const;

  // Of the next `sequences`, past which the cursors move. As many again are then read in the
  // background.
  StatusOr<Batch> Next(Cursors& cursors, int64_t sequences);

 private:
  struct Reader;

  std::shared_ptr<Reader> reader_;
  std::vector<Pick> ahead_picks_;
  std::future<StatusOr<Batch>> ahead_;
};

}  // namespace lockstep
