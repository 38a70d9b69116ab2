#include "study/history.h"

#include <algorithm>
#include <cmath>

#include "train/metrics/metrics_file.h"

namespace lockstep {

StatusOr<History> History::Read(const std::string& dir) {
  History history;
  LS_TRY(ForEachMetricsLine(dir, [&](const Json& line, const std::string& /*text*/) {
    const auto at = [&](const char* key) { return NumberAt(line, key); };
    if (line.contains("setup")) history.setup = line.at("setup");
    if (line.contains("valid_loss")) history.validations.emplace_back(at("step"), at("valid_loss"));
    if (line.contains("loss"))
      history.steps.push_back({at("step"), at("tokens"), at("loss"), at("step_s"),
                               at("tokens_per_s"), at("mfu"), at("peak_bytes"), at("time")});
  }));
  if (history.setup.is_object()) return history;
  return BadInput(dir, "/metrics.jsonl has no setup line, so it is not a run's");
}

double History::Typical(double Step::*field) const {
  std::vector<double> values;
  for (size_t i = steps.size() > 1 ? 1 : 0; i < steps.size(); ++i) {
    if (std::isfinite(steps[i].*field)) values.push_back(steps[i].*field);
  }
  std::ranges::sort(values);
  return values.empty() ? NAN : values[values.size() / 2];
}

double History::FinalLoss() const {
  if (!validations.empty()) return validations.back().second;
  double sum = 0;
  double count = 0;
  for (size_t i = steps.size() * 9 / 10; i < steps.size(); ++i) {
    if (!std::isfinite(steps[i].loss)) continue;
    sum += steps[i].loss;
    ++count;
  }
  return count > 0 ? sum / count : NAN;
}

}  // namespace lockstep
