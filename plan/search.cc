#include "plan/search.h"

#include <absl/strings/str_format.h>

#include <algorithm>
#include <future>
#include <list>
#include <tuple>
#include <utility>

#include "core/log.h"
#include "core/stopwatch.h"
#include "parallel/layout/layout.h"
#include "parallel/layout/reproducible.h"
#include "plan/candidates.h"

namespace lockstep {
namespace {

constexpr size_t kFewestPlans = 24;
constexpr size_t kMostPlansTried = 64;
constexpr size_t kMostLastResorts = 8;
constexpr size_t kAtOnce =
    4;  // whatever the number of cores, so that the result does not depend on it
// In instructions compiled. It bounds the time in a way that all machines agree on.
constexpr int64_t kMostWork = 7'000'000;
constexpr int64_t kWorkOfAnyPlan = 50'000;
constexpr double kPessimism = 1.05;  // an estimate is seldom further than this above the plan
constexpr double kSecondsBetweenReports = 3;

// Plans the most promising candidates. Estimates err alike for layouts that are alike, so half of
// the plans go to meshes not yet tried, and half to the neighbours of the best plan so far.
class Search {
 public:
  Search(const Settings& plain, const Model& model, const Hardware& hardware,
         const ClusterSpec& spec)
      : plain_(plain), model_(model), hardware_(hardware), spec_(spec) {}

  StatusOr<std::vector<Plan>> Run(const std::vector<Candidate>& candidates, size_t most_tried) && {
    waiting_.assign(candidates.begin(), candidates.end());
    while (!waiting_.empty() && tried_.size() < most_tried &&
           (work_ < kMostWork || plans_.empty()) &&
           (CouldWin(waiting_.front()) || plans_.size() < kFewestPlans)) {
      LS_TRY(PlanSome());
      Report(most_tried);
    }
    std::ranges::stable_sort(plans_, {}, &Plan::step_s);
    return std::move(plans_);
  }

 private:
  bool CouldWin(const Candidate& c) const {
    return plans_.empty() || c.guess_s < kPessimism * best_s_;
  }

  Status PlanSome() {
    std::vector<std::future<Plan>> planned;
    while (!waiting_.empty() && planned.size() < kAtOnce) {
      LS_ASSIGN(const Job job, ResolveJob(TakeNext().With(plain_), model_, hardware_));
      planned.push_back(std::async(
          std::launch::async, [job, this] { return MakePlan(job, spec_, Detail::kForRanking); }));
    }
    for (size_t next = tried_.size() - planned.size(); std::future<Plan> & future : planned) {
      Plan plan = future.get();
      const Candidate& candidate = tried_[next++];
      // To find how much a stage must recompute takes a few trials.
      work_ += kWorkOfAnyPlan +
               plan.instructions * (std::ranges::max(plan.job.recompute_steps) > 0 ? 2 : 1);
      if (!plan.fits) continue;
      if (plans_.empty() || plan.step_s < best_s_)
        std::tie(best_, best_s_) = std::tie(candidate, plan.step_s);
      plans_.push_back(std::move(plan));
    }
    return OkStatus();
  }

  const Candidate& TakeNext() {
    const auto is_neighbour = [&](const Candidate& c) {
      return CouldWin(c) && c.DistanceTo(best_) == 1;
    };
    const auto has_new_mesh = [&](const Candidate& c) {
      return CouldWin(c) == CouldWin(waiting_.front()) &&
             std::ranges::none_of(tried_, [&](const Candidate& old) { return c.HasMeshOf(old); });
    };
    auto next = waiting_.end();
    if (!plans_.empty() && tried_.size() % 2 == 1)
      next = std::ranges::find_if(waiting_, is_neighbour);
    if (next == waiting_.end()) next = std::ranges::find_if(waiting_, has_new_mesh);
    if (next == waiting_.end()) next = waiting_.begin();
    tried_.push_back(std::move(*next));
    waiting_.erase(next);
    return tried_.back();
  }

  void Report(size_t most_tried) {
    if (since_report_.seconds() < kSecondsBetweenReports) return;
    since_report_ = {};
    const auto done =
        std::max(100 * work_ / kMostWork, static_cast<int64_t>(100 * tried_.size() / most_tried));
    Log(Cat("searching, at least ", std::min<int64_t>(done, 100), "% done: ", tried_.size(),
            " layouts planned",
            plans_.empty() ? "" : absl::StrFormat(", the best at %.4g s a step", best_s_)));
  }

  const Settings& plain_;
  const Model& model_;
  const Hardware& hardware_;
  const ClusterSpec& spec_;
  std::list<Candidate> waiting_;
  std::vector<Candidate> tried_;
  std::vector<Plan> plans_;
  Candidate best_;
  double best_s_ = 0;
  int64_t work_ = 0;
  Stopwatch since_report_;
};

// The settings with no choice made that a search makes.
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
  if (s.run.reproducible) {  // whose bits depend on these, and on the micro-batch
    s.parallel.tensor = asked.tensor;
    s.parallel.sequence = asked.sequence;
    s.parallel.context = asked.context;
    s.parallel.context_mode = asked.context_mode;
  } else {
    s.data.micro_batch = 1;
  }
  return s;
}

}  // namespace

StatusOr<std::vector<Plan>> SearchLayouts(const Settings& settings, const Model& model,
                                          const Hardware& hardware, const ClusterSpec& spec) {
  Settings plain = WithoutLayout(settings);
  LS_TRY(CheckReproducible(plain, model, hardware.target));
  if (plain.data.global_batch == 0)
    plain.data.global_batch = hardware.ranks * settings.data.micro_batch;
  Settings bare = plain;  // thousands of layouts are tried, and none depends on the lists of files
  bare.data.train = bare.data.valid = {};
  Estimator estimator(model, hardware, spec);
  for (const Scope scope : {Scope::kPromising, Scope::kAll}) {
    auto plans = Search(plain, model, hardware, spec)
                     .Run(FindCandidates(bare, model, hardware, estimator, scope),
                          scope == Scope::kAll ? kMostLastResorts : kMostPlansTried);
    if (!plans.ok() || !plans->empty()) return plans;
  }
  if (model.max_seq_len > 0 && plain.data.seq_len > model.max_seq_len)
    return CheckBatch(plain, model, 1);  // which names a fault that no layout mends
  return BadInput("no layout of ", hardware.ranks, " x ", spec.name,
                  " suits the model and data.global_batch=", plain.data.global_batch,
                  " and fits in memory; take more ranks, or a number that shares more factors "
                  "with the batch",
                  plain.run.reproducible
                      ? ". Under run.reproducible, parallel.tensor, parallel.context and "
                        "data.micro_batch stay as they are set"
                      : "");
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
