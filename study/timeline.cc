#include "study/timeline.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "parallel/pipeline/schedule.h"

namespace lockstep {
namespace {

// Joins a kernel to the pass before it if it can. Weight gradients are passes of their own only
// where they are put off, and a micro-batch's small chores belong to the pass that they are in.
void Add(Timeline::Pass kernel, bool deferred, std::vector<Timeline::Pass>& passes) {
  if (!deferred && kernel.phase == Phase::kWeightGradient) kernel.phase = Phase::kInputGradient;
  if (kernel.micro_batch < 0) kernel.phase = Phase::kUpdate;
  const auto continues = [&](int back) {
    return std::ssize(passes) >= back && passes.end()[-back].phase == kernel.phase &&
           passes.end()[-back].micro_batch == kernel.micro_batch;
  };
  if (continues(2) && passes.back().micro_batch < 0) passes.pop_back();
  if (!continues(1)) return passes.push_back(kernel);
  passes.back().end = kernel.end;
}

}  // namespace

StatusOr<Timeline> Timeline::Measured(const std::string& dir, const Json& setup) {
  LS_ASSIGN(Json trace, ReadJsonObject(dir + "/trace.json"));
  const Json parallel = setup.value("parallel", Json());
  // The distance between stages' ranks. Runs that do not give it had the data ranks outermost.
  const double stage_ranks = parallel.contains("stage_ranks")
                                 ? NumberAt(parallel, "stage_ranks")
                                 : NumberAt(parallel, "tensor") * NumberAt(parallel, "context");
  const auto* schedule =
      std::find(kScheduleNames.begin(), kScheduleNames.end(), TextAt(parallel, "schedule"));
  const bool deferred =
      DefersWeightGradients(static_cast<PipelineSchedule>(schedule - kScheduleNames.begin()));
  std::map<double, std::vector<Pass>> by_stage;
  double busy = 0;
  double end = 0;
  for (const Json& event : trace["traceEvents"]) {
    const double stage = NumberAt(event, "pid") / stage_ranks;
    const double start = NumberAt(event, "ts") / 1e6;
    const double seconds = NumberAt(event, "dur") / 1e6;
    const bool shown = stage == std::floor(stage) && stage < NumberAt(parallel, "pipeline");
    if (!shown || NumberAt(event, "tid") != 0 || !std::isfinite(start + seconds)) continue;
    const Json origin = event.value("args", Json());
    const auto phase =
        std::find(kPhaseNames.begin(), kPhaseNames.end() - 1, TextAt(origin, "phase")) -
        kPhaseNames.begin();
    const auto micro_batch =
        static_cast<int>(std::fmin(std::fmax(NumberAt(origin, "micro_batch"), -1), INT32_MAX));
    Add({static_cast<Phase>(phase), micro_batch, start, start + seconds}, deferred,
        by_stage[stage]);
    busy += seconds;
    end = std::max(end, start + seconds);
  }
  if (by_stage.empty()) return BadInput(dir, "/trace.json holds no kernels");
  Timeline timeline;
  for (auto& [stage, passes] : by_stage) timeline.stages.push_back(std::move(passes));
  busy /= static_cast<double>(by_stage.size());
  timeline.seconds = {{"compute", busy}, {"waiting", end - busy}};
  return timeline;
}

Timeline Timeline::Simulated(const Plan& plan) {
  Timeline timeline = {.seconds = {{"compute", plan.compute_s},
                                   {"exposed communication", plan.exposed_s},
                                   {"bubble", plan.bubble_s}},
                       .simulated = true};
  const bool deferred = DefersWeightGradients(plan.job.settings.parallel.schedule);
  for (const Plan::Stage& stage : plan.stages) {
    std::vector<Pass>& passes = timeline.stages.emplace_back();
    for (const auto& [i, start, end] : stage.spans) {
      if (!i->communicates())
        Add({i->origin.phase, i->origin.micro_batch, start, end}, deferred, passes);
    }
  }
  return timeline;
}

}  // namespace lockstep
