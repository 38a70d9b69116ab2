#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <vector>

#include "config/enums.h"
#include "dist/mesh.h"
#include "graph/buffer.h"
#include "graph/instruction.h"
#include "graph/step_io.h"

namespace lockstep {

// All that one rank does, fixed before the first step.
struct Program {
  std::vector<Routine*> routines() { return RoutinesOf<Routine>(*this); }
  std::vector<const Routine*> routines() const { return RoutinesOf<const Routine>(*this); }

  // Those of a training step.
  auto step() const { return std::array{&gradients, &norm, &update}; }

  int64_t Bytes(Role role) const { return bytes_by_role[static_cast<int>(role)]; }

  Groups groups;
  Collectives collectives = Collectives::kAuto;
  std::string offload_dir;  // empty for host memory
  Buffers buffers;
  StepIo io;

  Routine refresh_weights;  // makes the weights from masters that were drawn or loaded
  Routine gradients;        // the forward and backward passes of a step, and the sums over ranks
  Routine norm;             // of the gradient, and the sums of the totals
  Routine update;           // the optimizer, which the host leaves out if those are not finite
  Routine evaluate;         // the loss alone; empty if there is nothing to validate on
  std::map<int64_t, Routine> ramp;  // `gradients` for fewer micro-batches, by their number

  // From the memory plan.
  int64_t arena_bytes = 0;
  int64_t lasting_bytes = 0;  // the start of the arena
  int64_t store_bytes = 0;

  std::array<int64_t, kRoleNames.size()> bytes_by_role{};

 private:
  template <class R, class P>
  static std::vector<R*> RoutinesOf(P& p) {
    std::vector<R*> all = {&p.refresh_weights, &p.gradients, &p.norm, &p.update, &p.evaluate};
    for (auto& [micro_batches, routine] : p.ramp) all.push_back(&routine);
    return all;
  }
};

}  // namespace lockstep
