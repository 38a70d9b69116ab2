#include "study/labels.h"

#include <algorithm>
#include <map>
#include <tuple>

namespace lockstep {
namespace {

using Series = std::vector<Point*>;  // oldest first

// Each group of two or more series that results.csv would show alike, oldest first.
std::vector<std::vector<Series>> Namesakes(std::vector<Point>& points) {
  std::map<std::tuple<std::string, bool, bool>, std::vector<Series>> by_label;
  for (Point& p : points) {
    std::vector<Series>& group = by_label[{p.label, p.weak, p.simulated}];
    const auto own =
        std::ranges::find(group, p.series, [](const Series& series) { return series[0]->series; });
    (own == group.end() ? group.emplace_back() : *own).push_back(&p);
  }
  std::vector<std::vector<Series>> groups;
  for (const auto& [label, group] : by_label) {
    if (group.size() > 1) groups.push_back(group);
  }
  return groups;
}

// The settings of one series that another of the group lacks, each after a space.
std::string OwnSettings(const Series& series, const std::vector<Series>& group) {
  std::string text;
  for (const std::string& word : series[0]->settings) {
    const auto lacks = [&](const Series& other) {
      return !other[0]->settings.empty() && std::ranges::count(other[0]->settings, word) == 0;
    };
    if (std::ranges::any_of(group, lacks)) text += " " + word;
  }
  return text;
}

void AddToLabels(const Series& series, const std::string& text) {
  for (Point* point : series) point->label += text;
}

}  // namespace

void TellApart(std::vector<Point>& points) {
  std::ranges::stable_sort(points, {}, &Point::made_at);
  for (const std::vector<Series>& group : Namesakes(points)) {
    for (const Series& series : group) AddToLabels(series, OwnSettings(series, group));
  }
  for (const std::vector<Series>& group : Namesakes(points)) {
    for (size_t i = 0; i < group.size(); ++i) AddToLabels(group[i], Cat(" (version ", i + 1, ")"));
  }
}

}  // namespace lockstep
