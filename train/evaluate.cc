#include "train/evaluate.h"

#include <absl/strings/str_format.h>

#include <algorithm>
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

// Starts a job that only evaluates, and gives it to `work` under a watchdog.
Status WithEvaluationJob(const Settings& settings, const World& launched,
                         const std::function<Status(const Start&, Watchdog&)>& work) {
  const Pin pin = launched.is_root() ? PinSource(settings) : Pin();
  LS_ASSIGN(Start start, StartJob(settings, launched));
  Watchdog watchdog(start.cluster.world, settings.run.timeout_s,
                    [](const Diagnosis& /*diagnosis*/) {});
  watchdog.EnterSlow("loading weights");
  start.job.purpose = Job::kEvaluate;
  return work(start, watchdog);
}

void PrintValidation(const Validation& result, const std::string& weights, bool all, bool json) {
  const Loss& loss = result.loss;
  const double perplexity = std::exp(loss.mean());
  if (json) {
    nlohmann::ordered_json facts = {{"loss", loss.mean()},
                                    {"perplexity", perplexity},
                                    {"tokens", loss.tokens},
                                    {"weights", weights}};
    facts.update(result.Details(""));
    return Print(Dump(facts));
  }
  Print(absl::StrFormat("%s: loss %.4f, perplexity %.2f, over %d tokens%s%s", weights, loss.mean(),
                        perplexity, loss.tokens, all ? "" : " of a sample",
                        result.InBitsPerByte()));
  if (result.sources.size() == 1) return;
  for (const Validation::OfSource& source : result.sources)
    Print(absl::StrFormat("  loss %.4f on %s", source.loss, source.name));
}

// `count` sequences from `first` on, with empty ones past the end.
Batch SequencesOf(const Batch& all, int64_t first, int64_t count, int64_t length) {
  const auto part = [&](const std::vector<int32_t>& values, int64_t filler) {
    std::vector<int32_t> own(values.empty() ? 0 : count * length, static_cast<int32_t>(filler));
    const int64_t start = std::min(first * length, std::ssize(values));
    std::copy_n(values.begin() + start, std::min(std::ssize(own), std::ssize(values) - start),
                own.begin());
    return own;
  };
  return {first, part(all.ids, 0), part(all.targets, -1), part(all.ends, length)};
}

}  // namespace

Status Evaluate(const Settings& settings, bool json, const World& launched) {
  return WithEvaluationJob(settings, launched, [&](const Start& start, Watchdog& watchdog) {
    const World& world = start.cluster.world;
    LS_ASSIGN(Loader loader, OpenLoader(start.job, /*training=*/false, &world));
    LS_TRY(CheckSameFiles(start.job.model, loader, world));
    LS_ASSIGN(
        const ModelFiles tokenizer,
        world.Agree(world.is_root() ? TokenizerOfValidation(start.job, loader) : ModelFiles()));
    LS_ASSIGN(Validator validator, Validator::Open(start.job, loader, tokenizer, world));
    LS_ASSIGN(const auto trainer, Trainer::Create(start.job, *start.cluster.device, world));
    LS_ASSIGN(const std::string weights, LoadWeights(*trainer, world));
    const auto note = [&](int64_t batch) {
      watchdog.Enter(Cat("validation batch ", batch), /*slow=*/batch == 0);
      return true;
    };
    LS_ASSIGN(const Validation result, validator.Run(*trainer, note));
    LS_TRY(world.Agree(trainer->executor().health()));
    if (!std::isfinite(result.loss.mean()))
      return Failure("the loss is not finite with ", weights, "; evaluate an earlier checkpoint");
    if (world.is_root()) PrintValidation(result, weights, validator.reads_all(), json);
    return OkStatus();
  });
}

StatusOr<SequenceLosses> EvaluateSequences(const Settings& settings, const Batch& all,
                                           const World& launched) {
  const int64_t length = settings.data.seq_len;
  const int64_t count = std::ssize(all.ids) / length;
  SequenceLosses result;
  std::vector<double> sums;
  LS_TRY(WithEvaluationJob(settings, launched, [&](const Start& start, Watchdog& watchdog) {
    const Job& job = start.job;
    const World& world = start.cluster.world;
    const int32_t largest = std::max(std::ranges::max(all.ids), std::ranges::max(all.targets));
    if (largest >= job.model.vocab)
      return BadInput("the batch has id ", largest, ", outside the model's vocabulary of ",
                      job.model.vocab);
    LS_ASSIGN(const auto trainer, Trainer::Create(job, *start.cluster.device, world));
    LS_ASSIGN(result.weights, LoadWeights(*trainer, world));
    const int64_t share = job.settings.data.global_batch / job.mesh.data;
    sums.resize(RoundUp(count, job.settings.data.global_batch));
    for (int64_t done = 0; done < count; done += job.settings.data.global_batch) {
      watchdog.Enter(Cat("the sequences after ", done), /*slow=*/done == 0);
      const int64_t first = done + job.mesh.DataIndex(world.rank()) * share;
      trainer->Evaluate(SequencesOf(all, first, share, length));
      for (int64_t at = 0; const float loss : trainer->TokenLosses())
        sums[first + at++ / length] += loss;
    }
    sums = world.SumEach(std::move(sums));
    return world.Agree(trainer->executor().health());
  }));
  const auto is_target = [](int32_t id) { return id >= 0; };
  for (int64_t i = 0; i < count; ++i) {
    const auto targets = std::span(all.targets).subspan(i * length, length);
    result.each.push_back({sums[i], std::ranges::count_if(targets, is_target)});
  }
  return result;
}

}  // namespace lockstep
