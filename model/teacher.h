#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "config/settings.h"
#include "core/status.h"
#include "model/model.h"

namespace lockstep {

// The model that another is distilled from.
struct Teacher {
  // The teacher of a student with only those of its blocks.
  Teacher OfBlocks(std::span<const int64_t> blocks) const;

  ModelCard card;
  std::vector<int64_t> hosts;  // by block: the student's block beside which it runs
  DistillSettings settings;
};

// The model that distill.teacher names, without dropout, and with its blocks spread evenly over
// the student's. Null if there is none.
StatusOr<std::shared_ptr<const Teacher>> ResolveTeacher(const DistillSettings& settings,
                                                        const ModelSpec& student);

}  // namespace lockstep
