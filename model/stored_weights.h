#pragma once

#include <cstdint>
#include <vector>

#include "core/status.h"
#include "model/hf/safetensors.h"
#include "model/model.h"

// Where the values of a Model's tensors lie. The lists are by logical tensor, and one without a
// shape is in no file, and so is drawn at random.
namespace lockstep {

// Those that a run starts to train from: the model's folder's, or with LoRA those of lora.from. The
// list may leave out a teacher's, and is empty if there are none.
StatusOr<std::vector<StoredTensor>> OpenTrainedWeights(const Model& model);

// Those of the adapters' base and of the teacher.
StatusOr<std::vector<StoredTensor>> OpenFixedWeights(const Model& model);

// One of `parts` terms of the base's fingerprint, which is their sum modulo 2^64. It covers every
// byte, and depends on neither the folder's place nor its shards. `seed` is that of random tensors.
uint64_t BaseFingerprint(const std::vector<LogicalTensor>& tensors,
                         const std::vector<StoredTensor>& fixed, uint64_t seed, int part = 0,
                         int parts = 1);

}  // namespace lockstep
