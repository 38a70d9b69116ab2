#include "config/read_settings.h"
#include "plan/search.h"
#include "study/charts.h"
#include "study/html.h"
#include "study/pages.h"
#include "study/points.h"

namespace lockstep {
namespace {

using html::Figure;
using html::Number;
using Step = History::Step;

std::vector<std::pair<double, double>> Curve(const History& run, double Step::*x, double Step::*y,
                                             double x_scale = 1) {
  std::vector<std::pair<double, double>> points(run.steps.size());
  for (size_t i = 0; i < points.size(); ++i)
    points[i] = {run.steps[i].*x * x_scale, run.steps[i].*y};
  return points;
}

std::string Layout(const Json& setup) {
  const Json parallel = setup.value("parallel", Json());
  std::vector<std::string> sizes;
  for (const char* axis : {"data", "pipeline", "context", "tensor", "expert"}) {
    if (NumberAt(parallel, axis) > 1)
      sizes.push_back(Cat(axis, " ", Number(NumberAt(parallel, axis))));
  }
  if (NumberAt(parallel, "zero") > 0) sizes.push_back("ZeRO " + Number(NumberAt(parallel, "zero")));
  return sizes.empty() ? "one rank" : Join(sizes);
}

std::string Summary(const History& run) {
  const Json& setup = run.setup;
  return html::Facts(
      {{"Parameters", Number(NumberAt(setup, "parameters"))},
       {"Ranks", Cat(Number(NumberAt(setup, "ranks")), " × ", TextAt(setup, "device_name"))},
       {"Layout", Layout(setup)},
       {"Precision", TextAt(setup, "precision")},
       {"Steps", Number(run.steps.back().step)},
       {"Tokens", Number(run.steps.back().tokens)},
       {"Final loss", Number(run.FinalLoss())},
       {"Tokens/s", Number(run.Typical(&Step::tokens_per_s))},
       {"MFU", Number(std::round(1e3 * run.Typical(&Step::mfu)) / 10) + "%"}});
}

StatusOr<Plan> PlanOfRun(const std::string& dir, const Json& setup) {
  LS_ASSIGN(
      const Settings settings,
      ReadSettings({dir + "/settings.toml", Cat("plan.gpus=", std::fixed, NumberAt(setup, "ranks")),
                    Cat("parallel.ranks_per_node=", std::fixed,
                        NumberAt(setup.value("parallel", Json()), "ranks_per_node"))}));
  return PlanOf(settings, Detail::kWithSpans);
}

// The step's figures: measured if the run was profiled, and simulated if it can be planned.
std::string StepFigures(const std::string& dir, const History& run) {
  std::vector<Bar> bars;
  StatusOr<Timeline> timeline = Timeline::Measured(dir, run.setup);
  std::string note = "Measured, in the step that run.profile timed.";
  if (timeline.ok()) {
    bars.push_back({"profiled step", timeline->seconds});
  } else {
    bars.push_back({"median step", {{"not profiled", run.Typical(&Step::step_s)}}});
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
  return Figure("Time of a step", "The mean over the stages. A hatched bar is simulated.",
                BarChart("seconds", bars)) +
         Figure("Memory", "Tensors and workspaces, as the allocator counts them.",
                BarChart("GiB", {memory})) +
         Figure("The pipeline's timeline", note, timeline.ok() ? TimelineChart(*timeline) : "",
                /*wide=*/true);
}

}  // namespace

StatusOr<std::string> RunPage(const std::string& dir) {
  LS_ASSIGN(const History run, History::Read(dir));
  if (run.steps.empty()) return BadInput(dir, " has not finished a step yet");
  const double flops_per_token = NumberAt(run.setup, "flops_per_token");
  const std::string figures =
      Figure("Loss", "Cross-entropy, before each update.",
             LineChart({"step", Scale::kFromZero}, {"loss"},
                       {{"training", Curve(run, &Step::step, &Step::loss)},
                        {"validation", run.validations, 1}})) +
      Figure("Throughput", "Tokens/s of the whole job.",
             LineChart({"step", Scale::kFromZero}, {"tokens/s", Scale::kFromZero},
                       {{"", Curve(run, &Step::step, &Step::tokens_per_s)}})) +
      StepFigures(dir, run) +
      Figure("Loss against compute", "FLOPs as MFU counts them.",
             LineChart({"FLOPs", Scale::kLog}, {"loss"},
                       {{"", Curve(run, &Step::tokens, &Step::loss, flops_per_token)}}));
  return html::Page("Run " + dir, Summary(run), figures);
}

}  // namespace lockstep
