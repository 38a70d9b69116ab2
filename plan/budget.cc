#include "plan/budget.h"

#include <algorithm>
#include <cmath>

#include "compiler/place.h"
#include "model/sizes.h"
#include "parallel/layout/compression.h"
#include "parallel/zero/whole_matrices.h"

namespace lockstep {
namespace {

constexpr double kForwardShare = 1.0 / 3;    // of a step's FLOPs
constexpr double kMostFailuresPerSave = 30;  // beyond which no job ever finishes
constexpr double kRmsMastersASecond = 2e8;  // assumed: that a rank's host copies twice and compares

double TimesIn(const RunSettings& run, int64_t every) {
  const int64_t times = every > 0 ? (run.steps / every) - (run.outset.step / every) : 0;
  return static_cast<double>(times);
}

// A residual for each node, and PowerSGD's warm starts.
int64_t CompressorsArrays(const Job& job, const LogicalTensor& tensor) {
  if (CompressingSetting(job.settings).empty() || tensor.form == LogicalTensor::kVector) return 0;
  const Mesh& mesh = job.mesh;
  const int nodes = tensor.lives_with_experts()
                        ? mesh.expert_replicas() / mesh.expert_shards.optimizer
                        : mesh.replicas() / mesh.shards.optimizer;
  const bool warm = job.settings.parallel.compression == Compression::kPowerSgd && nodes > 1;
  return nodes + (warm ? 1 : 0);
}

void CountState(const Job& job, Budget& budget) {
  const std::vector<LogicalTensor>& tensors = job.model.graph->tensors;
  const std::vector<Policy> policies = PoliciesOf(job);
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (tensors[i].fixed()) continue;
    const int64_t of_compressor = policies[i].trained() ? CompressorsArrays(job, tensors[i]) : 0;
    budget.checkpoint_bytes +=
        tensors[i].size() * SizeOf(DType::kF32) * (1 + policies[i].saved_slots() + of_compressor);
  }
  budget.checkpoint_bytes += MatrixSlotBytes(*job.model.graph, policies);
  const ParameterCounts counts = ParameterCounts::Of(job.model);
  budget.parameters = counts.all;
  budget.active_parameters = counts.active;
}

// A save comes with each multiple of a number of steps, and after a time without one.
double CountSaves(const Settings& s, double seconds) {
  const CheckpointSettings& c = s.checkpoint;
  const double by_steps = std::max(TimesIn(s.run, c.every), TimesIn(s.run, c.milestone));
  if (c.Minutes() == 0) return c.every + c.milestone > 0 ? std::max(by_steps, 1.0) : 0;
  const double periods = std::max(by_steps, 1.0);
  return periods * std::ceil(seconds / periods / (60 * c.Minutes()));
}

}  // namespace

Budget Budget::Of(const Plan& plan) {
  const Settings& s = plan.job.settings;
  const double ranks = plan.job.mesh.ranks();
  Budget b;
  CountState(plan.job, b);
  b.steps_s = plan.tokens() / plan.tokens_per_s();
  b.checks_s = TimesIn(s.run, s.guard.check_every) * plan.step_s;
  const double masters_s = static_cast<double>(b.parameters) / ranks / kRmsMastersASecond;
  b.checks_s += TimesIn(s.run, s.log.rms_every) * (kForwardShare * plan.step_s + masters_s);
  if (s.data.Validates()) {
    const int64_t batches = s.eval.batches.value_or(CeilDiv(s.eval.sequences, s.data.global_batch));
    b.validations_s = std::max(TimesIn(s.run, s.eval.every), 1.0) * static_cast<double>(batches) *
                      kForwardShare * plan.step_s;
  }

  const auto bytes = static_cast<double>(b.checkpoint_bytes);
  const double work_s = b.total_s();
  const double saves = CountSaves(s, work_s);
  // A save is whole before the one that it replaces goes.
  const double kept =
      static_cast<double>(s.checkpoint.keep) + 1 + TimesIn(s.run, s.checkpoint.milestone);
  b.storage_bytes = bytes * (s.checkpoint.keep > 0 ? std::min(saves, kept) : saves);
  b.write_s = bytes / (1e9 * s.plan.storage_gb_s);
  if (saves > 0) {
    // A background save holds training for the copy to the host, and until the last one is written.
    const double copy_s =
        plan.spec.host_link_gb_s > 0 ? bytes / ranks / (1e9 * plan.spec.host_link_gb_s) : 0;
    const double stall_s =
        s.checkpoint.background ? std::max(copy_s, b.write_s - work_s / saves) : b.write_s;
    b.saves_s = (saves - 1) * stall_s + b.write_s;
  }
  if (s.plan.mtbf_hours == 0) return b;

  // Daly's expected time, for failures that come at random and also during restarts.
  const double mtbf_s = 3600 * s.plan.mtbf_hours / ranks;
  const double periods = std::max(saves, 1.0);
  const double restart_s = 60 * s.plan.restart_minutes + (saves > 0 ? b.write_s : 0);
  const auto failures_in = [&](double seconds) {
    return std::min(seconds / mtbf_s, kMostFailuresPerSave);
  };
  b.failures =
      periods * std::exp(failures_in(restart_s)) * std::expm1(failures_in(b.total_s() / periods));
  b.failures_s = std::max(b.failures * mtbf_s - b.total_s(), 0.0);
  return b;
}

}  // namespace lockstep
