#include "study/report/fit_figures.h"

#include <absl/strings/str_format.h>
#include <absl/strings/str_replace.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>

#include "study/fit/rates.h"
#include "study/report/charts.h"
#include "study/report/html.h"

namespace lockstep {
namespace {

constexpr const char* kInk = "var(--ink)";
constexpr size_t kMostSizesNamed = 8;
constexpr size_t kMostIsoFlops = 10;
constexpr double kReachDrawn = 100;  // times the largest run's FLOPs

// Values from `low` to `high` that are evenly spread on a logarithmic axis.
std::vector<double> LogSpaced(double low, double high) {
  constexpr int kSteps = 48;
  std::vector<double> values;
  for (int i = 0; i <= kSteps; ++i) values.push_back(low * std::pow(high / low, 1.0 * i / kSteps));
  return values;
}

// Round budgets that cover the runs, as finely as the count of curves allows.
std::vector<double> IsoFlopBudgets(const ScalingFit& fit) {
  const auto half_decades = [&](const LawPoint& p) {
    return std::lround(2 * std::log10(fit.Flops(p)));
  };
  const int64_t first = half_decades(fit.points().front());
  const int64_t last = half_decades(fit.points().back());
  const int64_t stride = (last - first) / static_cast<int64_t>(kMostIsoFlops) + 1;
  std::vector<double> budgets;
  for (int64_t i = first + (stride > 1 ? first % 2 : 0); i <= last; i += stride)
    budgets.push_back((i % 2 == 0 ? 1 : 3) * std::pow(10, std::floor(static_cast<double>(i) / 2)));
  return budgets;
}

std::string IsoFlopFigure(const ScalingFit& fit) {
  const ScalingLaw& law = fit.law();
  const auto loss_at = [&](double flops, double n) { return law.Loss(n, fit.TokensFor(flops, n)); };
  const std::vector<double> budgets = IsoFlopBudgets(fit);
  std::map<double, Vertices> runs;
  for (const LawPoint& p : fit.points()) {
    const double flops = std::ranges::min(
        budgets, {}, [&](double budget) { return std::abs(std::log(budget / fit.Flops(p))); });
    runs[flops].emplace_back(
        p.parameters, p.loss * loss_at(flops, p.parameters) / law.Loss(p.parameters, p.tokens));
  }
  std::vector<Line> lines;
  Vertices minima;
  for (const auto& [flops, dots] : runs) {
    const std::string colour = html::Shade(static_cast<double>(lines.size()) / 2 /
                                           std::max(static_cast<double>(runs.size()) - 1, 1.0));
    const double best = law.BestParameters(flops / fit.Flops(1, 1));
    // A minimum that is far from all runs, or that the fit will not tell, is left out.
    const auto [least, most] = std::ranges::minmax(dots);
    const bool near = least.first / 10 < best && best < most.first * 10 && fit.BestFor(flops).ok();
    if (near) minima.emplace_back(best, loss_at(flops, best));
    Line curve = {html::Scientific(flops), {}, colour, Line::kCurve};
    for (const double n : LogSpaced(std::min(least.first / 1.3, near ? best / 3 : INFINITY),
                                    std::max(most.first * 1.3, near ? best * 3 : 0)))
      curve.points.emplace_back(n, loss_at(flops, n));
    lines.insert(lines.end(), {curve, {"", dots, colour, Line::kDots}});
  }
  lines.insert(lines.end(),
               {{"", minima, kInk, Line::kGuide}, {"best size", minima, kInk, Line::kRings}});
  return html::Figure("IsoFLOP curves",
                      "The law at each budget of FLOPs. Each dot is a run, moved along the law to "
                      "the nearest budget.",
                      LineChart({"parameters", Scale::kLog}, {"loss", Scale::kLog}, lines));
}

// Takes a band on to `x`.
void Widen(Line& band, double x, const Estimate& y) {
  band.points.emplace_back(x, y.low);
  band.points.emplace(band.points.begin(), x, y.high);
}

// A quantity of the best model for each budget with its band, dashed beyond the largest run.
std::vector<Line> FrontierLines(const ScalingFit& fit, const std::vector<ComputeOptimum>& optima,
                                Estimate ComputeOptimum::*quantity, const std::string& name,
                                const std::string& colour) {
  Line band = {"", {}, colour, Line::kBand};
  Line within = {name, {}, colour, Line::kCurve};
  Line beyond = {"", {}, colour, Line::kDashed};
  for (const ComputeOptimum& best : optima) {
    const Estimate& estimate = best.*quantity;
    Widen(band, best.flops, estimate);
    const double reach = best.flops / fit.Flops(fit.points().back());
    if (reach < 1.001) within.points.emplace_back(best.flops, estimate.value);
    if (reach > 0.999) beyond.points.emplace_back(best.flops, estimate.value);
  }
  return {band, within, beyond};
}

// As far as the fit answers.
std::vector<ComputeOptimum> Frontier(const ScalingFit& fit) {
  const double largest = fit.Flops(fit.points().back());
  std::vector<ComputeOptimum> optima;
  for (const auto& budgets : {LogSpaced(fit.Flops(fit.points().front()), largest),
                              LogSpaced(largest, kReachDrawn * largest)}) {
    for (const double flops : budgets) {
      if (const StatusOr<ComputeOptimum> best = fit.BestFor(flops); best.ok())
        optima.push_back(*best);
    }
  }
  return optima;
}

// A value of each run against its FLOPs, by size.
std::map<double, Line> DotsBySize(const ScalingFit& fit, const SizeColours& colours,
                                  const std::function<double(const LawPoint&)>& value) {
  std::map<double, Line> lines;
  for (const LawPoint& p : fit.points()) {
    const Line empty = {colours.NameOf(p.parameters), {}, colours.Of(p.parameters), Line::kDots};
    lines.try_emplace(p.parameters, empty)
        .first->second.points.emplace_back(fit.Flops(p), value(p));
  }
  return lines;
}

std::string LawFigure(const ScalingFit& fit, const std::vector<ComputeOptimum>& optima,
                      const SizeColours& colours) {
  std::vector<Line> lines = FrontierLines(fit, optima, &ComputeOptimum::loss, "least loss", kInk);
  for (const auto& [n, dots] : DotsBySize(fit, colours, &LawPoint::loss)) {
    lines.push_back(dots);
    if (colours.count() > kMostSizesNamed) continue;
    Line band = {"", {}, dots.colour, Line::kBand};
    Line curve = {"", {}, dots.colour, Line::kCurve};
    for (const double flops :
         LogSpaced(dots.points.front().first, 1.5 * dots.points.back().first)) {
      const LawPoint at = {n, fit.TokensFor(flops, n)};
      const Estimate loss =
          fit.EstimateOf([&](const ScalingLaw& law) { return law.Loss(at.parameters, at.tokens); });
      Widen(band, flops, loss);
      curve.points.emplace_back(flops, loss.value);
    }
    lines.insert(lines.end(), {band, curve});
  }
  return html::Figure("The scaling law",
                      Cat("Final losses by parameters, and the law with 90% bands. ",
                          optima.empty() ? "The runs are too little to tell a budget's least loss."
                                         : "Dashes are extrapolated."),
                      LineChart({"FLOPs", Scale::kPowers}, {"loss", Scale::kLog}, lines));
}

std::string AllocationFigure(const ScalingFit& fit, const std::vector<ComputeOptimum>& optima) {
  std::vector<Line> lines =
      FrontierLines(fit, optima, &ComputeOptimum::tokens, "tokens", html::Colour(1));
  for (const Line& line :
       FrontierLines(fit, optima, &ComputeOptimum::parameters, "parameters", html::Colour(0)))
    lines.push_back(line);
  return html::Figure(
      "The best size and tokens", "For each budget, with 90% intervals.",
      LineChart({"FLOPs", Scale::kPowers}, {"parameters or tokens", Scale::kLog}, lines));
}

std::string ResidualFigure(const ScalingFit& fit, const SizeColours& colours) {
  const Vertices zero = {{fit.Flops(fit.points().front()), 0}, {fit.Flops(fit.points().back()), 0}};
  std::vector<Line> lines = {{"", zero, kInk, Line::kGuide}};
  const auto error = [&](const LawPoint& p) {
    return 100 * (fit.law().Loss(p.parameters, p.tokens) / p.loss - 1);
  };
  for (const auto& [n, dots] : DotsBySize(fit, colours, error)) lines.push_back(dots);
  if (const std::optional<HeldOutRun>& run = fit.held_out())
    lines.push_back(
        {"the largest run, left out", {{fit.Flops(*run), 100 * run->error()}}, kInk, Line::kRings});
  return html::Figure(
      "Errors of the law",
      "Predicted over measured loss. A trend means that the law's form does not suit.",
      LineChart({"FLOPs", Scale::kPowers}, {"error, %"}, lines));
}

std::string RateFigures(const std::vector<RateScan>& scans, const SizeColours& colours) {
  std::set<double> widths;
  for (const RateScan& scan : scans) {
    if (!std::isnan(scan.width)) widths.insert(scan.width);
  }
  const bool by_width = widths.size() == scans.size();
  std::vector<Line> curves;
  Line minima = {"best", {}, kInk, Line::kRings};
  Line tried = {"tried", {}, "var(--c7)", Line::kDots};
  Line best = {"best", {}, kInk, Line::kRings};
  Line interpolated = {"interpolated"};
  double highest_minimum = 0;
  for (const RateScan& scan : scans) {
    const double size = by_width ? scan.width : scan.parameters;
    curves.push_back({by_width ? Cat("width ", size) : HumanCount(size),
                      {scan.losses.begin(), scan.losses.end()},
                      colours.Of(scan.parameters)});
    minima.points.emplace_back(scan.Best(), scan.losses.at(scan.Best()));
    highest_minimum = std::max(highest_minimum, minima.points.back().second);
    for (const auto& [rate, loss] : scan.losses) tried.points.emplace_back(size, rate);
    best.points.emplace_back(size, scan.Best());
    interpolated.points.emplace_back(size, scan.Interpolated());
  }
  curves.push_back(minima);
  const ChartAxis size =
      by_width ? ChartAxis{"width", Scale::kLevels} : ChartAxis{"parameters", Scale::kLog};
  return html::Figure("Loss against learning rate",
                      "Means over seeds, at each size's longest budget. Far higher losses lie "
                      "above the chart.",
                      LineChart({"learning rate", Scale::kLevels},
                                {"loss", Scale::kLinear, 1.25 * highest_minimum}, curves)) +
         html::Figure("Best learning rate against " + size.name,
                      "Interpolated by a parabola through the best rate and its neighbours.",
                      scans.size() > 1 ? LineChart(size, {"learning rate", Scale::kLog},
                                                   {tried, best, interpolated})
                                       : "");
}

}  // namespace

size_t SizeColours::RankOf(double parameters) const {
  return std::distance(sizes_.begin(), sizes_.lower_bound(parameters));
}

std::string SizeColours::Of(double parameters) const {
  return html::Shade(static_cast<double>(RankOf(parameters)) /
                     std::max(static_cast<double>(count()) - 1, 1.0));
}

std::string SizeColours::NameOf(double parameters) const {
  const size_t stride = (count() - 1) / kMostSizesNamed + 1;
  return (count() - 1 - RankOf(parameters)) % stride == 0 ? HumanCount(parameters) : "";
}

std::string LawFacts(const ScalingFit& fit) {
  html::NamedValues facts;
  for (const auto& [name, field] : kLawConstants) {
    const Estimate e = fit.EstimateOf(field);
    facts.emplace_back(
        absl::StrReplaceAll(name, {{"alpha", "α"}, {"beta", "β"}}) + " (90% interval)",
        Cat(html::Number(e.value), " (", html::Number(e.low), " to ", html::Number(e.high), ")"));
  }
  if (const std::optional<HeldOutRun>& run = fit.held_out())
    facts.emplace_back("Error on the largest run, left out",
                       absl::StrFormat("%+.2f%%", 100 * run->error()));
  return R"(<p class="law">L = E + A / N<sup>α</sup> + B / D<sup>β</sup></p>)" + html::Facts(facts);
}

std::string FitFigures(const std::vector<RunResult>& runs, const StatusOr<ScalingFit>& fit,
                       SizeColours colours) {
  for (const RunResult& run : runs) colours.Add(run.parameters);
  std::string rates = RateFigures(RateScansBySize(runs), colours);
  if (!fit.ok()) return rates;
  const std::vector<ComputeOptimum> optima = Frontier(*fit);
  return LawFigure(*fit, optima, colours) + IsoFlopFigure(*fit) + AllocationFigure(*fit, optima) +
         ResidualFigure(*fit, colours) + rates;
}

}  // namespace lockstep
