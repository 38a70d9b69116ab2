#pragma once

#include "kernels/recurrence.h"

// The recurrence on tensor cores, for PrepareChunks, Sweep, SweepBack and ChunkGradients whose
// Choose does not answer Backend::kPlain.
namespace lockstep::kernels::chunked {

// On any card.
template <class K>
void RunOnMma(Stream& stream, const K& kernel);

// On Hopper. It is built where CUTLASS is found.
template <class K>
void RunOnWgmma(Stream& stream, const K& kernel);

}  // namespace lockstep::kernels::chunked
