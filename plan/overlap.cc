#include "plan/overlap.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <vector>

#include "compiler/compile.h"
#include "parallel/layout/layout.h"
#include "parallel/pipeline/schedule.h"
#include "plan/simulator.h"

namespace lockstep {
namespace {

constexpr double kWorthwhile =
    0.995;  // a more intricate way must take less of a plainer one's time

bool MayCutPieces(const Job& job) {
  const ParallelSettings& p = job.settings.parallel;
  return p.overlap && p.tensor > 1 && p.tensor_pieces == 0 && !job.settings.run.reproducible;
}

// The share of the forward passes that have a backward pass beside them.
double PairedShare(const Job& job) {
  const Schedule schedule =
      TrainingSchedule(job.settings.parallel.schedule, job.stages,
                       static_cast<int>(job.micro_batches()), /*paired=*/true);
  int64_t pairs = 0;
  for (const std::vector<PipelineStep>& steps : schedule.steps)
    pairs +=
        std::ranges::count_if(steps, [](const PipelineStep& s) { return s.backward.has_value(); });
  return static_cast<double>(pairs) /
         static_cast<double>(job.micro_batches() * job.stages.chunks());
}

// The time of a sample's passes, without ZeRO's collectives.
double PassesSeconds(Job sample, int64_t micro_batches, const ClusterSpec& spec) {
  sample.settings.data.global_batch =
      micro_batches * sample.mesh.data * sample.settings.data.micro_batch;
  Program program = Compile(sample, sample.mesh.RankFor(0)).program;
  const Fabric fabric(sample, spec);
  Tasks tasks = TasksOf(program, sample, fabric, spec);
  tasks.resize(program[kGradients].size());
  for (size_t at = 0; at < tasks.size(); ++at) {
    if (program[kGradients][at].origin.layer < 0) tasks[at].work.seconds = 0;
  }
  return Simulate({tasks}, {.overlap_cost = spec.overlap_cost})[0].back().end;
}

}  // namespace

bool HasOverlapChoice(const Job& job) {
  return MayCutPieces(job) || MayOverlapPasses(job.settings.parallel, job.micro_batches());
}

Job SampleJob(Settings s, const Model& sample, Hardware hardware) {
  ParallelSettings& p = s.parallel;
  p.pipeline = 1;
  p.layers.clear();
  p.chunks = p.zero = p.shard_group = p.weight_shards = p.gradient_shards = p.optimizer_shards = 0;
  s.data.global_batch = 0;
  s.data.valid.clear();
  s.data.split.clear();
  s.data.DropRamp();
  s.memory = {.recompute = s.memory.recompute,
              .loss_chunk = s.memory.loss_chunk,
              .expert_rows = s.memory.expert_rows};
  s.optimizer = {};
  hardware.ranks = static_cast<int>(std::lcm(p.tensor * p.context, p.expert * p.expert_tensor));
  if (sample.routers.empty()) p.expert = p.expert_tensor = 1;
  return *ResolveJob(s, sample, hardware);
}

void ChooseOverlap(const ClusterSpec& spec, bool room, Job& job) {
  if (!HasOverlapChoice(job)) return;
  const std::vector<int64_t>& alike = job.model.alike;
  const int64_t commonest =
      std::ranges::max(alike, {}, [&](int64_t block) { return std::ranges::count(alike, block); });
  Job sample = SampleJob(
      job.settings, SampleOfBlocks(job.model, std::array{commonest, commonest}).value_or(job.model),
      job.hardware);

  const ParallelSettings& p = job.settings.parallel;
  const int64_t rows = job.micro_batch_tokens() / (p.sequence ? p.tensor : 1);
  std::vector<Overlap> ways = {sample.overlap};
  for (const int64_t pieces : {2, 4}) {
    if (MayCutPieces(job) && rows % pieces == 0) ways.push_back({sample.overlap.passes, pieces});
  }
  const size_t unpaired = room && MayOverlapPasses(p, job.micro_batches()) ? ways.size() : 0;
  for (size_t i = 0; i < unpaired; ++i) ways.push_back({true, ways[i].tensor_pieces});

  const double share = ways.back().passes ? PairedShare(job) : 0;
  double least = INFINITY;
  for (const Overlap& way : ways) {
    sample.overlap = way;
    double seconds = PassesSeconds(sample, 1, spec);
    // Two micro-batches have one pair, and the two passes of one micro-batch.
    if (way.passes) seconds += share * (PassesSeconds(sample, 2, spec) - 2 * seconds);
    if (seconds >= kWorthwhile * least) continue;
    least = seconds;
    job.overlap = way;
  }
}

}  // namespace lockstep
