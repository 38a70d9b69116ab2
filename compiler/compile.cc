#include "compiler/compile.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <utility>

#include "compiler/autodiff.h"
#include "compiler/pace.h"
#include "compiler/passes/exact_terms.h"
#include "compiler/passes/fp8.h"
#include "compiler/passes/fp8_gathers.h"
#include "compiler/passes/fuse.h"
#include "compiler/passes/interleave.h"
#include "compiler/passes/memory_plan.h"
#include "compiler/passes/offload_activations.h"
#include "compiler/passes/offload_state.h"
#include "compiler/passes/ordered_sums.h"
#include "compiler/passes/ordering.h"
#include "compiler/passes/qk_clip.h"
#include "compiler/passes/recompute.h"
#include "compiler/passes/zeroes.h"
#include "compiler/place.h"
#include "compiler/verifier.h"
#include "graph/metric_digits.h"
#include "graph/use_def.h"
#include "kernels/elementwise.h"
#include "parallel/pipeline/pipeline.h"
#include "parallel/tensor/tensor_parallel.h"
#include "parallel/zero/compressed_sum.h"
#include "parallel/zero/grad_reduce.h"
#include "parallel/zero/update.h"
#include "parallel/zero/weight_gathers.h"

namespace lockstep {
namespace {

class Compiler {
 public:
  Compiler(const Job& job, int rank, const CompileOptions& options)
      : job_(job),
        s_(job.settings),
        rank_(rank),
        options_(options),
        program_{.groups = job.mesh.GroupsOf(rank),
                 .collectives = s_.parallel.collectives,
                 .offload_dir = s_.memory.offload_dir,
                 .cuda_graphs = s_.run.cuda_graphs,
                 .update_trails = s_.memory.update_on == UpdatePlace::kHost && s_.parallel.overlap},
        policies_(PoliciesOf(job)),
        graph_(Place(job, policies_, program_.groups)),
        pipeline_(job.stages, job.BlocksByChunk(), job.layer_costs, job.mesh.StageOf(rank)),
        reducer_(s_.run.reproducible ? NewExactSum(s_.parallel, program_)
                                     : std::make_unique<GradientReducer>(s_.parallel, program_)) {}

  Compiled Run() && {
    program_.io = StepIo(program_.buffers, job_.micro_batches(), graph_);
    state_ = LayOut(graph_, program_.groups, program_.buffers);

    Routine& refresh = program_.Add(kRefreshWeights) = RefreshWeightsRoutine(state_, program_);
    OffloadState(refresh);
    job_.purpose == Job::kTrain ? AddTraining() : DropTrainingState();
    if (job_.purpose != Job::kTrain || s_.data.Validates())
      program_.Add(kEvaluate) = Evaluation(graph_, job_.micro_batches());
    if (job_.purpose != Job::kPredict && !s_.eval.tasks.empty()) AddScoring();

    for (auto& [id, routine] : program_.named) OrderStreams(routine, s_.parallel.overlap);
    PlanMemory(program_, job_.hardware.target);
    return {std::move(program_), std::move(state_)};
  }

 private:
  // Compiles a routine for the global batch, and a variant for each smaller one of a ramp.
  template <class Make>
  void AddForEachBatch(const char* name, const Make& make) {
    for (const int64_t batch : std::set(s_.data.ramp.begin(), s_.data.ramp.end())) {
      const int64_t micro_batches = batch / (job_.mesh.data * s_.data.micro_batch);
      if (batch != s_.data.global_batch) program_.Add(name, micro_batches) = make(micro_batches);
    }
    program_.Add(name) = make(job_.micro_batches());
  }

  void AddTraining() {
    const QkClip qk_clip(graph_, static_cast<float>(s_.optimizer.qk_clip), program_);
    const CompressedSum compressed(s_, program_, state_);
    AddForEachBatch(kGradients, [&](int64_t micro_batches) {
      return Gradients(micro_batches, qk_clip, compressed);
    });
    if (s_.log.rms_every > 0) {
      const Graph probed = Place(job_, policies_, program_.groups, /*probed=*/true);
      AddForEachBatch(kProbe,
                      [&](int64_t micro_batches) { return Evaluation(probed, micro_batches); });
    }

    Routine& norm = program_.Add(kNorm);
    AddGradientSquares(*reducer_, state_, program_.io, norm);
    qk_clip.Share(norm);
    SumMetrics(norm);

    const StageRects stage = RectsInStage();
    LayOutMatrixSlots(job_.mesh, stage, s_.memory.Offloads("optimizer"), program_, state_);
    Routine& update = program_.Add(kUpdate) =
        UpdateRoutine(state_, job_.mesh, stage, qk_clip.Clip(state_), program_);
    Fuse(update);
    OffloadState(update);
    compressed.Commit(update);
  }

  // Scoring has inputs and outputs of its own, so the other routines are as they would be without.
  void AddScoring() {
    Graph scored = graph_;
    scored.masked_len = s_.data.seq_len;
    scored.scores_tokens = false;
    scored.scored_slices = job_.mesh.tensor;
    const int64_t micro_batches = job_.scored_micro_batches();
    const StepIo usual = std::exchange(program_.io, {program_.buffers, micro_batches, scored});
    program_.Add(kScore) = Evaluation(scored, micro_batches);
    program_.score_io = std::exchange(program_.io, usual);
  }

  Routine Gradients(int64_t micro_batches, const QkClip& qk_clip, const CompressedSum& compressed) {
    Routine routine = Passes(graph_, micro_batches, /*training=*/true);
    qk_clip.Observe(routine);
    ReduceGradients(*reducer_, state_, s_.parallel.reshard,
                    PaceOf(routine, micro_batches, program_, job_), program_, routine);
    compressed.Exchange(routine);
    Verify("gradient reduction", routine, program_.buffers);
    SkipZeroes(routine);
    if (s_.memory.Offloads("activations")) OffloadActivations(job_, program_.buffers, routine);
    Verify("skipping zeroes and offload", routine, program_.buffers);
    return routine;
  }

  Routine Evaluation(const Graph& graph, int64_t micro_batches) {
    Routine routine = Passes(graph, micro_batches, /*training=*/false);
    SumMetrics(routine);
    return routine;
  }

  // This stage's forward and backward passes over all micro-batches of a step.
  Routine Passes(const Graph& graph, int64_t micro_batches, bool training) {
    const auto count = static_cast<int>(micro_batches);
    const Schedule schedule =
        training ? TrainingSchedule(s_.parallel.schedule, job_.stages, count, job_.overlap.passes)
                 : ForwardSchedule(job_.stages, count);
    const bool interleaves = training && job_.overlap.passes;
    const Chunks own = ChunksOf(graph, program_.groups, schedule, micro_batches, training);
    std::optional<Chunks> leader;
    if (const int rank = job_.mesh.RankFor(job_.mesh.StageOf(rank_));
        interleaves && rank != rank_) {
      const Groups groups = job_.mesh.GroupsOf(rank);
      leader = ChunksOf(Place(job_, policies_, groups), groups, schedule, micro_batches, training);
    }
    std::map<std::pair<int, int>, std::vector<Turn>> turns;
    const auto turns_of = [&](int forward, int backward) -> const std::vector<Turn>& {
      const auto [entry, is_new] = turns.try_emplace({forward, backward}, 1, Turn{SIZE_MAX});
      if (is_new && interleaves)
        entry->second = Interleave(own, leader ? *leader : own, forward, backward, job_);
      return entry->second;
    };
    Routine routine = {Instruction::Of(kernels::Zero{program_.io.totals})};
    for (const Tensor& by_token : {program_.io.losses, program_.io.statistics}) {
      if (!training && by_token) routine.push_back(Instruction::Of(kernels::Zero{by_token}));
    }
    pipeline_.Append(own.chunks, schedule, turns_of, own.tape, state_, program_, routine);
    Verify("fusion and the pipeline", routine, program_.buffers);
    GatherWeights(s_.parallel.reshard, (interleaves ? 2 : 1) * s_.parallel.prefetch, state_,
                  program_, routine);
    TransposeWeightsOnce(routine);
    Verify("gathering weights", routine, program_.buffers);
    return routine;
  }

  Chunks ChunksOf(const Graph& graph, const Groups& groups, const Schedule& schedule,
                  int64_t micro_batches, bool training) const {
    Chunks result = {OneMicroBatch(graph, groups, training)};
    if (s_.run.reproducible) MakeReproducible(graph, groups, micro_batches, result.tape);
    result.chunks = pipeline_.Cut(result.tape, schedule);
    const UseDef use_def(result.tape.instructions);
    for (Chunk& chunk : result.chunks) {
      for (Routine& pass : chunk.passes) {
        if (pass.empty()) continue;
        const std::set<int> local = use_def.LocalTo(pass, result.tape.buffers);
        SplitGemms(job_.overlap.tensor_pieces, pass);
        if (options_.fuse) (s_.run.reproducible ? FuseAlikeAtAnyLayout : Fuse)(pass, local);
        StartCollectivesEarly(pass);
      }
      if (job_.overlap.passes && !chunk.handovers[1].empty())
        SetFillerAside(chunk, /*whole_term=*/s_.run.reproducible);
    }
    for (size_t p = 0; p < graph.parameters.size(); ++p) {
      if (graph.TensorOf(graph.parameters[p]).form == LogicalTensor::kVector) continue;
      result.matrices.insert({result.tape.weights[p].buffer, result.tape.gradients[p].buffer});
    }
    return result;
  }

  Tape OneMicroBatch(const Graph& graph, const Groups& groups, bool training) const {
    const std::vector<Recompute> levels = RecomputeLevels();
    Tape tape = Differentiate(graph, {.training = training,
                                      .deterministic = s_.run.deterministic,
                                      .seed = static_cast<uint64_t>(s_.run.seed),
                                      .loss_chunk = s_.memory.loss_chunk,
                                      .groups = groups,
                                      .fixed_routing = options_.fixed_routing,
                                      .recompute = levels});
    Verify("autodiff", tape.instructions, tape.buffers);
    AddRecomputation(levels, graph, tape);
    Verify("activation checkpointing", tape.instructions, tape.buffers);
    CastOperands(s_.run.fp8_scaling, tape);
    GatherInFp8(graph, groups[Group::kTensor], tape);
    Verify("casts to FP8", tape.instructions, tape.buffers);
    return tape;
  }

  void MakeReproducible(const Graph& graph, const Groups& groups, int64_t micro_batches,
                        Tape& tape) const {
    OrderSums(groups, tape);
    RoundTerms(graph, job_.mesh, micro_batches * job_.mesh.data, tape);
    Verify("ordered sums and exact terms", tape.instructions, tape.buffers);
  }

  // By layer. The first blocks go first, since their activations are held longest.
  std::vector<Recompute> RecomputeLevels() const {
    auto [selectively, fully] = job_.Recomputing(job_.mesh.StageOf(rank_));
    const std::vector<bool> own_layers = pipeline_.OwnLayers();
    std::vector<Recompute> levels(own_layers.size(), Recompute::kNone);
    for (int layer = std::max(graph_.FirstLayerWithGradients(), 1); layer < graph_.layers;
         ++layer) {
      if (!own_layers[layer]) continue;
      if (fully-- > 0) {
        levels[layer] = Recompute::kFull;
      } else if (selectively-- > 0) {
        levels[layer] = Recompute::kSelective;
      }
    }
    return levels;
  }

  State LayOut(const Graph& graph, const Groups& groups, Buffers& buffers) const {
    return LayOutState(graph, policies_, pipeline_.OwnLayers(), groups, s_.memory, buffers,
                       s_.run.reproducible ? DType::kF64 : DType::kF32);
  }

  StageRects RectsInStage() const {
    auto shares_of =
        [this, known = std::map<int, MatrixShares>()](int rank) mutable -> const MatrixShares& {
      if (rank == rank_) return state_.matrices;
      const auto [entry, is_new] = known.try_emplace(rank);
      const Groups groups = job_.mesh.GroupsOf(rank);
      Buffers unused;
      if (is_new) entry->second = LayOut(Place(job_, policies_, groups), groups, unused).matrices;
      return entry->second;
    };
    return {*job_.model.graph, std::move(shares_of), /*one_by_one=*/s_.run.reproducible,
            static_cast<uint64_t>(s_.run.seed)};
  }

  void SumMetrics(Routine& routine) const {
    const Tensor& totals = program_.io.totals;
    if (job_.mesh.ranks() > 1) routine.push_back(Instruction::AllReduce(Group::kWorld, totals));
    if (s_.run.reproducible) routine.push_back(Instruction::Of(RoundMetrics(program_.io)));
  }

  void OffloadState(Routine& routine) {
    StreamState(s_.memory.update_on == UpdatePlace::kHost, program_, routine);
    Verify("offloading state", routine, program_.buffers);
  }

  void DropTrainingState() {
    for (const FlatBucket& bucket : state_.buckets) {
      if (!bucket.frozen) program_.buffers[bucket.kept.gradients.buffer].bytes = 0;
      for (const Tensor& slot : bucket.slots) program_.buffers[slot.buffer].bytes = 0;
    }
  }

  static void Verify(const char* pass, const Routine& routine, const Buffers& buffers) {
    CheckAfter(pass, VerifyRoutine(routine, buffers));
  }

  const Job& job_;
  const Settings& s_;
  int rank_;
  CompileOptions options_;
  Program program_;
  std::vector<Policy> policies_;
  Graph graph_;
  Pipeline pipeline_;
  std::unique_ptr<GradientReducer> reducer_;
  State state_;
};

}  // namespace

Compiled Compile(const Job& job, int rank, const CompileOptions& options) {
  return Compiler(job, rank, options).Run();
}

}  // namespace lockstep
