#include "plan/estimate.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "compiler/compile.h"
#include "parallel/layout/layout.h"
#include "plan/kernel_cost.h"
#include "plan/memory.h"
#include "plan/traffic.h"

namespace lockstep {
namespace {

// The share of a group's time in a block that nothing hides.
double ExposedShare(const Instruction& i) {
  if (i.group == Group::kTensor || i.group == Group::kKeyValue) return 0.8;
  if (i.group == Group::kContext) return i.collective == Collective::kSendRecv ? 0.3 : 1;
  return i.group == Group::kExpertsAcross || i.group == Group::kExpertsWithin ? 0.6 : 0;
}

// Of a stage, in micro-batches: the idle time, and the most that are held at once.
std::pair<double, double> BubbleAndHeld(const ParallelSettings& p, double micro_batches) {
  const auto stages = static_cast<double>(p.pipeline);
  const auto chunks = static_cast<double>(ChunksOfAStage(p));
  if (p.schedule == PipelineSchedule::kZeroBubble)
    return {(stages - 1) / 2.5, 1.2 * std::min(stages, micro_batches)};
  return {(stages - 1) / chunks,
          std::min(stages + (chunks > 1 ? (stages - 1) / chunks : 0), micro_batches)};
}

}  // namespace

// A block costs what it adds to a model of the first block alone. An architecture whose code cannot
// build such models is measured whole, and its ends count as one more block.
Estimator::Estimator(const Model& model, const ClusterSpec& spec) : model_(model), spec_(spec) {
  const auto add = [&](const std::vector<int64_t>& blocks, double in_block, double in_ends) {
    const StatusOr<Model> sample = SampleOfBlocks(model, blocks);
    if (sample.ok()) samples_.push_back({*sample, in_block, in_ends});
    return sample.ok();
  };
  bool sampled = add({0}, -1, 2);
  for (const int64_t block : std::set(model.alike.begin(), model.alike.end())) {
    const auto count = static_cast<double>(std::ranges::count(model.alike, block));
    sampled &= add({0, block}, count / static_cast<double>(model.blocks), block == 0 ? -1 : 0);
  }
  const double share = 1 / static_cast<double>(model.blocks + 1);
  if (!sampled) samples_ = {{model, share, share}};
}

Estimator::Cost Estimator::Measure(Settings s, Hardware hardware, const Model& sample) const {
  ParallelSettings& p = s.parallel;
  p.pipeline = p.chunks = 1;
  p.zero = p.shard_group = s.data.global_batch = 0;
  s.data.valid.clear();
  s.data.split.clear();
  s.data.DropRamp();
  s.memory = {.recompute = s.memory.recompute, .loss_chunk = s.memory.loss_chunk};
  s.optimizer = {};
  hardware.ranks = static_cast<int>(std::lcm(p.tensor * p.context, p.expert * p.expert_tensor));
  if (sample.routers.empty()) p.expert = p.expert_tensor = 1;
  const Job job = *ResolveJob(s, sample, hardware);
  const auto [program, state] = Compile(job, 0);
  const Fabric fabric(job, spec_);
  Cost cost = {.activations = static_cast<double>(program.Bytes(Role::kPassing))};
  for (const Instruction& i : program[kGradients]) {
    cost.seconds +=
        i.communicates()
            ? ExposedShare(i) *
                  fabric.Price(i.collective, i.group, BytesOf(i, program.buffers)).seconds
            : KernelSeconds(i, program.buffers, spec_);
  }
  for (const FlatBucket& bucket : state.buckets)
    (bucket.routed ? cost.routed : cost.dense) +=
        static_cast<double>(bucket.whole.gradients.size());
  return cost;
}

const Estimator::Parts& Estimator::PartsOf(const Settings& settings, const Hardware& hardware,
                                           Recompute level) {
  const ParallelSettings& p = settings.parallel;
  const auto [entry, is_new] =
      parts_.try_emplace({p.tensor, p.context, static_cast<int64_t>(p.context_mode), p.expert,
                          settings.data.micro_batch, static_cast<int64_t>(level)});
  if (!is_new) return entry->second;
  Settings s = settings;
  s.memory.recompute = level;
  for (const auto& [sample, in_block, in_ends] : samples_) {
    const Cost cost = Measure(s, hardware, sample);
    for (const auto field : {&Cost::seconds, &Cost::activations, &Cost::dense, &Cost::routed}) {
      entry->second.block.*field += in_block * cost.*field;
      entry->second.ends.*field += in_ends * cost.*field;
    }
  }
  return entry->second;
}

Estimator::Guess Estimator::Of(const Settings& s, const Mesh& mesh, const Hardware& hardware) {
  const std::array parts = {PartsOf(s, hardware, Recompute::kNone),
                            PartsOf(s, hardware, Recompute::kSelective),
                            PartsOf(s, hardware, Recompute::kFull)};
  const auto& [block, ends] = parts[0];
  const double micro_batches = static_cast<double>(s.data.global_batch) /
                               static_cast<double>(mesh.data * s.data.micro_batch);
  const auto [bubble, held] = BubbleAndHeld(s.parallel, micro_batches);
  const double head = ends.seconds / block.seconds;  // in blocks
  const double even = (static_cast<double>(model_.blocks) + head) / mesh.pipeline;
  const double load = mesh.pipeline == 1 ? even : std::max(std::ceil(even), head);
  const double blocks = std::min(load, static_cast<double>(model_.blocks));

  // The state of the fullest stage, and the time to move it.
  double bytes = ends.activations;
  double each_micro_batch = 0;
  double once = 0;
  const auto add_state = [&](double parameters, double largest, const Shards& shards, int copies,
                             int near) {
    const double weights = s.memory.Offloads("weights") ? 0 : 2;
    const double optimizer = s.optimizer.moments == Moments::kBf16 ? 8 : 12;
    bytes += parameters * (weights / shards.weights + 4.0 / shards.gradients +
                           (s.memory.Offloads("optimizer") ? 0 : optimizer / shards.optimizer));
    bytes += largest * ((shards.weights > 1 ? 4 : 0) + (shards.gradients > 1 ? 8 : 0));
    const auto seconds = [&](int ranks) {  // for a byte of each parameter
      const double gb_s =
          ranks <= near ? spec_.within.gb_s : spec_.between.gb_s * near / hardware.ranks_per_node;
      return parameters * (1 - 1.0 / ranks) / (1e9 * gb_s);
    };
    each_micro_batch += 4 * seconds(shards.gradients) + 4 * seconds(shards.weights);
    once += (shards.optimizer > 1 ? 4 : 5) * seconds(copies) / shards.weights +
            parameters / shards.optimizer * 34 / (1e9 * spec_.copy_gb_s);
  };
  const int near = mesh.StageRanksWithin(hardware.ranks_per_node);
  add_state(blocks * block.dense + ends.dense / std::min(mesh.pipeline, 2),
            std::max(block.dense, ends.dense / 2), mesh.shards, mesh.replicas(),
            std::max(near / mesh.tensor, 1));
  add_state(blocks * block.routed, block.routed, mesh.expert_shards, mesh.expert_replicas(),
            std::max(near / mesh.expert_group(), 1));

  double room = kComfortableShare * spec_.memory_gib - spec_.reserved_gib - 3 * spec_.group_gib;
  if (s.memory.limit_gib > 0) room = std::min(room, s.memory.limit_gib);
  room = std::max(room * kGib, 1.0);
  // Each level goes as far as it must.
  double seconds = block.seconds;
  bytes += held * blocks * block.activations;
  for (size_t level = 1; level < parts.size() && bytes > room; ++level) {
    const Cost& before = parts[level - 1].block;
    const double saving = held * blocks * (before.activations - parts[level].block.activations);
    const double share = saving > 0 ? std::min((bytes - room) / saving, 1.0) : 1;
    bytes -= share * saving;
    seconds += share * (parts[level].block.seconds - before.seconds);
  }
  const double pass =
      std::max(load * seconds + spec_.overlap_cost * each_micro_batch, each_micro_batch);
  return {(micro_batches + bubble) * pass + once, bytes / room};
}

}  // namespace lockstep
