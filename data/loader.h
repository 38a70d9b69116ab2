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
  // A loader of whole global batches.
  Loader ForOneRank() const;

  // Before the first batch: prepares to resume from cursors that were adopted for the blend.
  void Follow(const Cursors& cursors, const std::vector<KnownFile>& known);
  // From now on, refuses a batch from a file that is no longer as it is known.
  void Watch(const std::vector<KnownFile>& known);

  // Collective, and optional before Next or Skip: the ranks share the search for the documents that
  // the next `sequences` pack. Returns the seconds that this rank waited for the others.
  double ShareScans(const Cursors& cursors, int64_t sequences, const World& world);
  // Reads this rank's share of the next `sequences`, advances the cursors past them, and prefetches
  // as many again in the background.
  StatusOr<Batch> Next(Cursors& cursors, int64_t sequences);
  // Only advances the cursors.
  Status Skip(Cursors& cursors, int64_t sequences);
  // Lets the files that have bad ids in the next `sequences` change once, though not in size.
  void AllowMending(Cursors cursors, int64_t sequences, std::vector<KnownFile>& known) const;
  // Reads this rank's share of the global batch that the picks make.
  StatusOr<Batch> Read(const std::vector<Pick>& picks);

 private:
  struct Reader;
  // A batch, and the cursors after it.
  using Taken = std::pair<Batch, Cursors>;

  // Returns the reader once the background has left it.
  Reader& Idle();

  std::shared_ptr<Reader> reader_;
  Cursors ahead_from_;
  int64_t ahead_sequences_ = 0;
  std::future<StatusOr<Taken>> ahead_;
};

}  // namespace lockstep
