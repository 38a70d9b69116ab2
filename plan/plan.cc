#include "plan/plan.h"

#include <algorithm>
#include <array>
#include <map>
#include <numeric>
#include <utility>

#include "plan/overlap.h"
#include "plan/simulator.h"
#include "plan/traffic.h"

namespace lockstep {
namespace {

constexpr int kMostRanksCompiled = 16;
constexpr int64_t kLongStep = 4096;  // in passes of a block over a micro-batch

double EndOf(const std::vector<std::vector<Interval>>& times) {
  double end = 0;
  for (const std::vector<Interval>& stage : times) end = std::max(end, stage.back().end);
  return end;
}

std::vector<Span> SpansOf(const Program& program, const std::vector<Interval>& times) {
  std::vector<Span> spans;
  auto at = times.begin();
  for (const Routine* routine : program.step()) {
    for (const Instruction& instruction : *routine) {
      spans.push_back({&instruction, at->start, at->end});
      ++at;
    }
    ++at;  // the host's wait
  }
  return spans;
}

void Time(const std::vector<Tasks>& tasks, Plan& plan) {
  const auto times = Simulate(tasks, {.overlap_cost = plan.spec.overlap_cost});
  for (size_t s = 0; Plan::Stage & stage : plan.stages) {
    for (const Task& task : tasks[s])
      stage.compute_s += task.work.resource == Resource::kCompute ? task.work.seconds : 0;
    plan.compute_s += stage.compute_s / static_cast<double>(tasks.size());
    if (stage.program) stage.spans = SpansOf(*stage.program, times[s]);
    ++s;
  }
  plan.step_s = EndOf(times);
  plan.slow_network_s =
      EndOf(Simulate(tasks, {.overlap_cost = plan.spec.overlap_cost, .network_slowness = 2}));
  if (tasks.size() > 1)
    plan.bubble_s = EndOf(Simulate(tasks, {.free_network = true})) - plan.compute_s;
  plan.exposed_s = std::max(plan.step_s - plan.compute_s - plan.bubble_s, 0.0);
}

Plan PlanOfChoices(const Job& job, const ClusterSpec& spec, Detail detail, bool only_if_it_fits) {
  Plan plan = {job, spec};
  const Fabric fabric(job, spec);
  const int part_ranks = job.mesh.context * job.mesh.tensor;  // of a replica, in one stage
  const int replica = part_ranks * job.mesh.pipeline;
  const int compiled = detail > Detail::kQuick && replica <= kMostRanksCompiled ? part_ranks : 1;
  std::map<int, Messages> messages;  // by rank
  std::vector<Tasks> tasks;
  for (int s = 0; s < job.mesh.pipeline; ++s) {
    Plan::Stage& stage = plan.stages.emplace_back();
    stage.rank = job.mesh.RankFor(s);
    if (job.settings.memory.recompute == Recompute::kAuto) {
      for (int rank = stage.rank - compiled + 1; rank < stage.rank; ++rank)
        CompileToFit(plan.job, rank, fabric, spec);
    }
    for (int rank = stage.rank; rank > stage.rank - compiled; --rank) {
      Program program = CompileToFit(plan.job, rank, fabric, spec);
      const Footprint memory = Footprint::Of(program, job, fabric, spec);
      if (memory.tensors > stage.memory.tensors) stage.memory = memory;
      plan.fits = plan.fits && memory.Fits(job.settings, spec.memory_gib);
      if (job.settings.memory.offload_dir.empty())
        plan.fits = plan.fits && static_cast<double>(memory.offloaded * job.hardware.full_node) <=
                                     spec.host_memory_gib * kGib;
      if (rank == stage.rank) plan.instructions += std::ssize(program[kGradients]);
      if (only_if_it_fits && !plan.fits) return plan;
      messages.emplace(rank, program);
      if (rank != stage.rank) continue;
      tasks.push_back(TasksOf(program, job, fabric, spec));
      if (detail == Detail::kWithSpans)
        stage.program = std::make_shared<Program>(std::move(program));
    }
  }
  plan.sent = CountTraffic(fabric, [&](int rank) -> const Messages& {
    return messages.lower_bound(rank - job.mesh.DataIndex(rank) * part_ranks)->second;
  });
  Time(tasks, plan);
  return plan;
}

// In the steady state, each round of as many micro-batches as stages takes the same time.
Plan PlanForRanking(const Job& job, const ClusterSpec& spec) {
  const int64_t round = job.mesh.pipeline;
  const int64_t few = std::max<int64_t>(2 * round, 3);
  if (job.micro_batches() < 3 * few + 2 * round ||
      job.micro_batches() * job.model.blocks < kLongStep)
    return PlanOfChoices(job, spec, Detail::kQuick, /*only_if_it_fits=*/true);
  const auto plan_of = [&](Job brief, int64_t micro_batches) {
    brief.settings.data.DropRamp();
    brief.settings.data.global_batch =
        micro_batches * job.mesh.data * job.settings.data.micro_batch;
    Plan plan = PlanOfChoices(brief, spec, Detail::kQuick, /*only_if_it_fits=*/true);
    plan.job.settings.data = job.settings.data;
    return plan;
  };
  Plan plan = plan_of(job, few + round);
  if (!plan.fits) return plan;
  Plan shorter = plan_of(plan.job, few);
  if (!shorter.fits) return shorter;
  const double rounds =
      static_cast<double>(job.micro_batches() - few - round) / static_cast<double>(round);
  const auto extend = [&]<class T>(T& value, T before) {
    value += static_cast<T>(rounds * static_cast<double>(value - before));
  };
  for (const auto field :
       {&Plan::step_s, &Plan::compute_s, &Plan::bubble_s, &Plan::exposed_s, &Plan::slow_network_s})
    extend(plan.*field, shorter.*field);
  for (const auto field : {&Traffic::within_node, &Traffic::between_nodes})
    extend(plan.sent.*field, shorter.sent.*field);
  for (int s = 0; s < round; ++s) extend(plan.stages[s].compute_s, shorter.stages[s].compute_s);
  plan.instructions += shorter.instructions;
  plan.extrapolated = true;
  return plan;
}

}  // namespace

const Footprint& Plan::largest() const {
  return std::ranges::max_element(stages, {}, [](const Stage& s) { return s.memory.tensors; })
      ->memory;
}

StatusOr<Hardware> HardwareOf(const ClusterSpec& spec, const Settings& settings) {
  const ParallelSettings& p = settings.parallel;
  Hardware hardware = {
      spec.target(), static_cast<int>(settings.plan.gpus),
      static_cast<int>(p.ranks_per_node > 0 ? p.ranks_per_node : spec.ranks_per_node)};
  const Target asked(settings.run.device == DeviceChoice::kCpu ? DeviceKind::kCpu
                                                               : DeviceKind::kCuda);
  if (settings.run.device != DeviceChoice::kAuto && asked.device != spec.kind)
    hardware.target = asked;
  if (hardware.ranks == 0) {
    const int64_t fewest = p.pipeline * std::lcm(p.tensor * p.context, p.expert * p.expert_tensor);
    if (fewest > 1 << 20)
      return BadInput("the layout needs ", fewest, " ranks, and plan.gpus has a limit of ",
                      1 << 20);
    hardware.ranks = static_cast<int>(fewest);
  }
  hardware.full_node = std::min(hardware.ranks_per_node, hardware.ranks);
  hardware.ranks_per_node = std::gcd(hardware.full_node, hardware.ranks);
  if (settings.run.precision == Precision::kFp8 && spec.fp8_tflops == 0)
    return BadInput("run.precision=fp8 needs a device that has it, which ", spec.name, " does not");
  return hardware;
}

std::vector<Span> SimulateAlone(const Program& program, const Job& job, ClusterSpec spec) {
  spec.spread = 0;
  Tasks tasks = TasksOf(program, job, Fabric(job, spec), spec);
  for (Task& task : tasks) {
    task.meeting = 0;
    std::array<double, 2> seconds{};  // each way
    for (const auto& [stage, is_send, work] : std::exchange(task.transfers, {})) {
      seconds[is_send ? 1 : 0] += work.seconds;
      task.work = {work.resource, std::ranges::max(seconds)};
    }
  }
  return SpansOf(program, Simulate({tasks}, {.overlap_cost = spec.overlap_cost})[0]);
}

Plan MakePlan(const Job& job, const ClusterSpec& spec, Detail detail) {
  Job chosen = job;
  ChooseUpdatePlace(spec, chosen);
  ChooseOverlap(spec, /*room=*/true, chosen);
  const auto plan_of_chosen = [&](bool only_if_it_fits) {
    return detail == Detail::kForRanking ? PlanForRanking(chosen, spec)
                                         : PlanOfChoices(chosen, spec, detail, only_if_it_fits);
  };
  if (chosen.overlap.passes != job.overlap.passes) {
    if (Plan plan = plan_of_chosen(/*only_if_it_fits=*/true); plan.fits) return plan;
    ChooseOverlap(spec, /*room=*/false, chosen);
  }
  return plan_of_chosen(/*only_if_it_fits=*/false);
}

}  // namespace lockstep
