#include "data/validation.h"

#include <algorithm>
#include <cmath>

namespace lockstep {

ValidationSet ValidationSet::All(const Blend& blend) {
  ValidationSet set;
  for (int p = 0; p < std::ssize(blend.parts()); ++p) {
    const Blend::Part& part = blend.parts()[p];
    if (part.share == 0) continue;
    set.strata_.push_back(
        {part.share / static_cast<double>(part.samples), {{p, part.samples, part.samples}}});
  }
  set.AddSourcesLeftOut(blend);
  return set;
}

ValidationSet ValidationSet::Sample(const Blend& blend, int64_t sequences, bool spread) {
  ValidationSet set;
  Stratum pooled;
  double wanted = 0;
  for (int p = 0; p < std::ssize(blend.parts()); ++p) {
    const Blend::Part& part = blend.parts()[p];
    const double exact = part.share * static_cast<double>(sequences);
    const int64_t count = std::llround(wanted + exact) - std::llround(wanted);
    wanted += exact;
    if (count > part.samples) {
      set.strata_.push_back(
          {exact / static_cast<double>(part.samples), {{p, part.samples, part.samples}}});
    } else if (count > 0) {
      pooled.quotas.push_back(
          {p, count, spread && !part.corpus.synthetic() ? part.samples : count});
    }
    if (part.share > 0 && count < part.samples) set.has_all_ = false;
  }
  if (!pooled.quotas.empty()) set.strata_.push_back(std::move(pooled));
  set.AddSourcesLeftOut(blend);
  return set;
}

void ValidationSet::AddSourcesLeftOut(const Blend& blend) {
  constexpr int64_t kSamples = 4;  // of each
  std::vector<bool> sampled(blend.parts().size());
  for (const Stratum& stratum : strata_) {
    for (const Stratum::Quota& quota : stratum.quotas) sampled[quota.part] = true;
  }
  Stratum rest = {.weight = 0};
  for (int p = 0; p < std::ssize(sampled); ++p) {
    const Blend::Part& part = blend.parts()[p];
    const int64_t count = std::min(kSamples, part.samples);
    if (!sampled[p] && count > 0)
      rest.quotas.push_back({p, count, part.corpus.synthetic() ? count : part.samples});
  }
  if (!rest.quotas.empty()) strata_.push_back(std::move(rest));
}

int64_t ValidationSet::Stratum::size() const {
  int64_t sum = 0;
  for (const Quota& quota : quotas) sum += quota.count;
  return sum;
}

std::vector<Pick> ValidationSet::Stratum::Picks(int64_t first, int64_t count,
                                                int64_t seq_len) const {
  std::vector<Pick> picks;
  int64_t before = 0;
  for (const Quota& quota : quotas) {
    const double stride = static_cast<double>(quota.among) / static_cast<double>(quota.count);
    const int64_t end = std::min(quota.count, first + count - before);
    for (int64_t i = std::max<int64_t>(first - before, 0); i < end; ++i) {
      const auto sample = static_cast<int64_t>((static_cast<double>(i) + 0.5) * stride);
      picks.push_back({before + i, quota.part, {{sample * seq_len, seq_len}}});
    }
    before += quota.count;
  }
  picks.resize(count);
  return picks;
}

}  // namespace lockstep
