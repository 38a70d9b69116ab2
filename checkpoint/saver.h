#pragma once

#include <future>
#include <optional>

#include "checkpoint/catalog.h"
#include "checkpoint/checkpoint_dir.h"
#include "checkpoint/state_slices.h"
#include "runtime/executor.h"

namespace lockstep {

class ShardWriter;

struct SaveOptions {
  bool background = false;  // if the host has room for a copy of the state
  bool milestone = false;
};

struct Saved {
  int64_t step = 0;
  int64_t bytes = 0;  // of all shards
  bool background = false;
  double stall_seconds = 0;  // that training waited
  double write_seconds = 0;  // that the shards, the catalogs and the index took, in turn
};

// Saves one checkpoint at a time, in three phases: each rank writes its shard, some write the
// catalogs, and the root writes the index and publishes. A phase syncs its files, and starts once
// all ranks agree that the last has ended well. Only the calling thread communicates.
// All methods are collective, and return the same status on all ranks.
class Saver {
 public:
  // The executor must outlive it.
  Saver(const State& state, Executor& executor, World world);

  // The state may change once this returns. `manifest` lacks its arrays.
  Status Start(CheckpointDir dir, Manifest manifest, const SaveOptions& options);
  // Moves a save on as far as it can go at once or, with `wait`, to its end, which it then returns.
  StatusOr<std::optional<Saved>> Advance(bool wait);

 private:
  enum class Phase { kIdle, kShards, kCatalogs, kIndex };

  bool HasRoomForCopy();
  void Launch(Phase phase, Status (Saver::*work)());
  void SendToCatalogWriters();
  Status WriteShard();
  Status WriteFromDevice(const StateSlice& slice, const Block& block, ShardWriter& writer);
  Status WriteOwnCatalog();
  Status Publish();

  std::vector<Array> arrays_;
  std::vector<StateSlice> slices_;
  Executor& executor_;
  World world_;
  Memory copy_;  // of the slices, end to end

  // The save in progress.
  Phase phase_ = Phase::kIdle;
  CheckpointDir dir_{""};
  Manifest manifest_;
  SaveOptions options_;
  Saved saved_;
  // What this rank wrote in one phase, and then what it is to list in the next.
  std::vector<Shard> shards_;
  std::vector<Block> blocks_;
  std::vector<CatalogTable> tables_;
  double work_seconds_ = 0;
  std::future<Status> work_;
};

}  // namespace lockstep
