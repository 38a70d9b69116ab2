#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "parallel/pipeline/stage_map.h"

namespace lockstep {

// How many blocks each chunk takes so that the stages' costs are most even. The layers are the
// embedding, the blocks and the head. Only the first and last chunks may have no block.
std::vector<int64_t> BalanceBlocks(std::span<const double> layer_costs, const StageMap& map,
                                   int64_t micro_batches);

}  // namespace lockstep
