#pragma once

#include "model/hf/safetensors.h"

namespace lockstep {

struct ExportOptions {
  StoredTensor::Type type = StoredTensor::kF32;  // or kBf16 or kF16
  int64_t shard_bytes = int64_t{5} << 30;
  // For a checkpoint of adapters: peft's folder in place of the merged model, and where their base
  // is, if it has moved.
  bool adapter = false;
  std::string base;
};

// Writes a Hugging Face folder from a checkpoint, or a run's newest. Returns that checkpoint's
// path. Weights that are not finite in the chosen type are refused.
StatusOr<std::string> Export(const std::string& from, const std::string& to,
                             const ExportOptions& options);

}  // namespace lockstep
