#include "parallel/compile.h"

#include "graph/fuse.h"
#include "graph/memory_plan.h"
#include "graph/ordering.h"
#include "graph/tape.h"
#include "kernels/elementwise.h"
#include "model/model.h"
#include "parallel/data_parallel.h"
#include "parallel/unroll.h"
#include "parallel/update.h"

namespace lockstep {
namespace {

// Matrix products need aligned rows to be fast, and vocabularies have odd sizes.
void PadVocabulary(Graph& graph) {
  for (Parameter& parameter : graph.parameters) {
    if (parameter.sections[0].axis.kind != Axis::kVocab) continue;
    parameter.padding = RoundUp(parameter.rows(), 64) - parameter.rows();
  }
}

// All micro-batches of a step.
Routine Passes(const Job& job, const Graph& graph, bool training, Compiled& compiled) {
  const Settings& s = job.settings;
  Program& program = compiled.program;
  Tape tape = Differentiate(graph, {.training = training,
                                    .deterministic = s.run.deterministic,
                                    .seed = static_cast<uint64_t>(s.run.seed),
                                    .loss_chunk = s.memory.loss_chunk,
                                    .groups = program.groups});
  Fuse(tape.instructions);

  Routine routine = {Instruction::Of(kernels::Zero{program.io.totals})};
  Unroller unroller(tape, compiled.state, program);
  for (int micro_batch = 0; micro_batch < job.micro_batches(); ++micro_batch) {
    unroller.Append(tape.instructions, micro_batch, routine);
  }
  return routine;
}

}  // namespace

Compiled Compile(const Job& job, int rank) {
  const Settings& s = job.settings;
  Graph graph = BuildGraph(job.model, job.dtype(), s.data.micro_batch, s.data.seq_len);
  PadVocabulary(graph);

  Compiled compiled;
  auto& [program, state] = compiled;
  program.groups = job.mesh.GroupsOf(rank);
  program.io = StepIo(program.buffers, job.micro_batches(), graph.sequences * graph.seq_len);
  state = LayOutState(graph, program.groups, program.buffers);

  program.publish = PublishRoutine(state);
  program.gradients = Passes(job, graph, /*training=*/true, compiled);
  if (program.groups[Group::kReplicas].size > 1) {
    ReduceOverReplicas(state, static_cast<int64_t>(s.parallel.bucket_mb * 0x1p20),
                       program.gradients);
  }
  program.update = UpdateRoutine(job, state, program.io);
  if (!s.data.valid.empty()) {
    program.evaluate = Passes(job, graph, /*training=*/false, compiled);
    SumTotals(job, program.io, program.evaluate);
  }

  for (Routine* routine : program.routines()) OrderStreams(*routine, s.parallel.overlap);
  PlanMemory(program, job.device());
  return compiled;
}

}  // namespace lockstep
