#pragma once

#include <map>

#include "compiler/job.h"
#include "plan/cluster_spec.h"

namespace lockstep {

// Guesses a layout's step time at almost no cost, from Programs for one and two blocks and the
// textbook formulas. It only picks the layouts that are worth a Plan, and is never shown.
class Estimator {
 public:
  struct Guess {
    double step_s = 0;
    double fullness = 0;  // of memory, with as much recomputation as it takes or as there is
  };

  Estimator(const Model& model, const ClusterSpec& spec);

  // The settings and the mesh must have passed ChooseMesh.
  Guess Of(const Settings& settings, const Mesh& mesh, const Hardware& hardware);

 private:
  // What one micro-batch costs one rank.
  struct Cost {
    double kernels = 0;  // seconds, as are the next three
    double within = 0;   // of messages
    double between = 0;
    double exposed = 0;      // of those, unless passes are interleaved
    double activations = 0;  // bytes
    double dense = 0;        // parameters
    double routed = 0;
  };
  struct Parts {
    Cost block;  // the mean one
    Cost ends;   // the embedding and the head, and what the passes need for a moment
  };

  const Parts& PartsOf(const Settings& settings, const Hardware& hardware, Recompute level,
                       bool paired);
  Cost Measure(const Settings& settings, const Hardware& hardware, const Model& sample,
               bool paired) const;

  // A small model, and how much of its cost counts for the mean block and for the ends.
  struct Sample {
    Model model;
    double in_block = 0;
    double in_ends = 0;
  };

  const Model& model_;
  const ClusterSpec& spec_;
  std::vector<Sample> samples_;
  std::map<std::array<int64_t, 7>, Parts> parts_;
};

}  // namespace lockstep
