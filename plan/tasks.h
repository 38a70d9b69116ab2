#pragma once

#include <vector>

#include "graph/program.h"
#include "plan/fabric.h"

namespace lockstep {

// An instruction, with its cost and without its tensors.
struct Task {
  struct Transfer {
    int stage = 0;
    bool is_send = false;
    Work work;
  };

  int stream = 0;  // 0 is the compute stream
  Work work;
  std::vector<int> after;           // the tasks that it waits for, beside its stream's earlier ones
  int launched_after = -1;          // the task that must have started, by NCCL's launch order
  int meeting = 0;                  // for a collective among stages: how many take part
  std::vector<Transfer> transfers;  // for a send/recv between stages, in place of `work`
};

// A stage's step: a task for each instruction, and one after each routine, in which the host waits.
using Tasks = std::vector<Task>;

Tasks TasksOf(const Program& program, const Job& job, const Fabric& fabric,
              const ClusterSpec& spec);

}  // namespace lockstep
