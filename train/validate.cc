#include "train/validate.h"

#include <algorithm>

namespace lockstep {
namespace {

using Stratum = ValidationSet::Stratum;

// Gives `take` each batch of the set, until it returns false.
Status ForEachBatch(const DataSettings& data, Loader& loader, const ValidationSet& set,
                    const World& world,
                    const std::function<bool(const Stratum&, const Batch&)>& take) {
  for (const Stratum& stratum : set.strata()) {
    for (int64_t first = 0; first < stratum.size(); first += data.global_batch) {
      LS_ASSIGN(const Batch batch,
                world.Agree(loader.Read(stratum.Picks(first, data.global_batch, data.seq_len))));
      if (!take(stratum, batch)) return OkStatus();
    }
  }
  return OkStatus();
}

}  // namespace

ValidationSet ChooseValidation(const Settings& s, const Blend& blend, bool all_by_default) {
  if (s.eval.batches == 0) return ValidationSet::All(blend);
  if (s.eval.batches)
    return ValidationSet::Sample(blend, *s.eval.batches * s.data.global_batch, /*spread=*/false);
  const auto endless = [](const Blend::Part& part) { return part.corpus.synthetic(); };
  if (all_by_default && std::ranges::none_of(blend.parts(), endless))
    return ValidationSet::All(blend);
  return ValidationSet::Sample(blend, s.eval.sequences, /*spread=*/true);
}

Status CheckHasTargets(const Settings& settings, Loader& loader, const ValidationSet& set,
                       const World& world) {
  bool found = false;
  const auto lacks_target = [&](const Stratum& /*stratum*/, const Batch& batch) {
    found = world.Max(std::ranges::max(batch.targets)) >= 0;
    return !found;
  };
  LS_TRY(ForEachBatch(settings.data, loader, set, world, lacks_target));
  if (found) return OkStatus();
  return BadInput("the loss masks and data.ignore_ids leave no target in ",
                  set.has_all()
                      ? "the validation data; give data.valid other files"
                      : "what is read of the validation data; eval.batches=0 reads all of it");
}

StatusOr<Loss> ValidationLoss(Trainer& trainer, Loader& loader, const ValidationSet& set,
                              const World& world, const std::function<bool(int64_t)>& goes_on) {
  int64_t batches = 0;
  int64_t tokens = 0;
  double weighted_sum = 0;
  double weighted_tokens = 0;
  const auto add = [&](const Stratum& stratum, const Batch& batch) {
    if (!goes_on(batches++)) return false;
    const Loss loss = trainer.Evaluate(batch);
    tokens += loss.tokens;
    weighted_sum += stratum.weight * loss.sum;
    weighted_tokens += stratum.weight * static_cast<double>(loss.tokens);
    return true;
  };
  LS_TRY(ForEachBatch(trainer.job().settings.data, loader, set, world, add));
  return Loss{weighted_sum / weighted_tokens * static_cast<double>(tokens), tokens};
}

}  // namespace lockstep
