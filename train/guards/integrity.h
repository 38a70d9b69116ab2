#pragma once

#include <optional>
#include <string>
#include <vector>

#include "train/trainer.h"

namespace lockstep {

struct Corruption {
  std::string message;
  std::vector<std::string> hosts;  // that are surely at fault; only on the root
};

// Looks for silent corruption in the steps that guard.check_every names. All methods are
// collective.
class Integrity {
 public:
  Integrity(Trainer& trainer, const World& world);

  bool Checks(int64_t step) const;
  // Seals the state as soon as it is that of `step`: takes checksums if the next step is checked.
  void Seal(int64_t step);
  // Does what the Trainer's method does, twice, and compares the two runs, the state with its seal,
  // and the state with that of the replicas. Two runs that differ count against a host only if the
  // step has been seen to repeat.
  std::optional<Corruption> ComputeGradients(const Batch& batch);

 private:
  // Whether two runs of a step give the same bits here, as far as has been seen.
  enum class Repeatability { kUntried, kSeen, kDisproved };

  std::vector<uint64_t> StateChecksums();
  // True on some of the ranks whose replicas have other checksums.
  bool ReplicasDiffer(const std::vector<uint64_t>& state);
  void TryRepeatability(const Batch& batch);

  Trainer& trainer_;
  const World& world_;
  std::vector<World> replicas_;  // of each part of the state, once a step is checked
  std::vector<uint64_t> seal_;
  Repeatability repeatability_;
};

}  // namespace lockstep
