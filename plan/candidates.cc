#include "plan/candidates.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <tuple>
#include <utility>

#include "parallel/layout/layout.h"
#include "parallel/layout/reproducible.h"

namespace lockstep {
namespace {

constexpr double kFarFromTheFastest = 3;
constexpr int64_t kLargestMicroBatch = 64;
constexpr int64_t kFewestTokensOfAContextRank = 1024;

using Choices = std::vector<Settings>;

// Each of `choices` at each value, where `apply` returns true.
template <class Values, class Apply>
void Branch(Choices& choices, const Values& values, const Apply& apply) {
  Choices more;
  for (const Settings& choice : choices) {
    for (const auto& value : values) {
      Settings s = choice;
      if (apply(s, value)) more.push_back(std::move(s));
    }
  }
  choices = std::move(more);
}

Choices TensorAndContextSplits(const Settings& plain, const Model& model, const Hardware& h,
                               Scope scope) {
  if (plain.run.reproducible) return {plain};
  const auto sizes = [&](int64_t promising) {
    return Divisors(h.ranks, scope == Scope::kAll ? h.ranks : promising);
  };
  Choices choices = {plain};
  Branch(choices, sizes(std::max(2 * h.ranks_per_node, 8)), [&](Settings& s, int64_t n) {
    return model.Largest(Axis::kHeads) % (s.parallel.tensor = n) == 0;
  });
  Branch(choices, sizes(std::max<int64_t>(plain.data.seq_len / kFewestTokensOfAContextRank, 2)),
         [](Settings& s, int64_t n) {
           ParallelSettings& p = s.parallel;
           p.context = n;
           p.sequence = p.tensor > 1 && s.data.seq_len % (p.tensor * p.context) == 0;
           return s.data.seq_len % n == 0;
         });
  Branch(choices, std::array{ContextMode::kRing, ContextMode::kUlysses},
         [](Settings& s, ContextMode mode) {
           return (s.parallel.context_mode = mode) == ContextMode::kRing || s.parallel.context > 1;
         });
  return choices;
}

Choices Meshes(const Settings& plain, const Model& model, const Hardware& h, Scope scope) {
  Choices choices = TensorAndContextSplits(plain, model, h, scope);
  // The embedding and the head may each have a stage of their own.
  Branch(choices, Divisors(h.ranks, model.blocks + 2), [&](Settings& s, int64_t n) {
    s.parallel.pipeline = n;
    const int64_t replica = RanksOfAReplica(s.parallel);
    return h.ranks % replica == 0 && s.data.BatchUnit() % (h.ranks / replica) == 0;
  });
  Branch(choices, Divisors(model.ExpertDivisor(), h.ranks), [&](Settings& s, int64_t n) {
    s.parallel.expert = n;
    return MeshOfSizes(s.parallel, h.ranks).ok();
  });
  return choices;
}

bool Works(const Settings& s, const Model& model, const Hardware& h) {
  return CheckAxes(s, model, h.ranks).ok() && CheckBatch(s, model, h.ranks).ok() &&
         CheckReproducible(s, model, h.target).ok();
}

// A mesh with each size of micro-batch, smallest first.
Choices MicroBatches(const Settings& mesh, const Model& model, const Hardware& h, Scope scope) {
  if (mesh.run.reproducible) return Works(mesh, model, h) ? Choices{mesh} : Choices();
  Choices choices = {mesh};
  const int64_t sequences = mesh.data.BatchUnit() / (h.ranks / RanksOfAReplica(mesh.parallel));
  const bool all = scope == Scope::kAll;
  Branch(choices, Divisors(sequences, all ? sequences : kLargestMicroBatch),
         [&](Settings& s, int64_t n) {
           s.data.micro_batch = n;
           return Works(s, model, h) && (all || std::has_single_bit<uint64_t>(n) ||
                                         std::has_single_bit<uint64_t>(sequences / n));
         });
  if (all && !choices.empty()) choices.resize(1);  // the smallest needs the least memory
  return choices;
}

// The schedules and shardings of one mesh and micro-batch.
Choices Variants(const Settings& mesh, const Model& model, const Hardware& h) {
  Choices choices = {mesh};
  using enum PipelineSchedule;
  std::vector<std::pair<PipelineSchedule, int>> schedules = {{k1F1B, 0}};
  if (mesh.parallel.pipeline > 1) {
    schedules.insert(schedules.end(), {{kZeroBubble, 0}, {kZbv, 0}, {kDualPipeV, 0}});
    for (const int chunks : {2, 3, 4, 5, 6, 8, 12, 16})
      schedules.emplace_back(kInterleaved, chunks);
  }
  Branch(choices, schedules, [&](Settings& s, const auto& schedule) {
    std::tie(s.parallel.schedule, s.parallel.chunks) = schedule;
    return Works(s, model, h);
  });
  const int64_t replicas = h.ranks / (mesh.parallel.tensor * mesh.parallel.pipeline);
  const int64_t near = MeshOfSizes(mesh.parallel, h.ranks)->ReplicasWithin(h.ranks_per_node);
  const std::array<std::pair<int, int64_t>, 5> shardings = {
      {{0, 0}, {1, 0}, {2, 0}, {3, 0}, {3, near}}};
  Branch(choices, shardings, [&](Settings& s, const auto& sharding) {
    const auto [zero, group] = sharding;
    std::tie(s.parallel.zero, s.parallel.shard_group) = sharding;
    return (zero == 0 || replicas > 1) && group != 1 && group < replicas;
  });
  return choices;
}

}  // namespace

Settings Candidate::With(Settings settings) const {
  settings.parallel = parallel;
  settings.data.micro_batch = micro_batch;
  return settings;
}

bool Candidate::HasMeshOf(const Candidate& other) const {
  const auto mesh = [](const ParallelSettings& p) {
    return std::tie(p.tensor, p.context, p.context_mode, p.pipeline, p.expert);
  };
  return mesh(parallel) == mesh(other.parallel);
}

int Candidate::DistanceTo(const Candidate& other) const {
  const ParallelSettings& a = parallel;
  const ParallelSettings& b = other.parallel;
  const std::array same = {a.tensor == b.tensor,
                           a.context == b.context && a.context_mode == b.context_mode,
                           a.pipeline == b.pipeline,
                           a.schedule == b.schedule && a.chunks == b.chunks,
                           a.expert == b.expert,
                           a.zero == b.zero && a.shard_group == b.shard_group,
                           micro_batch == other.micro_batch};
  return static_cast<int>(std::ranges::count(same, false));
}

// The estimate of memory is rough, so a last resort may be well over it.
std::vector<Candidate> FindCandidates(const Settings& plain, const Model& model, const Hardware& h,
                                      Estimator& estimator, Scope scope) {
  const double most_fullness = scope == Scope::kAll ? 2 : 1.1;
  const double penalty = scope == Scope::kAll ? 64 : 4;
  std::vector<Candidate> all;
  for (const Settings& mesh : Meshes(plain, model, h, scope)) {
    for (const Settings& sized : MicroBatches(mesh, model, h, scope)) {
      bool has_room = false;
      for (const Settings& s : Variants(sized, model, h)) {
        const auto [seconds, fullness, recomputes] =
            estimator.Of(s, *ChooseMesh(s, model, h.ranks, h.ranks_per_node));
        has_room = has_room || !recomputes;
        if (fullness > most_fullness) continue;
        all.push_back(
            {s.parallel, s.data.micro_batch, seconds * std::pow(std::max(fullness, 1.0), penalty)});
      }
      if (!has_room) break;  // a larger micro-batch would only recompute more
    }
  }
  std::ranges::stable_sort(all, {}, &Candidate::guess_s);
  if (scope == Scope::kAll || all.empty()) return all;
  std::erase_if(all, [least = all[0].guess_s](const Candidate& c) {
    return c.guess_s > kFarFromTheFastest * least;
  });
  return all;
}

}  // namespace lockstep
