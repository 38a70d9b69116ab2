#include "study/run_status.h"

#include <absl/strings/str_format.h>
#include <absl/time/clock.h>

#include <cmath>

#include "config/phases.h"
#include "config/read_settings.h"
#include "core/io/file.h"
#include "study/history.h"
#include "train/ending.h"
#include "train/run_folder.h"
#include "train/saves.h"

namespace lockstep {
namespace {

using Facts = nlohmann::ordered_json;

constexpr int64_t kRecentSteps = 200;

// The recent pace is by the clock, so that it includes saves and validations. A wait between two
// launches would spoil it, so it counts only this launch's steps, without the first.
double SecondsLeft(const History& history, const Settings& settings) {
  const double launch = NumberAt(history.setup.value("start", Json()), "step");
  const int64_t own =
      history.steps.empty() ? 0 : static_cast<int64_t>(history.steps.back().step - launch);
  const int64_t span = std::min({own, std::ssize(history.steps), kRecentSteps}) - 1;
  if (span < 1) return NAN;
  const History::Step& last = history.steps.back();
  const History::Step& first = history.steps.end()[-1 - span];
  return TokensBetween(settings, static_cast<int64_t>(last.step), LastStep(settings.run)) *
         (last.time - first.time) / (last.tokens - first.tokens);
}

StatusOr<Facts> FactsOf(const std::string& dir) {
  const std::string holder = RunFolder::Holder(dir);
  LS_ASSIGN(const History history, History::Read(dir));
  // A history has run.tokens and phases resolved. A run of Lockstep 0.1 has none of the three.
  const std::optional<RunHistory> recorded = RunHistory::Read(dir).value_or(std::nullopt);
  LS_ASSIGN(const Settings settings,
            recorded ? recorded->SettingsOf() : ReadSettings({dir + "/settings.toml"}));
  LS_ASSIGN(const std::vector<int64_t> saves, CheckpointDir(dir).Steps());
  const std::optional<Ending> ending = Ending::Read(dir);
  Facts facts = {{"state", "running"}, {"detail", holder}};
  if (holder.empty() && ending)
    facts = {{"state", ending->KindName()}, {"detail", ending->message}};
  if (holder.empty() && !ending)
    facts = {{"state", "killed"}, {"detail", "no job holds the run, and none wrote its ending"}};
  const History::Step last =
      history.steps.empty() ? History::Step{.loss = NAN, .time = NAN} : history.steps.back();
  facts.update({{"step", static_cast<int64_t>(last.step)},
                {"steps", settings.run.steps},
                {"loss", last.loss},
                {"time", last.time},
                {"saved_step", saves.empty() ? Facts() : Facts(saves[0])},
                {"seconds_left", holder.empty() ? NAN : SecondsLeft(history, settings)}});
  return facts;
}

std::string TextOf(const Facts& facts) {
  const absl::Time now = absl::Now();
  const double age = absl::ToDoubleSeconds(now - absl::UnixEpoch()) - facts["time"].get<double>();
  std::string text =
      Cat("state  ", facts["state"].get<std::string>(), ": ", facts["detail"].get<std::string>(),
          "\nstep   ", facts["step"], " of ", facts["steps"]);
  if (const double loss = facts["loss"]; std::isfinite(loss))
    text += absl::StrFormat(", loss %.4f", loss);
  if (std::isfinite(age)) text += Cat(", ", HumanSeconds(std::max(age, 0.0)), " ago");
  text += facts["saved_step"].is_null() ? "\nsaved  nothing"
                                        : Cat("\nsaved  step ", facts["saved_step"]);
  if (const double left = facts["seconds_left"]; std::isfinite(left)) {
    text += Cat(
        "\nends   in ", HumanSeconds(left), ", at ",
        absl::FormatTime("%Y-%m-%d %H:%M %Z", now + absl::Seconds(left), absl::LocalTimeZone()));
  }
  return text;
}

}  // namespace

StatusOr<std::string> RunStatus(const std::string& run_dir, bool json) {
  LS_ASSIGN(const Facts facts, FactsOf(ExpandHome(run_dir)));
  return json ? Dump(facts) : TextOf(facts);
}

}  // namespace lockstep
