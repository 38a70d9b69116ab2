#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "config/enums.h"
#include "dist/mesh.h"
#include "graph/buffer.h"
#include "graph/instruction.h"
#include "graph/step_io.h"

namespace lockstep {

// The routines that the trainer runs.
inline constexpr const char* kRefreshWeights = "refresh_weights";  // from masters that were loaded
inline constexpr const char* kGradients = "gradients";  // forward, backward, the sums over ranks
inline constexpr const char* kNorm = "norm";            // the gradient norm, and the metrics' sums
inline constexpr const char* kUpdate = "update";        // left out if those are not finite
inline constexpr const char* kEvaluate = "evaluate";    // the loss alone
inline constexpr const char* kProbe = "probe";          // forward, for the activations' RMS
inline constexpr const char* kScore = "score";          // forward, for downstream tasks

// All that one rank does, fixed before the first step.
struct Program {
  // A routine has a name, and may have variants among which the host picks at each step. Those of
  // kGradients and kProbe are for a ramp's smaller batches, by their number of micro-batches.
  using RoutineId = std::pair<std::string, int64_t>;

  Routine& Add(const std::string& name, int64_t variant = 0) { return named[{name, variant}]; }
  bool Has(const std::string& name) const { return named.contains({name, 0}); }
  // That variant if it was compiled, and otherwise the usual one.
  const Routine& Pick(const std::string& name, int64_t variant) const {
    const auto found = named.find({name, variant});
    return found != named.end() ? found->second : named.at({name, 0});
  }
  const Routine& operator[](const std::string& name) const& { return Pick(name, 0); }
  Routine operator[](const std::string& name) && { return std::move(named.at({name, 0})); }

  std::vector<const Routine*> routines() const {
    std::vector<const Routine*> all;
    all.reserve(named.size());
    for (const auto& [id, routine] : named) all.push_back(&routine);
    return all;
  }
  // The routines of a training step. An update that trails counts with the step that it overlaps.
  auto step() const {
    std::array all = {&Pick(kGradients, 0), &Pick(kNorm, 0), &Pick(kUpdate, 0)};
    if (update_trails) std::ranges::rotate(all, all.end() - 1);
    return all;
  }

  int64_t Bytes(Role role) const { return bytes_by_role[static_cast<int>(role)]; }

  Groups groups;
  Collectives collectives = Collectives::kAuto;
  std::string offload_dir;  // empty for host memory
  bool cuda_graphs = false;
  bool update_trails = false;  // the host's update goes on beside the next forward pass
  Buffers buffers;
  StepIo io;
  StepIo score_io;  // kScore's own, in which documents are always masked
  std::map<RoutineId, Routine> named;

  // From the memory plan.
  int64_t arena_bytes = 0;
  int64_t lasting_bytes = 0;  // the start of the arena
  int64_t store_bytes = 0;
  std::array<int64_t, kRoleNames.size()> bytes_by_role{};
};

}  // namespace lockstep
