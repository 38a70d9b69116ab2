#pragma once

#include <vector>

#include "compiler/job.h"
#include "plan/estimate.h"

namespace lockstep {

// The layouts that can be fast, or once none of those works, all that could.
enum class Scope { kPromising, kAll };

// A layout that may be worth a Plan.
struct Candidate {
  Settings With(Settings settings) const;
  bool HasMeshOf(const Candidate& other) const;
  // In how many of a layout's choices they differ.
  int DistanceTo(const Candidate& other) const;

  ParallelSettings parallel;
  int64_t micro_batch = 1;
  double guess_s = 0;
};

// The layouts for `plain` that are likely to fit and not far from the fastest, best first.
std::vector<Candidate> FindCandidates(const Settings& plain, const Model& model,
                                      const Hardware& hardware, Estimator& estimator, Scope scope);

}  // namespace lockstep
