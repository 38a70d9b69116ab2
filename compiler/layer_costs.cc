#include "compiler/layer_costs.h"

#include <algorithm>

#include "compiler/autodiff.h"
#include "compiler/freeze.h"
#include "compiler/nominal_cost.h"
#include "compiler/passes/fp8.h"
#include "compiler/passes/fuse.h"
#include "compiler/place.h"
#include "graph/use_def.h"
#include "parallel/layout/layout.h"

namespace lockstep {

Routine KernelsOfASequence(const Job& job) {
  const int64_t length = job.settings.data.seq_len;
  Graph graph = job.model.graph->Resized(DType::kF32, 1, length);
  Freeze(PoliciesOf(job), graph);
  return Differentiate(graph, {.loss_chunk = length}).instructions;
}

std::vector<double> LayerFlops(const Job& job) {
  const auto length = static_cast<double>(job.settings.data.seq_len);
  std::vector<double> flops(job.model.graph->layers);
  for (const Instruction& instruction : KernelsOfASequence(job))
    flops[instruction.origin.layer] += instruction.kernel->flops() / length;
  return flops;
}

// Blocks of different kinds differ in memory traffic and in their number of kernels too.
std::vector<double> LayerCosts(const Job& job) {
  if (job.mesh.pipeline == 1 || std::ranges::max(job.model.alike) == 0) return job.layer_flops;
  const Groups groups = job.mesh.GroupsOf(0);
  Job likely = job;  // a plan has yet to decide, but seldom does otherwise
  likely.overlap.passes |= MayOverlapPasses(job.settings.parallel, job.micro_batches());
  const Graph graph = Place(likely, PoliciesOf(job), groups);
  Tape tape =
      Differentiate(graph, {.loss_chunk = job.settings.memory.loss_chunk, .groups = groups});
  CastOperands(job.settings.run.fp8_scaling, tape);
  Fuse(tape.instructions, UseDef(tape.instructions).LocalTo(tape.instructions, tape.buffers));
  std::vector<double> costs(graph.layers);
  const int first = std::max(graph.FirstLayerWithGradients(), 1);
  for (const Instruction& i : tape.instructions) {
    const auto [phase, layer, node, micro_batch] = i.origin;
    const bool repeated = job.settings.memory.recompute == Recompute::kFull &&
                          phase == Phase::kForward && layer >= first && layer <= job.model.blocks &&
                          !graph.nodes[node].only_in_training;
    costs[layer] += (repeated ? 2 : 1) * NominalKernelCost(i, tape.buffers, job);
  }
  return costs;
}

}  // namespace lockstep
