#pragma once

#include <vector>

#include "config/phases.h"
#include "plan/kernel_cost.h"
#include "plan/memory.h"
#include "runtime/trace.h"

namespace lockstep {

// What a job's Programs would take on a cluster. One rank stands for each stage.
struct Plan {
  struct Stage {
    int rank = 0;
    Footprint memory;  // of its largest rank
    double compute_s = 0;
    // The Program and its spans are kept only for Detail::kWithSpans.
    std::shared_ptr<const Program> program;
    std::vector<Span> spans;
  };

  double tokens_per_s() const { return static_cast<double>(job.tokens_per_step()) / step_s; }
  double mfu() const {
    return tokens_per_s() * LikelyFlopsPerToken(job) / (1e12 * spec.peak_tflops * job.mesh.ranks());
  }
  // Of the run, from its outset on.
  int64_t steps() const { return job.settings.run.steps - job.settings.run.outset.step; }
  double tokens() const {
    return TokensBetween(job.settings, job.settings.run.outset.step, job.settings.run.steps);
  }
  double days() const { return tokens() / tokens_per_s() / 86400; }
  double gpu_hours() const { return 24 * days() * job.mesh.ranks(); }
  const Footprint& largest() const;

  Job job;
  ClusterSpec spec;
  std::vector<Stage> stages;
  bool fits = true;
  bool extrapolated = false;
  int64_t instructions = 0;  // of the steps that were simulated, in one rank of each stage
  Traffic sent;              // by all ranks in a step

  // step_s is the sum of compute_s, bubble_s and exposed_s.
  double step_s = 0;
  double compute_s = 0;       // of the mean stage
  double bubble_s = 0;        // that stages would idle even if messages took no time
  double exposed_s = 0;       // that messages add
  double slow_network_s = 0;  // step_s, if messages between nodes took twice as long
};

// The hardware of plan.gpus ranks on the cluster.
StatusOr<Hardware> HardwareOf(const ClusterSpec& spec, const Settings& settings);

// The step of one stage's Program by itself on a typical device, as if its peers were always ready.
std::vector<Span> SimulateAlone(const Program& program, const Job& job, ClusterSpec spec);

// A quick plan compiles one rank of each stage. The others compile all ranks of a replica that has
// at most 16, whose memory and traffic are then exact. A plan for ranking is a quick one that ends,
// with no times, at the first stage that does not fit, and that extrapolates a long step from two
// short ones.
enum class Detail { kForRanking, kQuick, kExact, kWithSpans };

Plan MakePlan(const Job& job, const ClusterSpec& spec, Detail detail = Detail::kExact);

}  // namespace lockstep
