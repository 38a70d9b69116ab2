#include "parallel/layout/nearest_layout.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "config/phases.h"
#include "parallel/layout/layout.h"
#include "parallel/pipeline/schedule.h"

namespace lockstep {
namespace {

// Each set bit of `changes` gives up one of the choices that restrict the sizes.
void Relax(int changes, ParallelSettings& p) {
  if (changes & 1) p.sequence = false;
  if (changes & 2) {
    p.tensor_pieces = 0;
    p.overlap_passes = Toggle::kAuto;
  }
  if (changes & 4)
    p.context_mode =
        p.context_mode == ContextMode::kRing ? ContextMode::kUlysses : ContextMode::kRing;
  if (changes & 8) p.chunks = IsVShaped(p.schedule) ? 2 : 1;
  if (changes & 16) p.layers.clear();
  if (changes & 32) p.shard_group = p.weight_shards = p.gradient_shards = p.optimizer_shards = 0;
}
constexpr int kRelaxations = 64;
constexpr unsigned kRelaxationsThatRound = 1 | 4;

// Lowers the expert sizes as far as they must.
void FitExperts(const Outline& model, int ranks, ParallelSettings& p) {
  const int64_t room = model.routers.empty() ? 1 : ranks / p.pipeline;
  while (std::gcd(room, model.ExpertDivisor()) % p.expert != 0) --p.expert;
  while (room / p.expert % p.expert_tensor != 0 ||
         p.expert_tensor > std::max<int64_t>(model.Largest(Axis::kExpertFfn), 1))
    --p.expert_tensor;
}

// Calls body(p) for each way to give `p` sizes that divide the ranks.
template <class Body>
void ForSizes(int ranks, ParallelSettings p, const Body& body) {
  const std::vector<int64_t> divisors = Divisors(ranks, ranks);
  for (const int64_t tensor : divisors) {
    for (const int64_t context : divisors) {
      for (const int64_t pipeline : divisors) {
        std::tie(p.tensor, p.context, p.pipeline) = std::tie(tensor, context, pipeline);
        if (ranks % RanksOfAReplica(p) == 0) body(p);
      }
    }
  }
}

// To halve or double a size counts 1.
double Distance(const ParallelSettings& a, const ParallelSettings& b) {
  const auto apart = [](int64_t x, int64_t y) {
    return std::abs(std::log2(static_cast<double>(x) / static_cast<double>(y)));
  };
  return apart(a.tensor, b.tensor) + apart(a.context, b.context) + apart(a.pipeline, b.pipeline) +
         apart(a.expert * a.expert_tensor, b.expert * b.expert_tensor);
}

// The working settings that differ least, where a changed choice counts 0.5. `fit_batch` makes the
// batch suit a trial's sizes, and returns what that counts. The relaxations in `barred` are not
// tried.
template <class FitBatch>
std::optional<Settings> Search(const Settings& asked, const Outline& model, int ranks,
                               const FitBatch& fit_batch, unsigned barred = 0) {
  std::optional<Settings> best;
  Settings trial = asked;
  double least = INFINITY;
  ForSizes(ranks, asked.parallel, [&](ParallelSettings p) {
    FitExperts(model, ranks, p);
    trial.parallel = p;
    const double of_sizes = Distance(p, asked.parallel) + fit_batch(trial);
    for (unsigned changes = 0; changes < kRelaxations; ++changes) {
      const double distance = of_sizes + 0.5 * std::popcount(changes);
      if (distance >= least || (changes & barred) != 0) continue;
      trial.parallel = p;
      Relax(static_cast<int>(changes), trial.parallel);
      if (!CheckAxes(trial, model, ranks).ok()) continue;
      least = distance;
      best = trial;
    }
  });
  return best;
}

std::optional<Settings> WithSameBatch(const Settings& asked, const Outline& model, int ranks,
                                      bool same_split) {
  const auto fit_batch = [&](Settings& trial) -> double {
    const int64_t data_ranks = ranks / RanksOfAReplica(trial.parallel);
    DataSettings& data = trial.data;
    if (data.BatchUnit() % data_ranks != 0) return INFINITY;
    if (same_split && Distance(trial.parallel, asked.parallel) > 0) return INFINITY;
    data.micro_batch = asked.data.micro_batch;
    while (data.BatchUnit() / data_ranks % data.micro_batch != 0) --data.micro_batch;
    const bool same_bits = data.micro_batch == asked.data.micro_batch &&
                           trial.parallel.tensor == asked.parallel.tensor &&
                           trial.parallel.context == asked.parallel.context;
    if (asked.run.reproducible && !same_bits) return INFINITY;
    return CheckBatch(trial, model, ranks).ok() ? 0 : INFINITY;
  };
  return Search(asked, model, ranks, fit_batch, asked.run.reproducible ? kRelaxationsThatRound : 0);
}

// With parallel.auto, each phase may take a layout of its own.
bool SuitsAllPhases(const Settings& found, const Outline& model, int ranks) {
  return std::ranges::all_of(found.phases, [&](const RecipePhase& phase) {
    const Settings then = InPhaseOf(found, phase.from_step);
    if (found.parallel.automatic) return WithSameBatch(then, model, ranks, false).has_value();
    return CheckAxes(then, model, ranks).ok() && CheckBatch(then, model, ranks).ok();
  });
}

}  // namespace

Settings NearestLayout(const Settings& asked, const Outline& model, int ranks) {
  const auto fit_batch = [&](Settings& trial) {
    trial.data.global_batch = asked.data.global_batch;
    if (asked.data.global_batch > 0) trial.data.global_batch = NearestBatch(trial, ranks);
    return trial.data.global_batch == asked.data.global_batch ? 0.0 : 4.0;
  };
  return Search(asked, model, ranks, fit_batch).value_or(asked);
}

std::optional<Refit> FitToFewerRanks(const Settings& asked, const Outline& model, int most_ranks) {
  for (const bool same_split : {true, false}) {
    if (same_split && asked.parallel.automatic) continue;
    for (int ranks = most_ranks; ranks > 0; --ranks) {
      if (same_split && ranks % RanksOfAReplica(asked.parallel) != 0) continue;
      const auto found = WithSameBatch(asked, model, ranks, same_split);
      if (found && SuitsAllPhases(*found, model, ranks))
        return Refit{asked.parallel.automatic ? asked : *found, ranks};
    }
  }
  return std::nullopt;
}

}  // namespace lockstep
