#include "train/evaluate.h"

#include <absl/strings/str_format.h>

#include <cmath>

#include "checkpoint/pin.h"
#include "core/json.h"
#include "core/log.h"
#include "dist/watchdog/watchdog.h"
#include "train/agreement.h"
#include "train/inputs.h"
#include "train/resume.h"
#include "train/start.h"
#include "train/validate.h"

namespace lockstep {
namespace {

void PrintLoss(const Loss& loss, const std::string& weights, bool all, bool json) {
  const double perplexity = std::exp(loss.mean());
  if (json) {
    const nlohmann::ordered_json facts = {{"loss", loss.mean()},
                                          {"perplexity", perplexity},
                                          {"tokens", loss.tokens},
                                          {"weights", weights}};
    return Print(Dump(facts));
  }
  Print(absl::StrFormat("%s: loss %.4f, perplexity %.2f, over %d tokens%s", weights, loss.mean(),
                        perplexity, loss.tokens, all ? "" : " of a sample"));
}

}  // namespace

Status Evaluate(const Settings& settings, bool json, const World& launched) {
  const Pin pin = launched.is_root() ? PinSource(settings) : Pin();
  LS_ASSIGN(Start start, StartJob(settings, launched));
  const World& world = start.cluster.world;
  Watchdog watchdog(world, settings.run.timeout_s, [](const Diagnosis& /*diagnosis*/) {});
  watchdog.EnterSlow("loading weights");
  start.job.purpose = Job::kEvaluate;
  LS_ASSIGN(Loader loader, OpenLoader(start.job, /*training=*/false, &world));
  LS_TRY(CheckSameFiles(start.job.model, loader, world));
  LS_TRY(world.OnRoot([&] { return CheckTokenizer(start.job, loader); }));
  const ValidationSet set =
      ChooseValidation(start.job.settings, loader.blend(), /*all_by_default=*/true);
  LS_TRY(CheckHasTargets(start.job.settings, loader, set, world));
  LS_ASSIGN(const auto trainer, Trainer::Create(start.job, *start.cluster.device, world));
  LS_ASSIGN(const std::string weights, LoadWeights(*trainer, world));
  const auto note = [&](int64_t batch) {
    watchdog.Enter(Cat("validation batch ", batch), /*slow=*/batch == 0);
    return true;
  };
  LS_ASSIGN(const Loss loss, ValidationLoss(*trainer, loader, set, world, note));
  LS_TRY(world.Agree(trainer->executor().health()));
  if (!std::isfinite(loss.mean()))
    return Failure("the loss is not finite with ", weights, "; evaluate an earlier checkpoint");
  if (world.is_root()) PrintLoss(loss, weights, set.has_all(), json);
  return OkStatus();
}

}  // namespace lockstep
