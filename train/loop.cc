#include "train/loop.h"

#include "core/file.h"
#include "optim/schedule.h"
#include "train/evaluate.h"
#include "train/guards/integrity.h"
#include "train/guards/spikes.h"
#include "train/power.h"
#include "train/profile.h"
#include "train/stop.h"

namespace lockstep {
namespace {

class Steps {
 public:
  Steps(const Run& run, Progress progress)
      : run_(run),
        s_(run.settings),
        dir_(ExpandHome(s_.run.dir)),
        progress_(std::move(progress)),
        integrity_(run.trainer, run.world),
        pace_(run.trainer, run.world),
        spikes_(s_.guard),
        power_(run.cluster) {}

  StatusOr<Ending> TakeAll() {
    const int64_t last = LastStep(s_.run);
    const int64_t profiled = s_.run.profile ? std::min(progress_.step + 5, last) : 0;
    ArmGuards();
    while (progress_.step < last && stop_.empty()) {
      std::optional<Profile> profile;
      if (progress_.step + 1 == profiled) profile.emplace(run_.trainer.executor(), run_.world);
      LS_ASSIGN(const StepRecord record, Step(/*paced=*/!profile));
      if (profile) LS_TRY(profile->Finish(dir_));
      profile.reset();
      if (corruption_) return Corrupt();
      if (!record.result.skipped && spikes_.IsSpike(record.result.loss)) {
        LS_TRY(RollBack(record));
      } else {
        LS_TRY(AfterStep(record));
      }
    }
    if (stop_.empty()) return Ending{Ending::kDone, Cat("done at step ", progress_.step)};
    return Ending{Ending::kStopped, Cat("stopped at step ", progress_.step, " by ", stop_,
                                        "; the same command goes on from there")};
  }

 private:
  StatusOr<StepRecord> Step(bool paced) {
    const Stopwatch watch;
    const int64_t step = progress_.step + 1;
    // The libraries compile and tune their kernels at first use.
    run_.watchdog.Enter(Cat("step ", step), /*slow=*/!std::exchange(warm_, true));
    StepRecord record = {.step = step,
                         .batch = s_.data.BatchAt(step),
                         .lr = LearningRate(s_.optimizer, step, s_.run.steps),
                         .checked = integrity_.Checks(step)};
    if (paced && !record.checked) pace_.BeginStep(step);

    StatusOr<Batch> own_batch = run_.inputs.train.Next(progress_.cursors, record.batch);
    const double data_seconds = watch.seconds();
    LS_ASSIGN(const Batch batch, run_.world.Agree(std::move(own_batch)));
    if (record.checked) {
      corruption_ = integrity_.ComputeGradients(batch);
      LS_TRY(run_.world.Agree(run_.trainer.executor().health()));
      if (corruption_) return record;
    } else {
      run_.trainer.ComputeGradients(batch);
    }
    if (step == 1 && !s_.run.save_gradients.empty()) {
      run_.watchdog.EnterSlow("saving gradients");
      LS_TRY(run_.trainer.SaveGradients(ExpandHome(s_.run.save_gradients)));
    }
    record.result = run_.trainer.Update(step, record.lr);
    if (!s_.memory.offload_dir.empty()) LS_TRY(run_.world.Agree(run_.trainer.executor().health()));
    integrity_.Seal(step);

    progress_.step = step;
    record.tokens = progress_.tokens += record.batch * s_.data.seq_len;
    const Traffic own = run_.trainer.executor().TakeTraffic();
    record.sent = {run_.world.Sum(own.within_node), run_.world.Sum(own.between_nodes)};
    record.peak_bytes = run_.world.Max(run_.cluster.device->peak_bytes());
    record.slow = pace_.EndStep(watch.seconds(), data_seconds);
    record.watts = power_.Watts();
    record.seconds = watch.seconds();
    return record;
  }

  Status AfterStep(const StepRecord& record) {
    const int64_t step = record.step;
    skips_ = record.result.skipped ? skips_ + 1 : 0;
    if (skips_ > s_.guard.skips) {
      return Failure("at step ", step, " the loss is ", record.result.loss,
                     " and the gradient norm ", record.result.grad_norm,
                     ", after guard.skips=", s_.guard.skips,
                     " such steps; lower optimizer.lr or raise optimizer.warmup_steps");
    }
    LS_TRY(run_.world.OnRoot([&] { return run_.report->Step(record); }));
    const bool due = step == s_.run.steps || (s_.eval.every > 0 && step % s_.eval.every == 0);
    if (run_.inputs.valid && due) LS_TRY(Validate());
    const bool stopping = AskedToStop();
    run_.watchdog.EnterSlow(Cat("saving after step ", step));
    return run_.saves.AfterStep(progress_, stopping);
  }

  // After the last step there is nothing to stop, and no later launch would validate.
  bool AskedToStop() {
    if (stop_.empty() && progress_.step < LastStep(s_.run)) stop_ = AgreeOnStop(s_.run, run_.world);
    return !stop_.empty();
  }

  Status Validate() {
    const auto goes_on = [&](int64_t batch) {
      if (AskedToStop()) return false;
      run_.watchdog.Enter(Cat("validation batch ", batch, " after step ", progress_.step),
                          /*slow=*/batch == 0);
      return true;
    };
    LS_ASSIGN(const Loss total,
              ValidationLoss(run_.trainer, *run_.inputs.valid, run_.world, goes_on));
    if (!stop_.empty()) return OkStatus();
    run_.trainer.executor().TakeTraffic();  // or the next step would count it
    return run_.world.OnRoot([&] { return run_.report->Validation(progress_.step, total); });
  }

  void ArmGuards() {
    spikes_.Recall(dir_, run_.world, progress_);
    integrity_.Seal(progress_.step);
  }

  Status RollBack(const StepRecord& spike) {
    if (spikes_.rollbacks() >= s_.guard.rollbacks) {
      return Failure("at step ", spike.step, " the loss spikes from ", spikes_.usual(), " to ",
                     spike.result.loss, ", after guard.rollbacks=", s_.guard.rollbacks,
                     " rollbacks; lower optimizer.lr, or raise that or guard.spike");
    }
    run_.watchdog.EnterSlow(Cat("going back from step ", spike.step));
    LS_TRY(run_.saves.Finish());
    run_.trainer.executor().Clear();
    LS_ASSIGN(const Beginning earlier, Begin(run_.trainer, run_.world));
    run_.trainer.executor().TakeTraffic();
    progress_.step = earlier.progress.step;
    progress_.tokens = earlier.progress.tokens;
    LS_TRY(run_.world.OnRoot([&] {
      return run_.report->RolledBack(
          {spike.step, progress_.step, spike.result.loss, spikes_.usual(), progress_.cursors});
    }));
    ArmGuards();
    return OkStatus();
  }

  Ending Corrupt() const {
    return {Ending::kCorrupt,
            Cat("silent corruption in step ", progress_.step + 1, ": ", corruption_->message,
                ". That step was not applied"),
            corruption_->hosts};
  }

  const Run& run_;
  const Settings& s_;
  std::string dir_;
  Progress progress_;
  Integrity integrity_;
  Pace pace_;
  Spikes spikes_;
  Power power_;
  bool warm_ = false;
  int64_t skips_ = 0;  // in a row
  std::string stop_;   // the reason, once there is one
  std::optional<Corruption> corruption_;
};

}  // namespace

StatusOr<Ending> Loop(const Run& run, Progress progress) {
  StatusOr<Ending> ending = Steps(run, std::move(progress)).TakeAll();
  // A save that has begun is worth having, whatever went wrong since.
  run.watchdog.EnterSlow("saving");
  const Status saved = run.saves.Finish();
  return ending.ok() && !saved.ok() ? saved : ending;
}

}  // namespace lockstep
