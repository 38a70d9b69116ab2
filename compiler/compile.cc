#include "compiler/compile.h"

#include <map>
#include <set>

#include "compiler/passes/fp8.h"
#include "compiler/passes/fuse.h"
#include "compiler/passes/memory_plan.h"
#include "compiler/passes/offload_activations.h"
#include "compiler/passes/offload_state.h"
#include "compiler/passes/ordering.h"
#include "compiler/passes/recompute.h"
#include "compiler/passes/zeroes.h"
#include "graph/tape.h"
#include "graph/use_def.h"
#include "kernels/elementwise.h"
#include "model/model.h"
#include "parallel/context/context_parallel.h"
#include "parallel/expert/expert_parallel.h"
#include "parallel/pipeline/pipeline.h"
#include "parallel/tensor/tensor_parallel.h"
#include "parallel/zero/grad_reduce.h"
#include "parallel/zero/update.h"
#include "parallel/zero/weight_gathers.h"

namespace lockstep {
namespace {

// Matrix products need aligned rows to be fast, and vocabularies have odd sizes.
void PadVocabulary(Graph& graph) {
  for (Parameter& parameter : graph.parameters) {
    if (parameter.sections[0].axis.kind != Axis::kVocab) continue;
    parameter.padding = RoundUp(parameter.rows(), 64) - parameter.rows();
  }
}

// The forward pass of one micro-batch, as this rank's groups split it.
Graph Place(const Job& job, const Groups& groups) {
  const Settings& s = job.settings;
  Graph graph =
      BuildGraph(job.model, job.dtype(), s.data.micro_batch, s.data.seq_len / job.mesh.context);
  graph.fp8 = job.fp8();
  graph.masked_len = s.data.mask_documents ? s.data.seq_len : 0;
  graph.layer_norms = s.log.layer_norms;
  graph.predicted = job.purpose == Job::kPredict ? job.model.vocab : 0;
  SplitContext(s.parallel.context_mode, groups[Group::kContext], graph);
  SplitTensors({groups[Group::kTensor], s.parallel.sequence, s.parallel.tensor_pieces}, graph);
  SplitExperts(job, groups, graph);
  PadVocabulary(graph);
  return graph;
}

// By layer. The first blocks go first, since their activations are held longest.
std::vector<Recompute> RecomputeLevels(const Job& job, int stage,
                                       const std::vector<bool>& own_layers) {
  auto [selectively, fully] = job.Recomputing(stage);
  std::vector<Recompute> levels(own_layers.size(), Recompute::kNone);
  for (size_t layer = 1; layer < levels.size(); ++layer) {
    if (!own_layers[layer]) continue;
    if (fully-- > 0) {
      levels[layer] = Recompute::kFull;
    } else if (selectively-- > 0) {
      levels[layer] = Recompute::kSelective;
    }
  }
  return levels;
}

// This stage's passes over all micro-batches of a step.
Routine Passes(const Job& job, const CompileOptions& options, const Graph& graph,
               const Pipeline& pipeline, bool training, Compiled& compiled) {
  const Settings& s = job.settings;
  Program& program = compiled.program;
  Tape tape =
      Differentiate(graph, {.training = training,
                            .deterministic = s.run.deterministic,
                            .seed = static_cast<uint64_t>(s.run.seed),
                            .loss_chunk = s.memory.loss_chunk,
                            .z_weight = training ? static_cast<float>(s.model.z_loss_coef) : 0,
                            .groups = program.groups,
                            .fixed_routing = options.fixed_routing});
  AddRecomputation(
      RecomputeLevels(job, program.groups[Group::kPipeline].index, pipeline.OwnLayers()), graph,
      tape);
  CastOperands(tape);
  std::vector<Chunk> chunks = pipeline.Cut(tape);
  const UseDef use_def(tape.instructions);
  for (Chunk& chunk : chunks) {
    for (Routine& pass : chunk.passes) {
      const std::set<int> local = use_def.LocalTo(pass, tape.buffers);
      SplitGemms(s.parallel.tensor_pieces, pass);
      if (options.fuse) Fuse(pass, local);
      StartCollectivesEarly(pass);
    }
  }
  Routine routine = {Instruction::Of(kernels::Zero{program.io.totals})};
  Unroller unroller(tape, compiled.state, program);
  pipeline.Append(chunks, training, unroller, routine);
  GatherWeights(s.parallel, compiled.state, program, routine);
  TransposeWeightsOnce(routine);
  return routine;
}

// What any rank of this one's stage updates. Ranks with the same share of the model share a Graph.
RectsOfRank RectsInStage(const Job& job, const Pipeline& pipeline, int own_rank, const State& own) {
  return [&, own_rank, graphs = std::map<std::array<int, 3>, Graph>()](int rank) mutable {
    if (rank == own_rank) return own.rects;
    const Groups groups = job.mesh.GroupsOf(rank);
    const auto [graph, is_new] =
        graphs.try_emplace({groups[Group::kTensor].index, groups[Group::kExpertsAcross].index,
                            groups[Group::kExpertsWithin].index});
    if (is_new) graph->second = Place(job, groups);
    Buffers unused;
    return LayOutState(job.settings, graph->second, pipeline.OwnLayers(), groups, unused).rects;
  };
}

void CompileGradients(Job job, const CompileOptions& options, int64_t global_batch,
                      const Graph& graph, Compiled& compiled) {
  job.settings.data.global_batch = global_batch;
  Program& program = compiled.program;
  const Pipeline pipeline(job, program.groups[Group::kPipeline].index);
  program.gradients = Passes(job, options, graph, pipeline, /*training=*/true, compiled);
  SumGradients(job.settings.parallel, compiled.state, program);
  SkipZeroes(program.gradients);
  if (job.settings.memory.Offloads("activations")) OffloadActivations(job, program);
}

void CompileStep(const Job& job, const CompileOptions& options, int rank, const Graph& graph,
                 const Pipeline& pipeline, Compiled& compiled) {
  const DataSettings& data = job.settings.data;
  auto& [program, state] = compiled;
  for (const int64_t batch : std::set(data.ramp.begin(), data.ramp.end())) {
    if (batch == data.global_batch) continue;
    CompileGradients(job, options, batch, graph, compiled);
    program.ramp[batch / (job.mesh.data * data.micro_batch)] = std::move(program.gradients);
  }
  CompileGradients(job, options, data.global_batch, graph, compiled);
  program.norm = NormRoutine(job, state, program.io);
  program.update = UpdateRoutine(job, state, RectsInStage(job, pipeline, rank, state), program);
}

void DropTrainingState(const State& state, Buffers& buffers) {
  for (const FlatBucket& bucket : state.buckets) {
    for (const Tensor& unused : {bucket.kept.gradients, bucket.own.exp_avg, bucket.own.exp_avg_sq})
      buffers[unused.buffer].bytes = 0;
  }
}

}  // namespace

Compiled Compile(const Job& job, int rank, const CompileOptions& options) {
  const Settings& s = job.settings;
  Compiled compiled;
  auto& [program, state] = compiled;
  program.groups = job.mesh.GroupsOf(rank);
  program.collectives = s.parallel.collectives;
  program.offload_dir = s.memory.offload_dir;
  const Graph graph = Place(job, program.groups);
  program.io = StepIo(program.buffers, job.micro_batches(), graph);
  const Pipeline pipeline(job, program.groups[Group::kPipeline].index);
  state = LayOutState(s, graph, pipeline.OwnLayers(), program.groups, program.buffers);

  program.refresh_weights = RefreshWeightsRoutine(state, program);
  if (job.purpose == Job::kTrain) {
    CompileStep(job, options, rank, graph, pipeline, compiled);
  } else {
    DropTrainingState(state, program.buffers);
  }
  for (Routine* routine : {&program.refresh_weights, &program.update})
    StreamState(s.memory.update_on == UpdatePlace::kHost, program, *routine);
  if (job.purpose != Job::kTrain || s.data.Validates()) {
    program.evaluate = Passes(job, options, graph, pipeline, /*training=*/false, compiled);
    SumTotals(job, program.io, program.evaluate);
  }

  for (Routine* routine : program.routines()) OrderStreams(*routine, s.parallel.overlap);
  PlanMemory(program, job.hardware.target);
  return compiled;
}

}  // namespace lockstep
