#pragma once

#include "config/settings.h"
#include "core/device/device.h"
#include "core/dtype.h"
#include "core/status.h"
#include "dist/mesh.h"
#include "model/config.h"

namespace lockstep {

// What a job runs on.
struct Hardware {
  Target target;
  int ranks = 1;
  int ranks_per_node = 1;          // where nodes differ, the largest number that divides them all
  int full_node = ranks_per_node;  // the ranks of each node but the last, as plans take them
};

// All that decides a run's Programs. Its settings fit together, and hold no `auto` but
// those that depend on the cluster's figures.
struct Job {
  // Jobs that do not train keep neither gradients nor moments.
  enum Purpose { kTrain, kEvaluate, kPredict };

  DeviceKind device() const { return hardware.target.device; }
  DType dtype() const {
    return settings.run.precision == Precision::kFp32 ? DType::kF32 : DType::kBf16;
  }
  bool fp8() const { return settings.run.precision == Precision::kFp8; }
  // Of one data rank, in one step.
  int64_t micro_batches() const {
    return settings.data.global_batch / (mesh.data * settings.data.micro_batch);
  }
  int64_t BlocksOf(int stage) const;
  // How many of the stage's blocks recompute selectively, and how many fully.
  std::pair<int64_t, int64_t> Recomputing(int stage) const;
  // Of one context rank.
  int64_t micro_batch_tokens() const {
    return settings.data.micro_batch * settings.data.seq_len / mesh.context;
  }
  int64_t tokens_per_step() const { return settings.data.global_batch * settings.data.seq_len; }
  // In matrix products, forward and backward, with attention as causal and nothing computed twice.
  double FlopsPerToken() const {
    return static_cast<double>(model.layers) * block_flops + head_flops;
  }

  Settings settings;
  ModelConfig model;
  Hardware hardware;
  Mesh mesh;
  // With memory.recompute=auto, by stage: how many of its blocks recompute selectively, and past
  // the number of its blocks, fully.
  std::vector<int64_t> recompute_steps;
  double block_flops = 0;  // a token, in the mean block
  double head_flops = 0;
  Purpose purpose = kTrain;
};

// Whether memory.update_on has a choice.
bool CanUpdateOnHost(const Settings& settings);

// Refuses settings that do not fit together, and names the keys at fault.
StatusOr<Job> ResolveJob(const Settings& settings, const ModelConfig& model,
                         const Hardware& hardware);

}  // namespace lockstep
