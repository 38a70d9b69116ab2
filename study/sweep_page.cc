#include <algorithm>
#include <map>

#include "study/charts.h"
#include "study/html.h"
#include "study/pages.h"
#include "study/points.h"

namespace lockstep {
namespace {

using html::Figure;
using html::Number;

class SweepFigures {
 public:
  explicit SweepFigures(const std::vector<Point>& points) : points_(points) {
    for (const Point& p : points) colours_.try_emplace(Family(p), colours_.size());
  }

  std::string Scaling() const {
    std::vector<Line> throughputs = Lines(&Point::tokens_per_s, 1);
    if (std::ranges::none_of(throughputs, [](const Line& line) { return line.points.size() > 1; }))
      return "";
    std::vector<Line> efficiencies = Lines(&Point::efficiency, 100);
    std::vector<Line> ideals;
    for (const Line& line : throughputs) {
      const auto [fewest, speed] = line.points.front();
      const double most = line.points.back().first;
      const std::string name = ideals.empty() ? "ideal" : "";
      ideals.push_back({name, {{fewest, speed}, {most, speed * most / fewest}}, 0, Line::kGuide});
      efficiencies.insert(efficiencies.begin(),
                          {name, {{fewest, 100}, {most, 100}}, 0, Line::kGuide});
    }
    throughputs.insert(throughputs.begin(), ideals.begin(), ideals.end());
    const ChartAxis ranks = {"ranks", Scale::kDoubling};
    return Figure("Throughput", "Hollow points on dashed lines are simulated.",
                  LineChart(ranks, {"tokens/s", Scale::kLog}, throughputs)) +
           Figure("Efficiency against ideal scaling",
                  "Throughput of a rank, over that at the fewest ranks of its line.",
                  LineChart(ranks, {"percent", Scale::kFromZero}, efficiencies));
  }

  std::string Breakdowns() const {
    return Figure("Time of a step", "Hatched bars are simulated. Measured ones need run.profile.",
                  BarChart("seconds", Bars(&Point::seconds))) +
           Figure("Memory", "Tensors and workspaces of the largest rank.",
                  BarChart("GiB", Bars(&Point::gib)));
  }

  // Plots each family's longest run: more ranks change nothing else.
  std::string LossAgainstCompute() const {
    std::map<size_t, const Point*> furthest;
    for (const Point& p : points_) {
      if (p.loss_by_flops.empty()) continue;
      const Point*& best = furthest[colours_.at(Family(p))];
      if (best == nullptr || p.flops > best->flops) best = &p;
    }
    std::vector<Line> lines;
    lines.reserve(furthest.size());
    for (const auto& [colour, p] : furthest)
      lines.push_back({Family(*p), p->loss_by_flops, colour});
    return Figure("Loss against compute", "Training loss, by FLOPs as MFU counts them.",
                  LineChart({"FLOPs", Scale::kLog}, {"loss"}, lines));
  }

  std::string Table() const {
    std::vector<std::vector<std::string>> rows = {{"Point", "Source", "Ranks", "Step, s",
                                                   "Tokens/s", "MFU, %", "Efficiency, %", "GiB",
                                                   "Loss", "Status"}};
    for (const Point& p : points_) {
      rows.push_back({Family(p), p.simulated ? "simulated" : "measured", Cat(p.ranks),
                      Number(p.step_s), Number(p.tokens_per_s),
                      Number(std::round(1e3 * p.mfu) / 10),
                      Number(std::round(1e3 * p.efficiency) / 10), Number(p.peak_bytes / kGib),
                      Number(p.loss), p.status == "failed" ? p.problem : p.status});
    }
    return Figure("All points", "results.csv has these figures too.", html::Table(rows),
                  /*wide=*/true);
  }

 private:
  // Measured and simulated points of one family share a colour.
  static std::string Family(const Point& p) { return p.label + (p.weak ? " (weak)" : ""); }

  std::vector<Line> Lines(double Point::*field, double scale) const {
    std::vector<Line> lines;
    std::string series;
    for (const Point& p : points_) {
      if (!std::isfinite(p.*field)) continue;
      if (std::exchange(series, p.series) != p.series || lines.empty()) {
        lines.push_back({Family(p) + (p.simulated ? ", simulated" : ""),
                         {},
                         colours_.at(Family(p)),
                         p.simulated ? Line::kSimulated : Line::kMeasured});
      }
      lines.back().points.emplace_back(p.ranks, p.*field * scale);
    }
    return lines;
  }

  std::vector<Bar> Bars(Shares Point::*field) const {
    std::vector<Bar> bars;
    for (const Point& p : points_) {
      if (!(p.*field).empty())
        bars.push_back({Cat(p.ranks, p.ranks == 1 ? " rank: " : " ranks: ", Family(p)), p.*field,
                        p.simulated});
    }
    return bars;
  }

  const std::vector<Point>& points_;
  std::map<std::string, size_t> colours_;
};

}  // namespace

StatusOr<std::string> SweepPage(const std::string& dir) {
  LS_ASSIGN(const std::vector<Point> points, ReadPoints(dir));
  std::map<std::string, int> counts;
  for (const Point& p : points) {
    const char* source = p.simulated ? "Simulated points" : "Measured points";
    ++counts[p.status == "done" ? source : "Without a final result"];
  }
  std::vector<std::pair<std::string, std::string>> facts;
  facts.reserve(counts.size());
  for (const auto& [name, count] : counts) facts.emplace_back(name, Cat(count));
  const SweepFigures figures(points);
  return html::Page(
      "Sweep " + dir, html::Facts(facts),
      figures.Scaling() + figures.Breakdowns() + figures.LossAgainstCompute() + figures.Table());
}

}  // namespace lockstep
