#pragma once

#include <cstdint>
#include <string>

#include "core/status.h"
#include "model/model.h"

namespace lockstep {

// The file by which a checkpoint of adapters names their base. docs/checkpoint-format.md has its
// fields.
inline constexpr const char* kBaseFile = "base.json";

struct BaseRecord {
  // Errors start with `source`.
  static StatusOr<BaseRecord> Of(const ModelFiles& files, const std::string& source);
  std::string ToJson() const;

  std::string folder;  // absolute; empty for a preset
  uint64_t fingerprint = 0;
};

}  // namespace lockstep
