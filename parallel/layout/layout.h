#pragma once

#include "config/settings.h"
#include "core/status.h"
#include "dist/mesh.h"
#include "graph/outline.h"

namespace lockstep {

// The mesh of `ranks` ranks that the settings ask for. A layout that the model or the batch does
// not allow is refused, with the keys at fault and the nearest layout that works.
StatusOr<Mesh> ChooseMesh(const Settings& settings, const Outline& model, int ranks,
                          int ranks_per_node);

// Its two checks, which offer no other layout.
Status CheckAxes(const Settings& s, const Outline& model, int ranks);
Status CheckBatch(const Settings& s, const Outline& model, int ranks);

// The global batch that whole micro-batches on all data ranks bring nearest to the one asked for.
int64_t NearestBatch(const Settings& s, int ranks);

inline int64_t RanksOfAReplica(const ParallelSettings& p) {
  return p.tensor * p.context * p.pipeline;
}

// Those up to `most`, from the least.
std::vector<int64_t> Divisors(int64_t number, int64_t most);

// The sizes alone, whatever the model.
StatusOr<Mesh> MeshOfSizes(const ParallelSettings& parallel, int ranks);

// parallel.chunks, with its default filled in.
int64_t ChunksOfAStage(const ParallelSettings& parallel);
// Whether parallel.overlap_passes=auto could interleave the passes of such a job.
bool MayOverlapPasses(const ParallelSettings& parallel, int64_t micro_batches);

}  // namespace lockstep
