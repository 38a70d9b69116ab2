#include "plan/search.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <future>

#include "parallel/layout/layout.h"
#include "plan/estimate.h"

namespace lockstep {
namespace {

constexpr size_t kPlansWanted = 24;
constexpr size_t kMostPlansTried = 96;
constexpr size_t kMostLastResorts = 8;
constexpr int kMostOfOneMesh = 3;  // so that an error of the estimate cannot hide a whole family
// In passes of a block over a micro-batch. It bounds the time in a way that all machines agree on.
constexpr int64_t kMostWork = 150'000;
constexpr int64_t kLargestMicroBatch = 64;
constexpr int64_t kFewestTokensOfAContextRank = 1024;

// The layouts that can be fast, or once none of those works, all that could.
enum class Scope { kPromising, kAll };

using Choices = std::vector<Settings>;

// Each of `choices` at each value, where `apply` returns true.
template <class Values, class Apply>
void Branch(Choices& choices, const Values& values, const Apply& apply) {
  Choices more;
  for (const Settings& choice : choices) {
    for (const auto& value : values) {
      Settings s = choice;
      if (apply(s, value)) more.push_back(std::move(s));
    }
  }
  choices = std::move(more);
}

Choices Meshes(const Settings& plain, const Model& model, const Hardware& h, Scope scope) {
  const auto sizes = [&](int64_t promising) {
    return Divisors(h.ranks, scope == Scope::kAll ? h.ranks : promising);
  };
  Choices choices = {plain};
  Branch(choices, sizes(std::max(2 * h.ranks_per_node, 8)), [&](Settings& s, int64_t n) {
    return model.Largest(Axis::kHeads) % (s.parallel.tensor = n) == 0;
  });
  Branch(choices, sizes(std::max<int64_t>(plain.data.seq_len / kFewestTokensOfAContextRank, 2)),
         [](Settings& s, int64_t n) {
           ParallelSettings& p = s.parallel;
           p.context = n;
           p.sequence = p.tensor > 1 && s.data.seq_len % (p.tensor * p.context) == 0;
           return s.data.seq_len % n == 0;
         });
  Branch(choices, std::array{ContextMode::kRing, ContextMode::kUlysses},
         [](Settings& s, ContextMode mode) {
           return (s.parallel.context_mode = mode) == ContextMode::kRing || s.parallel.context > 1;
         });
  // The embedding and the head may each have a stage of their own.
  Branch(choices, Divisors(h.ranks, model.blocks + 2), [&](Settings& s, int64_t n) {
    s.parallel.pipeline = n;
    const int64_t replica = RanksOfAReplica(s.parallel);
    return h.ranks % replica == 0 && s.data.BatchUnit() % (h.ranks / replica) == 0;
  });
  Branch(choices, Divisors(model.ExpertDivisor(), h.ranks), [&](Settings& s, int64_t n) {
    s.parallel.expert = n;
    return MeshOfSizes(s.parallel, h.ranks).ok();
  });
  return choices;
}

// The ways to run on one mesh.
Choices Variants(const Settings& mesh, const Model& model, const Hardware& h, Scope scope) {
  const auto works = [&](const Settings& s) {
    return CheckAxes(s, model, h.ranks).ok() && CheckBatch(s, model, h.ranks).ok();
  };
  Choices choices = {mesh};
  const int64_t sequences = mesh.data.BatchUnit() / (h.ranks / RanksOfAReplica(mesh.parallel));
  const bool all = scope == Scope::kAll;
  Branch(choices, Divisors(sequences, all ? sequences : kLargestMicroBatch),
         [&](Settings& s, int64_t n) {
           s.data.micro_batch = n;
           return works(s) && (all || std::has_single_bit<uint64_t>(n) ||
                               std::has_single_bit<uint64_t>(sequences / n));
         });
  if (all && !choices.empty()) choices.resize(1);  // the smallest needs the least memory
  using enum PipelineSchedule;
  constexpr std::array<std::pair<PipelineSchedule, int>, 7> kSchedules = {{{k1F1B, 0},
                                                                           {kZeroBubble, 0},
                                                                           {kZbv, 0},
                                                                           {kDualPipeV, 0},
                                                                           {kInterleaved, 2},
                                                                           {kInterleaved, 4},
                                                                           {kInterleaved, 8}}};
  Branch(choices, kSchedules, [](Settings& s, const auto& schedule) {
    std::tie(s.parallel.schedule, s.parallel.chunks) = schedule;
    return s.parallel.pipeline > 1 || schedule.first == k1F1B;
  });
  const int64_t replicas = h.ranks / (mesh.parallel.tensor * mesh.parallel.pipeline);
  const int64_t near = MeshOfSizes(mesh.parallel, h.ranks)->ReplicasWithin(h.ranks_per_node);
  const std::array<std::pair<int, int64_t>, 5> shardings = {
      {{0, 0}, {1, 0}, {2, 0}, {3, 0}, {3, near}}};
  Branch(choices, shardings, [&](Settings& s, const auto& sharding) {
    const auto [zero, group] = sharding;
    std::tie(s.parallel.zero, s.parallel.shard_group) = sharding;
    return (zero == 0 || replicas > 1) && group != 1 && group < replicas && works(s);
  });
  return choices;
}

// The few best of each mesh, best first. The estimate of memory is rough, so a last resort may be
// well over it.
Choices Shortlist(const Settings& plain, const Model& model, const Hardware& h,
                  Estimator& estimator, Scope scope) {
  const double most_fullness = scope == Scope::kAll ? 2 : 1.1;
  const double penalty = scope == Scope::kAll ? 64 : 4;
  std::multimap<double, Settings> all;
  for (const Settings& mesh : Meshes(plain, model, h, scope)) {
    std::multimap<double, Settings> own;
    for (const Settings& s : Variants(mesh, model, h, scope)) {
      const auto [seconds, fullness] =
          estimator.Of(s, *ChooseMesh(s, model, h.ranks, h.ranks_per_node), h);
      if (fullness <= most_fullness)
        own.emplace(seconds * std::pow(std::max(fullness, 1.0), penalty), s);
    }
    for (int i = 0; i < kMostOfOneMesh && !own.empty(); ++i) all.insert(own.extract(own.begin()));
  }
  Choices choices;
  for (const auto& [seconds, s] : all) choices.push_back(s);
  return choices;
}

// In the order of `choices`, until there are enough.
StatusOr<std::vector<Plan>> PlansThatFit(const Choices& choices, const Model& model,
                                         const Hardware& hardware, const ClusterSpec& spec) {
  // A few at a time, so that the choice does not depend on the number of cores.
  constexpr size_t kAtOnce = 4;
  std::vector<Plan> plans;
  int64_t work = 0;
  for (size_t next = 0; next < choices.size() && plans.size() < kPlansWanted &&
                        (work < kMostWork || plans.empty());) {
    std::vector<std::future<Plan>> planned;
    for (; next < choices.size() && planned.size() < kAtOnce; ++next) {
      LS_ASSIGN(const Job job, ResolveJob(choices[next], model, hardware));
      work += job.micro_batches() * model.blocks;
      planned.push_back(std::async(std::launch::async,
                                   [job, &spec] { return MakePlan(job, spec, Detail::kQuick); }));
    }
    for (std::future<Plan>& future : planned) {
      if (Plan plan = future.get(); plan.fits) plans.push_back(std::move(plan));
    }
  }
  return plans;
}

}  // namespace

Settings WithoutLayout(Settings s) {
  const ParallelSettings asked = std::exchange(s.parallel, {});
  s.parallel.gradient_transport = asked.gradient_transport;
  s.parallel.collectives = asked.collectives;
  s.parallel.ranks_per_node = asked.ranks_per_node;
  s.parallel.switches = asked.switches;
  s.parallel.bucket_mb = asked.bucket_mb;
  s.parallel.prefetch = asked.prefetch;
  s.parallel.overlap = asked.overlap;
  if (asked.overlap_passes == Toggle::kOff) s.parallel.overlap_passes = Toggle::kOff;
  s.memory.recompute = Recompute::kAuto;
  s.data.micro_batch = 1;
  return s;
}

StatusOr<std::vector<Plan>> SearchLayouts(const Settings& settings, const Model& model,
                                          const Hardware& hardware, const ClusterSpec& spec) {
  Settings plain = WithoutLayout(settings);
  if (plain.data.global_batch == 0)
    plain.data.global_batch = hardware.ranks * settings.data.micro_batch;
  // Thousands of layouts are tried, and none depends on the lists of files.
  plain.data.train = plain.data.valid = {};
  Estimator estimator(model, spec);
  std::vector<Plan> plans;
  for (const Scope scope : {Scope::kPromising, Scope::kAll}) {
    Choices choices = Shortlist(plain, model, hardware, estimator, scope);
    choices.resize(
        std::min(choices.size(), scope == Scope::kAll ? kMostLastResorts : kMostPlansTried));
    for (Settings& s : choices) {
      s.data.train = settings.data.train;
      s.data.valid = settings.data.valid;
    }
    LS_ASSIGN(plans, PlansThatFit(choices, model, hardware, spec));
    if (!plans.empty()) break;
  }
  if (plans.empty()) {
    if (model.max_seq_len > 0 && plain.data.seq_len > model.max_seq_len)
      return CheckBatch(plain, model, 1);  // which names a fault that no layout mends
    return BadInput("no layout of ", hardware.ranks, " x ", spec.name,
                    " suits the model and data.global_batch=", plain.data.global_batch,
                    " and fits in memory; take more ranks, or a number that shares more factors "
                    "with the batch");
  }
  std::ranges::stable_sort(plans, {}, &Plan::step_s);
  return plans;
}

StatusOr<Plan> PlanOf(const Settings& settings, Detail detail) {
  LS_ASSIGN(const ClusterSpec spec, ClusterOf(settings));
  LS_ASSIGN(const Model model, ResolveModel(settings.model));
  LS_ASSIGN(const Hardware hardware, HardwareOf(spec, settings));
  if (settings.parallel.automatic) {
    LS_ASSIGN(const auto plans, SearchLayouts(settings, model, hardware, spec));
    return MakePlan(plans[0].job, spec, detail);
  }
  LS_ASSIGN(const Job job, ResolveJob(settings, model, hardware));
  return MakePlan(job, spec, detail);
}

std::vector<std::string> OverridesOf(const Plan& plan, const Settings& asked) {
  const Settings& found = plan.job.settings;
  Settings s = asked;
  s.parallel = found.parallel;
  s.parallel.layers.clear();
  if (s.parallel.schedule != PipelineSchedule::kInterleaved) s.parallel.chunks = 0;
  s.data.global_batch = found.data.global_batch;
  s.data.micro_batch = found.data.micro_batch;
  s.memory.recompute =
      std::ranges::max(plan.job.recompute_steps) > 0 ? Recompute::kAuto : Recompute::kNone;
  return Differences(asked, s);
}

}  // namespace lockstep
