#pragma once

#include <nlohmann/json_fwd.hpp>

#include "data/loader.h"
#include "data/validation.h"
#include "train/trainer.h"

namespace lockstep {

struct Validation {
  struct OfSource {
    std::string name;
    double loss = 0;
    double bits_per_byte = NAN;
  };

  // The JSON fields besides the loss, whose names start with `prefix`.
  nlohmann::ordered_json Details(const std::string& prefix) const;
  // A clause for people, which is empty if the tokens' bytes are unknown.
  std::string InBitsPerByte() const;

  Loss loss;  // with each source weighted by its share
  double bits_per_byte = NAN;
  std::vector<OfSource> sources;
};

// Computes the loss on held-out data. Open and Run are collective.
class Validator {
 public:
  // Takes the set that eval.batches names; or else in training the sample of eval.sequences, and in
  // evaluation all finite data. Refuses a set in which no token counts. Only the root needs the
  // tokenizer's files. The loader must outlive the result.
  static StatusOr<Validator> Open(const Job& job, Loader& loader, const ModelFiles& tokenizer,
                                  const World& world);

  bool reads_all() const { return set_.has_all(); }

  // Ends early if goes_on(batch) is false.
  StatusOr<Validation> Run(Trainer& trainer, const std::function<bool(int64_t)>& goes_on);

 private:
  using Taker =
      std::function<bool(const ValidationSet::Stratum&, const std::vector<Pick>&, const Batch&)>;

  Validator(const Job& job, Loader& loader, World world);
  // Gives `take` each batch of the set with the picks of all ranks, until it returns false.
  Status ForEachBatch(const Taker& take);
  Status CheckHasTargets();

  int64_t batch_;
  Loader* loader_;
  World world_;
  ValidationSet set_;
  std::vector<int32_t> token_bytes_;  // by id; empty if unknown
};

}  // namespace lockstep
