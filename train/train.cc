#include "train/train.h"

#include <chrono>
#include <cmath>

#include "core/file.h"
#include "core/log.h"

#include "kernels/attention.h"
#include "optim/schedule.h"
#include "train/agreement.h"
#include "train/inputs.h"
#include "train/report.h"
#include "train/start.h"
#include "train/trainer.h"

namespace lockstep {
namespace {

using Clock = std::chrono::steady_clock;

// What the loop works with. Only the root has a report.
struct Run {
  const Settings& settings;
  const World& world;
  const Device& device;
  Trainer& trainer;
  Inputs& inputs;
  std::optional<Report>& report;
};

Status Step(const Run& run, int64_t step) {
  const Settings& s = run.settings;
  const Clock::time_point start = Clock::now();
  LS_ASSIGN(const Batch batch, run.world.Agree(run.inputs.train.Get(step - 1)));
  run.trainer.ComputeGradients(batch);
  if (step == 1 && !s.run.save_gradients.empty()) {
    LS_TRY(run.trainer.SaveGradients(ExpandHome(s.run.save_gradients)));
  }
  const double lr = LearningRate(s.optimizer, step, s.run.steps);
  const StepResult result = run.trainer.Update(step, lr);
  if (!std::isfinite(result.loss + result.grad_norm)) {
    return Failure("at step ", step, " the loss is ", result.loss, " and the gradient norm ",
                   result.grad_norm, "; lower optimizer.lr or raise optimizer.warmup_steps");
  }
  const int64_t peak_bytes = run.world.Max(run.device.peak_bytes());
  const Traffic own = run.trainer.executor().TakeTraffic();
  const Traffic sent = {run.world.Sum(own.within_node), run.world.Sum(own.between_nodes)};
  const double seconds = std::chrono::duration<double>(Clock::now() - start).count();
  return run.world.Agree(
      run.report ? run.report->Step({step, result, lr, seconds, peak_bytes, sent}) : OkStatus());
}

Status Validate(const Run& run, int64_t step) {
  const int64_t all = CeilDiv(run.inputs.valid->samples(), run.settings.data.global_batch);
  const int64_t wanted = run.settings.eval.batches;
  Loss total;
  for (int64_t index = 0; index < (wanted == 0 ? all : std::min(wanted, all)); ++index) {
    LS_ASSIGN(const Batch batch, run.world.Agree(run.inputs.valid->Get(index)));
    const Loss loss = run.trainer.Evaluate(batch);
    total = {total.sum + loss.sum, total.tokens + loss.tokens};
  }
  run.trainer.executor().TakeTraffic();  // or the next step would count it
  return run.world.Agree(run.report ? run.report->Validation(step, total) : OkStatus());
}

Status Loop(const Run& run) {
  const Settings& s = run.settings;
  for (int64_t step = 1; step <= s.run.steps; ++step) {
    LS_TRY(Step(run, step));
    const bool due = step == s.run.steps || (s.eval.every > 0 && step % s.eval.every == 0);
    if (run.inputs.valid && due) LS_TRY(Validate(run, step));
  }
  return OkStatus();
}

StatusOr<std::optional<Report>> OpenReport(const Trainer& trainer, const Cluster& cluster) {
  const Job& job = trainer.job();
  const World& world = cluster.world;
  const Device& device = *cluster.device;
  Setup setup{
      .device_name = device.name(),
      .peak_flops =
          static_cast<double>(world.Sum(static_cast<int64_t>(device.PeakFlops() / 1e6))) * 1e6,

      .planned_bytes = world.Max(trainer.program().TotalBytes()),
      .pretrained = trainer.pretrained(),
      .places = cluster.places};
  for (const int64_t bytes : trainer.program().bytes_by_role)
    setup.bytes_by_role.push_back(world.Max(bytes));
  for (const LogicalTensor& tensor : trainer.state().tensors) setup.parameters += tensor.size();
  if (!world.is_root()) return std::nullopt;

  if (job.device() == DeviceKind::kCuda &&
      !kernels::SuitsCudnn(job.dtype(), static_cast<int>(job.model.head_dim),
                           job.model.dropout.attention)) {
    Log("attention uses the plain kernel, which is slow; cuDNN's needs bf16, no attention dropout, "
        "and a head_dim that is a multiple of 8 up to 128");
  }
  LS_ASSIGN(Report report, Report::Open(job, setup));
  return report;
}

}  // namespace

Status Train(const Settings& settings, const World& launched) {
  LS_ASSIGN(const Start start, StartJob(settings, launched));
  const auto& [cluster, job] = start;
  const World& world = cluster.world;
  LS_ASSIGN(Inputs inputs, world.Agree(Inputs::Open(job, world.rank())));
  LS_TRY(CheckSameFiles(job.model, inputs, world));
  LS_ASSIGN(const auto trainer, Trainer::Create(job, *cluster.device, world));
  LS_ASSIGN(auto report, world.Agree(OpenReport(*trainer, cluster)));
  return Loop({job.settings, world, *cluster.device, *trainer, inputs, report});
}

}  // namespace lockstep
