#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "parallel/pipeline/stage_map.h"

namespace lockstep {

// How many blocks each chunk takes so that the stages' costs are most even. The last chunk also has
// the head, and only it and the first may have no block.
std::vector<int64_t> BalanceBlocks(std::span<const double> block_costs, double head_cost,
                                   const StageMap& map, int64_t micro_batches);

}  // namespace lockstep
