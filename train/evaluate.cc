#include "train/evaluate.h"

#include <absl/strings/str_format.h>

#include <cmath>

#include "core/json.h"
#include "core/log.h"
#include "dist/watchdog.h"
#include "train/agreement.h"
#include "train/inputs.h"
#include "train/resume.h"
#include "train/start.h"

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
                        perplexity, loss.tokens,
                        all ? "" : "; eval.batches=0 takes all of data.valid"));
}

}  // namespace

StatusOr<Loss> ValidationLoss(Trainer& trainer, Loader& loader, const World& world,
                              const std::function<bool(int64_t)>& goes_on) {
  const Settings& s = trainer.job().settings;
  const int64_t all = CeilDiv(loader.blend().samples(), s.data.global_batch);
  const int64_t batches = s.eval.batches == 0 ? all : std::min(s.eval.batches.value_or(8), all);
  Cursors cursors;
  Loss total;
  for (int64_t i = 0; i < batches && goes_on(i); ++i) {
    LS_ASSIGN(const Batch batch, world.Agree(loader.Next(cursors, s.data.global_batch)));
    const Loss loss = trainer.Evaluate(batch);
    total = {total.sum + loss.sum, total.tokens + loss.tokens};
  }
  return total;
}

Status Evaluate(const Settings& settings, bool json, const World& launched) {
  LS_ASSIGN(Start start, StartJob(settings, launched));
  const World& world = start.cluster.world;
  Watchdog watchdog(world, settings.run.timeout_s, [](const Diagnosis& /*diagnosis*/) {});
  watchdog.EnterSlow("loading weights");
  start.job.purpose = Job::kEvaluate;
  LS_ASSIGN(Loader loader, world.Agree(OpenLoader(start.job, world.rank(), /*training=*/false)));
  LS_TRY(CheckSameFiles(start.job.model, loader, world));
  LS_ASSIGN(const auto trainer, Trainer::Create(start.job, *start.cluster.device, world));
  LS_ASSIGN(const std::string weights, LoadWeights(*trainer, world));
  int64_t sequences = 0;
  const auto note = [&](int64_t batch) {
    watchdog.Enter(Cat("validation batch ", batch), /*slow=*/batch == 0);
    sequences += start.job.settings.data.global_batch;
    return true;
  };
  LS_ASSIGN(const Loss loss, ValidationLoss(*trainer, loader, world, note));
  LS_TRY(world.Agree(trainer->executor().health()));
  if (loss.tokens == 0)
    return BadInput("the loss masks leave no target in what was read of data.valid");
  if (world.is_root()) PrintLoss(loss, weights, sequences >= loader.blend().samples(), json);
  return OkStatus();
}

}  // namespace lockstep
