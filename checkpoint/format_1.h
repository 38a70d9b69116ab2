#pragma once

#include <memory>

#include "checkpoint/block_map.h"
#include "checkpoint/hdf5.h"

namespace lockstep {

// Format 1 has no catalogs: its index lists every shard and block. Null if those lists contradict
// the arrays or each other.
std::unique_ptr<BlockMap> MapOfFormat1(hid_t index, const std::string& folder,
                                       const std::vector<Array>& arrays);

}  // namespace lockstep
