#include "train/loop.h"

#include <cmath>

#include "core/file.h"
#include "optim/schedule.h"
#include "train/profile.h"

namespace lockstep {
namespace {

Status Step(const Run& run, Progress& progress) {
  const Settings& s = run.settings;
  const Stopwatch watch;
  const int64_t step = progress.step + 1;
  const int64_t first_sample = CeilDiv(progress.cursors[0].tokens, s.data.seq_len);
  LS_ASSIGN(const Batch batch, run.world.Agree(run.inputs.train.Get(first_sample)));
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
  progress.step = step;
  progress.tokens += run.trainer.job().tokens_per_step();
  progress.cursors[0].tokens = (first_sample + s.data.global_batch) * s.data.seq_len;

  const int64_t peak_bytes = run.world.Max(run.device.peak_bytes());
  const Traffic own = run.trainer.executor().TakeTraffic();
  const Traffic sent = {run.world.Sum(own.within_node), run.world.Sum(own.between_nodes)};
  const StepRecord record = {step, progress.tokens, result, lr, watch.seconds(), peak_bytes, sent};
  return run.world.OnRoot([&] { return run.report->Step(record); });
}

Status ProfiledStep(const Run& run, Progress& progress) {
  Profile profile(run.trainer.executor(), run.world);
  LS_TRY(Step(run, progress));
  return profile.Finish(ExpandHome(run.settings.run.dir));
}

Status Validate(const Run& run, int64_t step) {
  const int64_t size = run.settings.data.global_batch;
  const int64_t all = CeilDiv(run.inputs.valid->samples(), size);
  const int64_t wanted = run.settings.eval.batches;
  Loss total;
  for (int64_t index = 0; index < (wanted == 0 ? all : std::min(wanted, all)); ++index) {
    LS_ASSIGN(const Batch batch, run.world.Agree(run.inputs.valid->Get(index * size)));
    const Loss loss = run.trainer.Evaluate(batch);
    total = {total.sum + loss.sum, total.tokens + loss.tokens};
  }
  run.trainer.executor().TakeTraffic();  // or the next step would count it
  return run.world.OnRoot([&] { return run.report->Validation(step, total); });
}

Status Steps(const Run& run, Progress& progress) {
  const Settings& s = run.settings;
  const int64_t profiled = s.run.profile ? std::min(progress.step + 5, LastStep(s.run)) : 0;
  while (progress.step < LastStep(s.run)) {
    LS_TRY(progress.step + 1 == profiled ? ProfiledStep(run, progress) : Step(run, progress));
    const bool due =
        progress.step == s.run.steps || (s.eval.every > 0 && progress.step % s.eval.every == 0);
    if (run.inputs.valid && due) LS_TRY(Validate(run, progress.step));
    LS_TRY(run.saves.AfterStep(progress));
  }
  return OkStatus();
}

}  // namespace

Status Loop(const Run& run, Progress progress) {
  Status status = Steps(run, progress);
  status.Update(
      run.saves.Finish());  // a save that has begun is worth having, whatever went wrong since
  return status;
}

}  // namespace lockstep
