#pragma once

#include <string>
#include <vector>

#include "model/hf/safetensors.h"
#include "parallel/zero/state.h"
#include "runtime/executor.h"

// Between whole logical tensors and the rects that ranks keep.
namespace lockstep {

// Each rank draws only its own rects.
void DrawMasters(const State& state, uint64_t seed, Executor& executor);

// `stored` is by logical tensor; one without a shape is skipped. Each rank reads only its own
// rects. Rows past the stored ones, which a larger vocabulary adds, start as their mean.
void LoadMasters(const State& state, const std::vector<StoredTensor>& stored, Executor& executor);

// One logical tensor in the order of its file, on the root; nothing on the others. A view that
// the tensor lacks gives zeros, and a fixed tensor nothing. Collective.
std::vector<float> GatherTensor(const State& state, int tensor, const StateView& which,
                                Executor& executor, const World& world);

// Writes the gradients of all tensors that have them as F32 safetensors. Collective.
Status SaveGradients(const std::string& path, const State& state, Executor& executor,
                     const World& world);

}  // namespace lockstep
