#include <algorithm>
#include <cmath>

#include "config/phases.h"
#include "config/read_settings.h"
#include "plan/search.h"
#include "study/points.h"
#include "study/report/charts.h"
#include "study/report/curve_figures.h"
#include "study/report/html.h"
#include "study/report/pages.h"

namespace lockstep {
namespace {

using html::Number;

std::string LayoutOfRun(const Json& setup) {
  const Json parallel = setup.value("parallel", Json());
  std::vector<std::string> sizes;
  for (const char* axis : {"data", "pipeline", "context", "tensor", "expert"}) {
    if (NumberAt(parallel, axis) > 1)
      sizes.push_back(Cat(axis, " ", Number(NumberAt(parallel, axis))));
  }
  if (NumberAt(parallel, "zero") > 0) sizes.push_back("ZeRO " + Number(NumberAt(parallel, "zero")));
  return sizes.empty() ? "one rank" : Join(sizes);
}

html::NamedValues FactsOfRun(const History& run) {
  const Json& setup = run.setup;
  return {{"Parameters", Number(NumberAt(setup, "parameters"))},
          {"Ranks", Cat(Number(NumberAt(setup, "ranks")), " × ", TextAt(setup, "device_name"))},
          {"Layout", LayoutOfRun(setup)},
          {"Precision", TextAt(setup, "precision")},
          {"Steps", Number(run.steps.back().step)},
          {"Tokens", Number(run.steps.back().tokens)},
          {"Final loss", Number(run.FinalLoss())},
          {"Tokens/s", Number(run.Typical(&History::Step::tokens_per_s))},
          {"MFU", Number(std::round(1e3 * run.Typical(&History::Step::mfu)) / 10) + "%"}};
}

StatusOr<Plan> PlanOfRun(const std::string& dir, const Json& setup) {
  LS_ASSIGN(
      const Settings recipe,
      ReadSettings({dir + "/settings.toml", Cat("plan.gpus=", std::fixed, NumberAt(setup, "ranks")),
                    Cat("parallel.ranks_per_node=", std::fixed,
                        NumberAt(setup.value("parallel", Json()), "ranks_per_node"))}));
  const double before = NumberAt(setup.value("start", Json()), "step");
  return PlanOf(InPhaseOf(recipe, before > 0 ? std::llround(before) + 1 : 1), Detail::kWithSpans);
}

// The step's figures: measured if the run was profiled, and simulated if it can be planned.
std::string StepFigures(const std::string& dir, const History& run) {
  std::vector<Bar> bars;
  StatusOr<Timeline> timeline = Timeline::Measured(dir, run.setup);
  std::string note = "Measured, in the step that run.profile timed.";
  if (timeline.ok()) {
    bars.push_back({"profiled step", timeline->seconds});
  } else {
    bars.push_back({"median step", {{"not profiled", run.Typical(&History::Step::step_s)}}});
  }
  if (const StatusOr<Plan> plan = PlanOfRun(dir, run.setup); plan.ok()) {
    const Timeline simulated = Timeline::Simulated(*plan);
    bars.insert(bars.begin(),
                {"simulated on " + plan->spec.name, simulated.seconds, /*simulated=*/true});
    if (!timeline.ok()) {
      timeline = simulated;
      note = "Simulated. Set run.profile=true for a measured one.";
    }
  }
  const Bar memory = {"the most on any rank", GibByKind(run.setup.value("memory", Json()))};
  return html::Figure("Time of a step", "The mean over the stages. A hatched bar is simulated.",
                      BarChart("seconds", bars)) +
         html::Figure("Memory", "Tensors and workspaces, as the allocator counts them.",
                      BarChart("GiB", {memory})) +
         html::Figure("The pipeline's timeline", note,
                      timeline.ok() ? TimelineChart(*timeline) : "",
                      /*wide=*/true);
}

// A cooldown in a sweep has its trunk's steps before its own.
StatusOr<History> ReadRunWithSteps(const std::string& dir) {
  LS_ASSIGN(History run, ReadWholeRun(dir, PointRecord::Read(dir).value_or(PointRecord())));
  if (run.steps.empty()) return BadInput(dir, " has not finished a step yet");
  return run;
}

// A sweep's points go by their labels, and others by their paths without the folders that all
// share.
std::vector<std::string> NamesOfRuns(const std::vector<std::string>& dirs) {
  std::string shared = dirs[0];
  const auto is_below = [&](const std::string& dir) {
    return dir.starts_with(shared) && dir.size() > shared.size();
  };
  while (!shared.empty() && !(shared.ends_with('/') && std::ranges::all_of(dirs, is_below)))
    shared.pop_back();
  std::vector<std::string> names;
  for (const std::string& dir : dirs) {
    const StatusOr<PointRecord> point = PointRecord::Read(dir);
    const bool has_label = point.ok() && std::ranges::count(names, point->Name()) == 0;
    names.push_back(has_label ? point->Name() : dir.substr(shared.size()));
  }
  return names;
}

}  // namespace

StatusOr<std::string> RunPage(const std::string& dir) {
  LS_ASSIGN(const History run, ReadRunWithSteps(dir));
  const CurveFigures curves({{dir, run, html::Colour(0)}});
  return html::Page("Run " + dir, html::Facts(FactsOfRun(run)),
                    curves.Training() + curves.Throughput() + StepFigures(dir, run) +
                        curves.LossAgainstCompute());
}

StatusOr<std::string> ComparisonPage(const std::vector<std::string>& dirs) {
  if (dirs.size() > CurveFigures::kMostRuns)
    return BadInput("a page compares at most ", CurveFigures::kMostRuns, " runs, and not ",
                    dirs.size());
  std::vector<DrawnRun> runs;
  std::vector<std::vector<std::string>> rows = {{"Run"}};
  for (const std::string& name : NamesOfRuns(dirs)) {
    LS_ASSIGN(History run, ReadRunWithSteps(dirs[runs.size()]));
    rows.push_back({name});
    html::NamedValues facts = FactsOfRun(run);
    facts.emplace_back("Rollbacks", Cat(run.rollbacks.size()));
    for (const auto& [heading, value] : facts) {
      if (runs.empty()) rows[0].push_back(heading);
      rows.back().push_back(value);
    }
    runs.push_back({name, std::move(run), html::Colour(runs.size(), dirs.size())});
  }
  const CurveFigures curves(std::move(runs));
  return html::Page(Cat(dirs.size(), " runs"), "",
                    curves.Training() + curves.Throughput() + curves.LossAgainstCompute() +
                        html::Figure("All runs", "", html::Table(rows), /*wide=*/true));
}

}  // namespace lockstep
