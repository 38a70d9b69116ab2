#include "study/report/curve_figures.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "study/report/html.h"

namespace lockstep {
namespace {

constexpr size_t kMostRunsWithNoise = 3;
constexpr double kEarlyShare = 0.03;  // of a run's steps, whose losses would flatten all others

// A field's value at any step, such as one that a rollback undid.
double FieldAtStep(const History& run, StepField field, double step) {
  const auto at = std::ranges::lower_bound(run.steps, step, {}, &History::Step::step);
  const History::Step& near = at == run.steps.end() ? run.steps.back() : *at;
  return near.*field * step / near.step;
}

}  // namespace

CurveFigures::CurveFigures(std::vector<DrawnRun> runs) : runs_(std::move(runs)) {
  if (runs_.size() < 2) return;
  // Faint runs are drawn first, below the others.
  std::ranges::stable_partition(runs_, &DrawnRun::faint);
  const auto length = [](const DrawnRun& run) { return run.history.steps.back().tokens; };
  const auto [shortest, longest] = std::ranges::minmax_element(runs_, {}, length);
  x_ = &History::Step::tokens;
  x_axis_ = {"tokens", length(*longest) > 8 * length(*shortest) ? Scale::kLog : Scale::kFromZero};
}

Line CurveFigures::LineOf(const DrawnRun& run, Vertices vertices) const {
  const Line::Style style = vertices.size() == 1 ? Line::kDots : Line::kCurve;
  return {run.faint || runs_.size() == 1 ? "" : run.name, std::move(vertices), run.colour,
          run.faint ? Line::kFaint : style};
}

std::vector<Line> CurveFigures::Trends(StepField field) const {
  std::vector<Line> lines;
  for (const DrawnRun& run : runs_) {
    if (runs_.size() <= kMostRunsWithNoise)
      lines.push_back({"", Extremes(run.history, x_, field), run.colour, Line::kFaint});
  }
  for (const DrawnRun& run : runs_) lines.push_back(LineOf(run, Smoothed(run.history, x_, field)));
  return lines;
}

std::vector<Line> CurveFigures::Unsmoothed(StepField field) const {
  std::vector<Line> lines;
  lines.reserve(runs_.size());
  for (const DrawnRun& run : runs_) {
    if (!run.faint) lines.push_back(LineOf(run, Extremes(run.history, x_, field)));
  }
  return lines;
}

std::vector<Line> CurveFigures::Validations() const {
  std::vector<Line> lines;
  for (const DrawnRun& run : runs_) {
    Vertices losses = run.history.validations;
    for (auto& [at, loss] : losses) at = FieldAtStep(run.history, x_, at);
    lines.push_back(LineOf(run, std::move(losses)));
    if (run.faint && lines.back().points.size() == 1) lines.pop_back();
  }
  return lines;
}

void CurveFigures::AddRollbacks(std::vector<Line>& lines) const {
  for (const DrawnRun& run : runs_) {
    Vertices spikes = run.history.rollbacks;
    for (auto& [at, loss] : spikes) at = FieldAtStep(run.history, x_, at);
    lines.push_back({runs_.size() == 1 ? "rollback" : "rollback of " + run.name, spikes, run.colour,
                     Line::kCrosses});
  }
}

ChartAxis CurveFigures::LossAxis() const {
  double most = 0;
  for (const DrawnRun& run : runs_) {
    if (run.faint) continue;
    for (const auto& [step, loss] :
         Smoothed(run.history, &History::Step::step, &History::Step::loss)) {
      if (step >= kEarlyShare * run.history.steps.back().step) most = std::max(most, loss);
    }
    for (const auto& [step, loss] : run.history.validations) {
      if (step >= kEarlyShare * run.history.steps.back().step) most = std::fmax(most, loss);
    }
  }
  return {"loss", Scale::kLog, most > 0 ? 1.02 * most : INFINITY};
}

std::string CurveFigures::Training() const {
  const std::string smoothed =
      runs_.size() <= kMostRunsWithNoise ? "Smoothed, over the steps' own values." : "Smoothed.";
  std::vector<Line> losses = Trends(&History::Step::loss);
  std::vector<Line> validations = Validations();
  if (runs_.size() == 1) {
    losses.back().name = "training";
    losses.push_back({"validation", std::exchange(validations, {})[0].points, html::Colour(1)});
  }
  AddRollbacks(losses);
  const ChartAxis loss = LossAxis();
  return html::Figure("Loss", smoothed + " The first steps may lie above the chart.",
                      LineChart(x_axis_, loss, losses)) +
         html::Figure("Validation loss", "Not smoothed.", LineChart(x_axis_, loss, validations)) +
         html::Figure("Learning rate", "The schedule, as it ran.",
                      LineChart(x_axis_, {"learning rate", Scale::kFromZero},
                                Unsmoothed(&History::Step::lr))) +
         html::Figure(
             "Gradient norm", "Before clipping. " + smoothed,
             LineChart(x_axis_, {"gradient norm", Scale::kLog}, Trends(&History::Step::grad_norm)));
}

std::string CurveFigures::Throughput() const {
  return html::Figure(
      "Throughput", "Tokens/s of the whole job, smoothed.",
      LineChart(x_axis_, {"tokens/s", Scale::kFromZero}, Trends(&History::Step::tokens_per_s)));
}

std::string CurveFigures::LossAgainstCompute() const {
  std::vector<Line> lines;
  for (const DrawnRun& run : runs_) {
    Vertices losses = Smoothed(run.history, &History::Step::tokens, &History::Step::loss);
    for (auto& [at, loss] : losses) at *= NumberAt(run.history.setup, "flops_per_token");
    lines.push_back(LineOf(run, std::move(losses)));
  }
  return html::Figure("Loss against compute",
                      "Smoothed training loss, by FLOPs as MFU counts them.",
                      LineChart({"FLOPs", Scale::kPowers}, LossAxis(), lines));
}

}  // namespace lockstep
