#include "train/history/history.h"

#include <absl/strings/numbers.h>

#include <algorithm>
#include <ranges>

#include "config/read_settings.h"

namespace lockstep {
namespace {

std::map<std::string, std::string> ValuesBefore(const std::vector<Stage>& stages, int64_t step) {
  std::map<std::string, std::string> values;
  for (const Stage& stage : stages) {
    if (stage.step >= step) break;
    for (const auto& [name, value] : stage.settings) values[name] = value;
  }
  return values;
}

bool SameSchedule(const Settings& a, const Settings& b) {
  return a.run.steps == b.run.steps && a.optimizer.schedule == b.optimizer.schedule &&
         a.optimizer.warmup_steps == b.optimizer.warmup_steps &&
         a.optimizer.decay_fraction == b.optimizer.decay_fraction &&
         a.optimizer.decay_steps == b.optimizer.decay_steps &&
         a.optimizer.decay_until == b.optimizer.decay_until &&
         a.optimizer.decay_shape == b.optimizer.decay_shape;
}

}  // namespace

StatusOr<Settings> RunHistory::SettingsOf(int64_t step) const {
  std::vector<std::string> words;
  for (const auto& [name, value] : ValuesBefore(stages, step)) {
    if (!value.empty()) words.push_back(Cat(name, "=", value));
  }
  return Within("the run's history", WithOverrides({}, words));
}

int64_t RunHistory::DataSince() const {
  for (const Stage& stage : std::views::reverse(stages)) {
    if (stage.new_data) return stage.step;
  }
  return 0;
}

int64_t RunHistory::Rollbacks() const {
  int64_t count = 0;
  for (const Stage& stage : stages) {
    if (stage.cause == Stage::kBranch) count = 0;
    if (stage.cause == Stage::kRollback) ++count;
  }
  return count;
}

int64_t RunHistory::LongestSequence() const {
  int64_t longest = origin.longest_sequence;
  for (const Stage& stage : stages) {
    const auto value = stage.settings.find("data.seq_len");
    int64_t length = 0;
    if (value != stage.settings.end() && absl::SimpleAtoi(value->second, &length))
      longest = std::max(longest, length);
  }
  return longest;
}

StatusOr<Stage*> RunHistory::Begin(Stage::Cause cause, const Settings& settings) {
  Stage stage = {.step = now.step, .cause = cause};
  if (!stages.empty()) {
    LS_ASSIGN(const Settings before, SettingsOf());
    stage.anchor = stages.back().anchor;
    if (!SameSchedule(before, settings))
      stage.anchor = AnchorAt(before.optimizer, now.step, before.run.steps, stage.anchor);
  }
  std::map<std::string, std::string> values = ValuesBefore(stages, INT64_MAX);
  Settings copy = settings;
  for (const Key& key : Keys(copy)) {
    if (key.Value() != values[key.name]) stage.settings[key.name] = key.Value();
  }
  return &stages.emplace_back(std::move(stage));
}

}  // namespace lockstep
