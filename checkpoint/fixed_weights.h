#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "checkpoint/window.h"
#include "core/device/device.h"
#include "model/hf/safetensors.h"
#include "parallel/zero/state.h"
#include "runtime/executor.h"

// The weights that have no masters: the base of adapters, and a teacher.
namespace lockstep {

// Reads a rectangle of a tensor, row after row, in whichever form its file holds it.
void ReadStored(const LogicalTensor& tensor, const StoredTensor& stored, const Rectangle& place,
                std::span<float> to);

// Fills `to`, a dense f32 matrix on the stream's device, with a tensor's rectangle from that corner
// on. The values are those of `stored`, or drawn if that has no shape.
void ReadOrDraw(const LogicalTensor& tensor, const StoredTensor& stored, uint64_t seed,
                int64_t first_row, int64_t first_col, const Tensor& to, Stream& stream);

// Fills this rank's rects of them, in the format that they are held in; kRefreshWeights must
// follow. `stored` is by logical tensor, and if it is empty, all are drawn.
void FillFixedWeights(const State& state, const std::vector<StoredTensor>& stored, uint64_t seed,
                      Executor& executor);

}  // namespace lockstep
