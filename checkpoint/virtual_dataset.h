#pragma once

#include <span>

#include "checkpoint/hdf5.h"
#include "checkpoint/manifest.h"

namespace lockstep {

// Shows an array whole, under its name, to other readers than ours. Neighbours among its `blocks`
// should be together. What a missing shard held reads as NaN.
void WriteVirtualDataset(hid_t file, const Array& array, std::span<const Block> blocks);

}  // namespace lockstep
