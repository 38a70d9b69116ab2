#pragma once

#include <future>
#include <optional>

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
  int64_t bytes = 0;  // only on the root
  bool background = false;
  double stall_seconds = 0;  // that training waited
  double write_seconds = 0;  // that the slowest rank took to write and sync its shard
};

// Saves one checkpoint at a time: each rank writes and syncs its shard, all agree that they have,
// and the root writes the index and publishes. Only the calling thread communicates.
// All methods are collective, and return the same status on all ranks.
class Saver {
 public:
  // The executor must outlive it.
  Saver(const State& state, Executor& executor, World world);

  // The state may change once this returns. `manifest` lacks its arrays, shards and blocks.
  Status Start(CheckpointDir dir, Manifest manifest, const SaveOptions& options);
  // Moves a save on as far as it can go at once or, with `wait`, to its end, which it then returns.
  StatusOr<std::optional<Saved>> Advance(bool wait);

 private:
  enum class Phase { kIdle, kWriting, kPublishing };

  bool HasRoomForCopy();
  Status WriteShard();
  Status WriteFromDevice(const StateSlice& slice, const Block& block, ShardWriter& writer);
  Status Publish(const std::vector<std::string>& tables);

  std::vector<Array> arrays_;
  std::vector<StateSlice> parcels_;
  Executor& executor_;
  World world_;
  Memory copy_;  // of the slices, end to end

  // Of the save in progress.
  Phase phase_ = Phase::kIdle;
  CheckpointDir dir_{""};
  Manifest manifest_;
  SaveOptions options_;
  Saved saved_;
  std::string table_;  // this rank's Shard and Blocks, as bytes
  std::future<Status> work_;
};

}  // namespace lockstep
