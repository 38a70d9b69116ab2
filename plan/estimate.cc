#include "plan/estimate.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <set>
#include <utility>

#include "compiler/compile.h"
#include "compiler/layer_costs.h"
#include "optim/groups.h"
#include "parallel/layout/compression.h"
#include "parallel/layout/layout.h"
#include "parallel/pipeline/schedule.h"
#include "parallel/zero/whole_matrices.h"
#include "plan/kernel_cost.h"
#include "plan/memory.h"
#include "plan/overlap.h"

namespace lockstep {
namespace {

// The share of a group's time in a block that nothing hides.
double ExposedShare(const Instruction& i) {
  if (i.group == Group::kTensor || i.group == Group::kKeyValue) return 0.8;
  if (i.group == Group::kContext) return i.collective == Collective::kSendRecv ? 0.3 : 1;
  return i.group == Group::kExpertsAcross || i.group == Group::kExpertsWithin ? 0.6 : 0;
}

// What the forward pass of one micro-batch leaves for the backward pass.
double SavedBytes(const Program& program) {
  std::set<int> forward;
  double bytes = 0;
  for (const Instruction& i : program[kGradients]) {
    for (const auto& [tensor, written] : i.operands) {
      const Buffer& buffer = program.buffers[tensor.buffer];
      if (buffer.role != Role::kPassing) continue;
      if (i.origin.phase == Phase::kForward) {
        forward.insert(tensor.buffer);
      } else if (forward.erase(tensor.buffer) > 0) {
        bytes += static_cast<double>(buffer.bytes);
      }
    }
  }
  return bytes;
}

// Of a stage, in micro-batches: the idle time, and the most that are held at once.
std::pair<double, double> BubbleAndHeld(const ParallelSettings& p, double micro_batches,
                                        bool paired) {
  const auto stages = static_cast<double>(p.pipeline);
  const auto chunks = static_cast<double>(ChunksOfAStage(p));
  if (p.schedule == PipelineSchedule::kZeroBubble)
    return {(stages - 1) / 2.5, 1.2 * std::min(stages, micro_batches)};
  if (p.pipeline > 1 && IsVShaped(p.schedule)) {
    return {(stages - 1) / (p.schedule == PipelineSchedule::kZbv ? 5 : 2.5),
            std::min(stages + 1, micro_batches)};
  }
  const double ahead =
      (chunks > 1 ? (stages - 1) / chunks : 0) + (paired && stages > 1 ? 1 / chunks : 0);
  return {(stages - 1) / (micro_batches < stages ? 1 : chunks),
          std::min(stages + ahead, micro_batches)};
}

}  // namespace

// A block costs what it adds to a model of the first block alone. An architecture whose code cannot
// build such models is measured whole, and its ends count as one more block.
Estimator::Estimator(const Model& model, const Hardware& hardware, const ClusterSpec& spec)
    : model_(model), hardware_(hardware), spec_(spec) {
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

Estimator::Cost Estimator::Measure(const Settings& s, const Model& sample) const {
  Job job = SampleJob(s, sample, hardware_);
  job.overlap.passes = true;  // which takes the fewest slices
  const auto [program, state] = Compile(job, 0);
  const Fabric fabric(job, spec_);
  Cost cost = {.saved = SavedBytes(program)};
  cost.passing = static_cast<double>(program.Bytes(Role::kPassing)) - cost.saved;
  for (const Instruction& i : program[kGradients]) {
    if (!i.communicates()) {
      cost.kernels += KernelSeconds(i, program.buffers, spec_, s.plan.document_tokens);
    } else if (i.origin.layer >= 0) {
      const Work work = fabric.Price(i.collective, i.group, i.LikelyBytes(program.buffers));
      (work.resource == Resource::kWithin ? cost.within : cost.between) += work.seconds;
      cost.exposed += ExposedShare(i) * work.seconds;
    }
  }
  for (const FlatBucket& bucket : state.buckets) {
    if (bucket.fixed) {
      (bucket.routed ? cost.fixed_routed : cost.fixed_dense) +=
          static_cast<double>(bucket.whole.weights.bytes()) / 2;
    }
    (bucket.routed ? cost.routed : cost.dense) +=
        static_cast<double>(bucket.whole.gradients.size());
  }
  return cost;
}

void Estimator::Cost::Add(double times, const Cost& other) {
  for (const auto field :
       {&Cost::kernels, &Cost::within, &Cost::between, &Cost::exposed, &Cost::saved, &Cost::passing,
        &Cost::dense, &Cost::routed, &Cost::fixed_dense, &Cost::fixed_routed})
    this->*field += times * other.*field;
}

const Estimator::Parts& Estimator::Measured(const Split& split, const Settings& settings) {
  const auto [entry, is_new] = measured_.try_emplace(split);
  if (!is_new) return entry->second;
  Settings s = settings;
  ParallelSettings& p = s.parallel;
  std::tie(p.tensor, p.context, p.context_mode, p.expert, s.data.micro_batch, s.data.seq_len,
           s.memory.recompute) = split;
  for (const auto& [sample, in_block, in_ends] : samples_) {
    Cost cost = Measure(s, sample);
    entry->second.ends.passing =
        std::max(entry->second.ends.passing, std::exchange(cost.passing, 0));
    entry->second.block.Add(in_block, cost);
    entry->second.ends.Add(in_ends, cost);
  }
  return entry->second;
}

// What it changes to split the experts depends only on a rank's number of tokens. So that is
// measured apart from the other axes, and not for each combination with them.
Estimator::Parts Estimator::PartsOf(const Settings& s, Recompute level) {
  const ParallelSettings& p = s.parallel;
  Parts parts = Measured(
      {p.tensor, p.context, p.context_mode, 1, s.data.micro_batch, s.data.seq_len, level}, s);
  if (p.expert == 1) return parts;
  const int64_t common = std::gcd(s.data.micro_batch, p.tensor * p.context);
  const int64_t micro_batch = s.data.micro_batch / common;
  const int64_t seq_len = CeilDiv(s.data.seq_len * common, p.tensor * p.context);
  for (const auto& [expert, sign] : {std::pair{p.expert, 1.0}, {1, -1.0}}) {
    const Parts& other =
        Measured({1, 1, ContextMode::kRing, expert, micro_batch, seq_len, level}, s);
    parts.block.Add(sign, other.block);
    parts.ends.Add(sign, other.ends);
  }
  return parts;
}

const Estimator::SlotBytes& Estimator::SlotBytesOf(const Settings& s) {
  if (slot_bytes_) return *slot_bytes_;
  const std::vector<LogicalTensor>& tensors = model_.graph->tensors;
  const std::vector<Policy> policies = ResolvePolicies(s, DType::kBf16, hardware_.target, tensors);
  int64_t weights = 0;
  int64_t bytes = 0;
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (policies[i].trained()) weights += tensors[i].size();
    for (const Slot& slot : policies[i].slots())
      bytes += tensors[i].size() / slot.group * SizeOf(slot.dtype);
  }
  return slot_bytes_.emplace(
      SlotBytes{static_cast<double>(bytes) / static_cast<double>(std::max<int64_t>(weights, 1)),
                static_cast<double>(MatrixSlotBytes(*model_.graph, policies))});
}

const Estimator::Unfrozen& Estimator::UnfrozenOf(const Settings& s) {
  if (unfrozen_) return *unfrozen_;
  if (s.optimizer.groups.empty()) return unfrozen_.emplace();
  Job job = *ResolveJob(s, model_, hardware_);
  std::array<double, 2> all = {1, 1};  // dense and routed parameters; neither may be 0
  std::array<double, 2> trained = all;
  int64_t first_layer = model_.blocks;
  for (const LogicalTensor& tensor : model_.graph->tensors) {
    if (tensor.fixed()) continue;
    const size_t kind = tensor.lives_with_experts() ? 1 : 0;
    all[kind] += static_cast<double>(tensor.size());
    if (GroupOf(tensor, s.optimizer.groups).frozen) continue;
    trained[kind] += static_cast<double>(tensor.size());
    first_layer = std::min<int64_t>(first_layer, std::max(tensor.layer, 1));
  }
  const double flops = job.FlopsPerToken();
  job.settings.optimizer.groups.clear();
  job.layer_flops = LayerFlops(job);
  return unfrozen_.emplace(
      Unfrozen{trained[0] / all[0], trained[1] / all[1], flops / job.FlopsPerToken(),
               1 - static_cast<double>(first_layer - 1) / static_cast<double>(model_.blocks)});
}

Estimator::Balance Estimator::BalanceOf(const Settings& s) {
  const ParallelSettings& p = s.parallel;
  const auto [entry, is_new] =
      balances_.try_emplace({p.pipeline, ChunksOfAStage(p), IsVShaped(p.schedule)});
  Balance& balance = entry->second;
  if (!is_new) return balance;
  const Job job = *ResolveJob(s, model_, hardware_);
  const std::vector<double>& costs = job.layer_costs;
  std::vector<double> by_stage(p.pipeline);
  double heaviest_chunk = 0;
  auto next = costs.begin() + 1;
  for (int chunk = 0; const int64_t blocks : job.BlocksByChunk()) {
    const int stage = job.stages.stage_of[chunk++];
    const bool last = chunk == job.stages.chunks();
    const double cost = std::accumulate(next, next + blocks, last ? costs.back() : 0);
    by_stage[stage] += cost;
    heaviest_chunk = std::max(heaviest_chunk, cost);
    next += blocks;
    balance.blocks = std::max(balance.blocks, static_cast<double>(job.BlocksOf(stage)));
  }
  // Neighbouring stages wait for a chunk that is heavier than theirs, about half of the time.
  const double total = std::accumulate(costs.begin(), costs.end(), 0.0);
  const double waits =
      ChunksOfAStage(p) > 1 ? (heaviest_chunk - total / job.stages.chunks()) / 2 : 0;
  balance.heaviest = (std::ranges::max(by_stage) + waits) / total;
  return balance;
}

Estimator::Guess Estimator::Of(const Settings& s, const Mesh& mesh) {
  const int64_t count = s.data.global_batch / (mesh.data * s.data.micro_batch);
  const auto micro_batches = static_cast<double>(count);
  const bool paired = MayOverlapPasses(s.parallel, count);
  const auto block_at = [&](int level) { return PartsOf(s, static_cast<Recompute>(level)).block; };
  const auto [block, ends] = PartsOf(s, Recompute::kNone);
  const auto [bubble, held] = BubbleAndHeld(s.parallel, micro_batches, paired);
  const double paired_share = paired ? std::max(1 - held / micro_batches, 0.0) : 0;
  const auto seconds_of = [&](const Cost& cost) {
    const double talking = cost.within + cost.between;
    const double alone =
        cost.kernels + cost.exposed + spec_.overlap_cost * (talking - cost.exposed);
    return std::lerp(
        alone, std::max({cost.kernels + spec_.overlap_cost * talking, cost.within, cost.between}),
        paired_share);
  };
  const auto [heaviest, blocks] = BalanceOf(s);
  const Unfrozen& unfrozen = UnfrozenOf(s);

  // The state of the fullest stage, and the time to move it.
  double bytes = ends.saved + (paired ? 2 : 1) * ends.passing;
  const SlotBytes& slots = SlotBytesOf(s);
  if (!s.memory.Offloads("optimizer")) bytes += slots.of_matrices / mesh.ranks();
  const bool compressed = !CompressingSetting(s).empty();
  double each_micro_batch = 0;
  double once = 0;
  const auto add_state = [&](double parameters, double trained, double largest,
                             const Shards& shards, int copies, int near, double masters = 4) {
    const double weights = s.memory.Offloads("weights") ? 0 : 2;
    const double optimizer = masters + trained * slots.of_a_weight;
    const double sums = s.run.reproducible ? 8 : 4;  // the bytes of a gradient
    bytes += parameters * (weights / shards.weights + sums * trained / shards.gradients +
                           (s.memory.Offloads("optimizer") ? 0 : optimizer / shards.optimizer));
    if (compressed) bytes += parameters * trained * 8 / shards.optimizer;  // two residuals
    bytes += largest * ((shards.weights > 1 ? 4 : 0) + (shards.gradients > 1 ? 2 * sums : 0));
    const auto seconds = [&](int ranks) {  // for a byte of each parameter
      const double gb_s =
          ranks <= near ? spec_.within.gb_s : spec_.between.gb_s * near / hardware_.ranks_per_node;
      return parameters * (1 - 1.0 / ranks) / (1e9 * gb_s);
    };
    each_micro_batch += sums * trained * seconds(shards.gradients) + 4 * seconds(shards.weights);
    once += trained * ((shards.optimizer > 1 ? 4 : 5) *
                           seconds(compressed ? shards.optimizer : copies) / shards.weights +
                       parameters / shards.optimizer * 34 / (1e9 * spec_.copy_gb_s));
  };
  const int near = mesh.StageRanksWithin(hardware_.ranks_per_node);
  add_state(blocks * block.dense + ends.dense / std::min(mesh.pipeline, 2), unfrozen.dense,
            std::max(block.dense, ends.dense / 2), mesh.shards, mesh.replicas(),
            std::max(near / mesh.tensor, 1));
  add_state(blocks * block.routed, unfrozen.routed, block.routed, mesh.expert_shards,
            mesh.expert_replicas(), std::max(near / mesh.expert_group(), 1));
  add_state(blocks * block.fixed_dense + ends.fixed_dense / std::min(mesh.pipeline, 2), 0,
            std::max(block.fixed_dense, ends.fixed_dense / 2), {mesh.shards.weights},
            mesh.replicas(), std::max(near / mesh.tensor, 1), /*masters=*/0);
  add_state(blocks * block.fixed_routed, 0, block.fixed_routed, {mesh.expert_shards.weights},
            mesh.expert_replicas(), std::max(near / mesh.expert_group(), 1), /*masters=*/0);

  double room = kComfortableShare * spec_.memory_gib - spec_.reserved_gib - 3 * spec_.group_gib;
  if (s.memory.limit_gib > 0) room = std::min(room, s.memory.limit_gib);
  room = std::max(room * kGib, 1.0);
  // Each level goes as far as it must.
  double seconds = seconds_of(block);
  const double saving_blocks = held * blocks * unfrozen.blocks;
  bytes += saving_blocks * block.saved;
  const bool recomputes = bytes > room;
  for (int level = 1; level <= static_cast<int>(Recompute::kFull) && bytes > room; ++level) {
    const Cost before = block_at(level - 1);
    const Cost after = block_at(level);
    const double saving = saving_blocks * (before.saved - after.saved);
    const double share = saving > 0 ? std::min((bytes - room) / saving, 1.0) : 1;
    bytes -= share * saving;
    seconds += share * (seconds_of(after) - seconds_of(before));
  }
  if (mesh.pipeline > 1) {  // two handovers for each chunk
    const int64_t handover = 2 * s.data.micro_batch * s.data.seq_len * model_.hidden /
                             mesh.context / (s.parallel.sequence ? mesh.tensor : 1);
    seconds +=
        static_cast<double>(2 * ChunksOfAStage(s.parallel) * handover * hardware_.ranks_per_node) /
        (1e9 * spec_.between.gb_s) * std::lerp(1, spec_.overlap_cost, paired_share) /
        (heaviest * static_cast<double>(model_.blocks));
  }
  const double pass =
      std::max(heaviest * unfrozen.flops *
                       (static_cast<double>(model_.blocks) * seconds + seconds_of(ends)) +
                   spec_.overlap_cost * each_micro_batch,
               each_micro_batch);
  return {(micro_batches + bubble) * pass + once, bytes / room, recomputes};
}

}  // namespace lockstep
