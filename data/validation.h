#pragma once

#include "data/blend.h"

namespace lockstep {

// Which samples of a blend a validation reads. It reads none twice.
class ValidationSet {
 public:
  static ValidationSet All(const Blend& blend);
  // Takes up to `sequences`, from each source by its share: spread evenly, or else its first ones.
  static ValidationSet Sample(const Blend& blend, int64_t sequences, bool spread);

  // Samples whose losses count alike. A source that has too few for its share is a stratum of its
  // own, in which each counts for more. Sources that would get no sample share a last stratum of
  // weight 0, so that their own losses are known.
  struct Stratum {
    struct Quota {
      int part = 0;
      int64_t count = 0;
      int64_t among = 0;  // the part's first samples, over which they are spread
    };

    int64_t size() const;
    // The stratum's samples from `first` on, with empty sequences after the last.
    std::vector<Pick> Picks(int64_t first, int64_t count, int64_t seq_len) const;

    double weight = 1;
    std::vector<Quota> quotas;
  };

  const std::vector<Stratum>& strata() const { return strata_; }
  bool has_all() const { return has_all_; }

 private:
  void AddSourcesLeftOut(const Blend& blend);

  std::vector<Stratum> strata_;
  bool has_all_ = true;
};

}  // namespace lockstep
