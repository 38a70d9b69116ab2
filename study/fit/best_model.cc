#include "study/fit/best_model.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <set>

#include "config/read_settings.h"
#include "core/io/file.h"
#include "model/sizes.h"
#include "plan/budget.h"
#include "plan/search.h"
#include "study/fit/rates.h"

namespace lockstep {
namespace {

constexpr double kFirstGuessOfMfu = 0.35;
constexpr int kMostSizesTried = 5;
constexpr double kNearEnough = 1.1;        // as a factor of size; the loss is flat at its minimum
constexpr double kLeastSizeToSplit = 2e9;  // from which shapes suit tensor parallelism over 8 ranks

// Gives the plan the most steps that end within the time.
Status FillTime(Plan& plan, double seconds) {
  RunSettings& run = plan.job.settings.run;
  run.tokens.reset();
  int64_t most = 0;
  for (int64_t too_many = INT32_MAX; too_many - most > 1;) {
    run.steps = std::midpoint(most, too_many);
    (Budget::Of(plan).total_s() <= seconds ? most : too_many) = run.steps;
  }
  run.steps = most;
  return most > 0 ? OkStatus() : BadInput("not one step ends within that time");
}

// The recipe at about that size, at its fastest layout. The result's loss is the law's alone, and
// its settings are only the changes to the recipe.
StatusOr<BestModel> TrainedFor(const ScalingLaw& law, const Settings& recipe, double parameters,
                               double seconds) {
  const int64_t ways = parameters < kLeastSizeToSplit ? 1 : 8;
  Settings scaled = recipe;
  LS_ASSIGN(scaled.model, ScaleToSize(recipe.model, parameters, {.heads = {ways}, .ffn = ways}));
  scaled.parallel.automatic = true;
  BestModel model;
  LS_ASSIGN(model.plan, PlanOf(scaled));
  LS_TRY(FillTime(model.plan, seconds));
  model.parameters = static_cast<double>(ParameterCounts::Of(model.plan.job.model).all);
  model.loss.value = law.Loss(model.parameters, model.plan.tokens());
  model.settings = Differences({.model = recipe.model}, {.model = scaled.model});
  for (const std::string& word : OverridesOf(model.plan, recipe)) model.settings.push_back(word);
  model.settings.push_back(Cat("run.steps=", model.plan.steps()));
  return model;
}

}  // namespace

// The best size depends on the FLOPs that the machine delivers, and those on the size. So each plan
// corrects the budget for the next.
StatusOr<BestModel> BestModel::Find(const ScalingFit& fit, const std::vector<std::string>& words,
                                    double seconds) {
  LS_ASSIGN(const Settings recipe, ReadSettings(words));
  if (recipe.model.from.empty())
    return BadInput("--gpus needs a model to scale: give a recipe, or model.from");
  LS_ASSIGN(const ClusterSpec cluster, ClusterOf(recipe));
  const double peak = 1e12 * cluster.peak_tflops * static_cast<double>(recipe.plan.gpus);
  LS_ASSIGN(const ComputeOptimum guess, fit.BestFor(kFirstGuessOfMfu * peak * seconds));
  double size = guess.parameters.value;
  std::optional<BestModel> best;
  std::set<double> sizes_planned;
  Status refusal;
  for (int tried = 0; tried < kMostSizesTried; ++tried) {
    StatusOr<BestModel> model = TrainedFor(fit.law(), recipe, size, seconds);
    if (!model.ok()) {  // as when it does not fit in memory
      refusal.Update(Within(Cat("at ", HumanCount(size), " parameters"), model.status()));
      if (best) break;
      size /= 2;
      continue;
    }
    const double planned = model->parameters;
    size = fit.law().BestParameters(planned * model->plan.tokens());
    if (!best || model->loss.value < best->loss.value) best = *std::move(model);
    const bool settled = std::max(size / planned, planned / size) < kNearEnough;
    if (settled || !refusal.ok() || !sizes_planned.insert(planned).second) break;
  }
  if (!best) return refusal;
  LS_ASSIGN(best->loss, fit.Predict(best->parameters, best->plan.tokens()));
  best->settings.insert(best->settings.begin(), words.begin(), words.end());
  return *std::move(best);
}

StatusOr<std::vector<std::string>> RecipeOfSweep(const std::string& dir,
                                                 const std::vector<RunResult>& runs, int gpus) {
  const RunResult largest = std::ranges::max(
      AtBestRates(runs), {}, [](const RunResult& run) { return run.parameters * run.tokens; });
  const std::string file = Cat(dir, "/points/", largest.point, "/recipe.toml");
  if (!Exists(file)) return BadInput(file, " is missing; give a recipe after the sweep's folder");
  LS_ASSIGN(const Settings own, ReadSettings({file}));
  Settings fresh = own;
  fresh.run.device = DeviceChoice::kAuto;
  fresh.checkpoint.from.clear();
  fresh.data.global_batch = gpus * CeilDiv(own.data.global_batch, gpus);
  std::vector<std::string> words = Differences(own, fresh);
  words.insert(words.begin(), file);
  return words;
}

}  // namespace lockstep
