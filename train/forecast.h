#pragma once

#include <string>
#include <vector>

#include "config/phases.h"
#include "train/history/history.h"
#include "train/inputs.h"

namespace lockstep {

// The tokens that a run will take of each source, phase by phase. Padding is not counted.
class Forecast {
 public:
  // `inputs`, `history` and `tokenizer` are those that the job starts with. It opens the data of
  // the later phases, and refuses now what they would refuse. Needs no other ranks.
  static StatusOr<Forecast> Of(const Job& job, const Inputs& inputs, const RunHistory& history,
                               const ModelFiles& tokenizer);

  bool has_phases() const { return headings_.size() > 1; }
  // By the run's end.
  double EpochsOf(const std::string& source) const;
  std::string Table() const;

 private:
  struct Row {
    double total() const;

    std::string source;
    double size = 0;  // NaN for synthetic data
    double before = 0;
    std::vector<double> tokens;  // by stretch
  };

  Status Add(const Stretch& stretch, const Blend& blend, const Cursors& cursors);

  std::vector<std::string> headings_;
  std::vector<Row> rows_;
};

}  // namespace lockstep
