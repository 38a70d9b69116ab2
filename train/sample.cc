#include "train/sample.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/random.h"

namespace lockstep {
namespace {

// A batch whose text ends at the window's last place. The padding before is its own document.
Batch LastTokens(const std::vector<int32_t>& ids, int64_t length) {
  const int64_t free = std::max<int64_t>(length - std::ssize(ids), 0);
  Batch batch = {.ids = std::vector<int32_t>(free),
                 .targets = std::vector<int32_t>(length, -1),
                 .ends = std::vector(free, static_cast<int32_t>(free))};
  batch.ids.insert(batch.ids.end(), ids.end() - (length - free), ids.end());
  batch.ends.resize(length, static_cast<int32_t>(length));
  return batch;
}

// Draws a token. `chance` is uniform in [0, 1).
int32_t Choose(std::vector<float> logits, const SampleOptions& options, double chance) {
  std::ranges::replace_if(
      logits, [](float x) { return std::isnan(x); }, -INFINITY);
  std::vector<int32_t> ids(logits.size());
  std::iota(ids.begin(), ids.end(), 0);
  std::ranges::stable_sort(ids, std::greater(), [&](int32_t id) { return logits[id]; });
  if (options.temperature == 0) return ids[0];
  if (options.top_k > 0) ids.resize(std::min(options.top_k, std::ssize(ids)));
  std::vector<double> bounds;
  bounds.reserve(ids.size());
  double total = 0;
  for (const int32_t id : ids)
    bounds.push_back(total += std::exp((logits[id] - logits[ids[0]]) / options.temperature));
  return ids[std::upper_bound(bounds.begin(), bounds.end() - 1, chance * total) - bounds.begin()];
}

}  // namespace

Settings ForSampling(Settings s, int64_t context) {
  s.parallel = {};
  s.memory = {};
  if (s.run.precision == Precision::kFp8) s.run.precision = Precision::kBf16;
  s.data = {.seq_len = std::min(context, s.data.seq_len), .mask_documents = true};
  return s;
}

std::vector<int32_t> Continue(Trainer& trainer, std::vector<int32_t> ids,
                              const SampleOptions& options) {
  const Job& job = trainer.job();
  for (int64_t i = 0; i < options.tokens; ++i) {
    const double chance = Philox(job.settings.run.seed, i, 0).word[0] * 0x1p-32;
    const int32_t id =
        Choose(trainer.Predict(LastTokens(ids, job.settings.data.seq_len)), options, chance);
    if (std::ranges::count(job.model.eos, id) > 0) break;
    ids.push_back(id);
  }
  return ids;
}

}  // namespace lockstep
