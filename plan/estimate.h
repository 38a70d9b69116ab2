#pragma once

#include <map>
#include <optional>
#include <tuple>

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
    bool recomputes = false;
  };

  Estimator(const Model& model, const Hardware& hardware, const ClusterSpec& spec);

  // The settings and the mesh must have passed ChooseMesh.
  Guess Of(const Settings& settings, const Mesh& mesh);

 private:
  // What one micro-batch costs one rank.
  struct Cost {
    void Add(double times, const Cost& other);

    double kernels = 0;  // seconds, as are the next three
    double within = 0;   // of messages
    double between = 0;
    double exposed = 0;  // of those, unless passes are interleaved
    double saved = 0;    // bytes of activations
    double passing = 0;  // and those that a pass needs for a moment
    double dense = 0;    // parameters
    double routed = 0;
    double fixed_dense = 0;  // of a base or a teacher: as many as would take their room in bf16
    double fixed_routed = 0;
  };
  struct Parts {
    Cost block;  // the mean one
    Cost ends;   // the embedding and the head, and the most `passing` of any layer
  };

  // Tensor, context and its mode, expert, micro-batch, sequence length, recomputation.
  using Split = std::tuple<int64_t, int64_t, ContextMode, int64_t, int64_t, int64_t, Recompute>;

  struct Balance {
    double heaviest = 0;  // that stage's share of the model's cost
    double blocks = 0;    // the most on a stage
  };

  // The shares of the samples' costs that are left where optimizer.groups freezes tensors.
  struct Unfrozen {
    double dense = 1;  // of the parameters
    double routed = 1;
    double flops = 1;
    double blocks = 1;  // with a backward pass
  };

  // The bytes of the optimizer's slots.
  struct SlotBytes {
    double of_a_weight = 0;  // the mean over those that are trained
    double of_matrices = 0;  // in all
  };

  const SlotBytes& SlotBytesOf(const Settings& settings);
  const Unfrozen& UnfrozenOf(const Settings& settings);
  Balance BalanceOf(const Settings& settings);
  Parts PartsOf(const Settings& settings, Recompute level);
  const Parts& Measured(const Split& split, const Settings& settings);
  Cost Measure(const Settings& settings, const Model& sample) const;

  // A small model, and how much of its cost counts for the mean block and for the ends.
  struct Sample {
    Model model;
    double in_block = 0;
    double in_ends = 0;
  };

  const Model& model_;
  const Hardware& hardware_;
  const ClusterSpec& spec_;
  std::vector<Sample> samples_;
  std::map<Split, Parts> measured_;
  std::optional<Unfrozen> unfrozen_;
  std::optional<SlotBytes> slot_bytes_;
  std::map<std::tuple<int64_t, int64_t, bool>, Balance> balances_;  // by stages, chunks and V shape
};

}  // namespace lockstep
