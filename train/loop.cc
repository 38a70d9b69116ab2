#include "train/loop.h"

#include <cmath>
#include <functional>

#include "checkpoint/logical.h"
#include "config/phases.h"
#include "core/io/file.h"
#include "data/inspect.h"
#include "train/guards/integrity.h"
#include "train/metrics/needed_flops.h"
#include "train/metrics/power.h"
#include "train/metrics/profile.h"
#include "train/metrics/weights_checksum.h"
#include "train/stop.h"

namespace lockstep {
namespace {

class Steps {
 public:
  explicit Steps(const Run& run)
      : run_(run),
        trainer_(run.trainer),
        world_(run.cluster.world),
        s_(trainer_.job().settings),
        now_(run.history.now),
        launch_(now_),
        phase_end_(EndOfPhase(s_, now_.step + 1)),
        integrity_(trainer_, world_),
        stragglers_(trainer_, world_),
        power_(run.cluster),
        flops_(trainer_.job()) {}

  StatusOr<Ending> TakeAll() {
    const int64_t last = std::min(LastStep(s_.run), phase_end_);
    const int64_t profiled = s_.run.profile ? std::min(now_.step + 5, last) : 0;
    ArmGuards();
    // A rollback may lead into an earlier phase.
    while (now_.step < last && EndOfPhase(s_, now_.step + 1) == phase_end_ && stop_.empty()) {
      if (s_.data.Skips(now_.step + 1)) {
        LS_TRY(PassOver());
        continue;
      }
      std::optional<Profile> profile;
      if (now_.step + 1 == profiled) profile.emplace(trainer_.executor(), world_);
      const Cursors before = now_.cursors;
      LS_ASSIGN(const StepRecord record, Step(before, profile));
      if (profile) LS_TRY(profile->Finish(run_.folder.dir()));
      profile.reset();
      if (corruption_) return Corrupt();
      const StepResult& result = record.result;
      const bool spikes =
          !result.skipped && !result.outlier && now_.losses.IsSpike(result.loss, s_.guard.spike);
      LS_TRY(spikes ? RollBack(record, before) : AfterStep(record));
    }
    if (stop_.empty()) return Ending{Ending::kDone, Cat("done at step ", now_.step)};
    return Ending{Ending::kStopped, Cat("stopped at step ", now_.step, " by ", stop_,
                                        "; the same command goes on from there")};
  }

 private:
  // `before` are the cursors as the step finds them.
  StatusOr<StepRecord> Step(const Cursors& before, std::optional<Profile>& profile) {
    const Stopwatch watch;
    const int64_t step = now_.step + 1;
    // The libraries compile and tune their kernels at first use.
    run_.watchdog.Enter(Cat("step ", step), /*slow=*/!std::exchange(warm_, true));
    const ScheduleAnchor& anchor = run_.history.stages.back().anchor;
    StepRecord record;
    record.step = step;
    record.batch = s_.data.BatchAt(step);
    record.lr = LearningRate(s_.optimizer, step, s_.run.steps, anchor);
    record.checked = integrity_.Checks(step);

    const double waited = run_.inputs.train.ShareScans(now_.cursors, record.batch, world_);
    StatusOr<Batch> batch = run_.inputs.train.Next(now_.cursors, record.batch);
    const double data_seconds = watch.seconds() - waited;
    if (const Status read = world_.Agree(batch.status()); !read.ok()) {
      now_.cursors = before;
      if (absl::IsInvalidArgument(read) && world_.is_root())
        run_.inputs.train.AllowMending(before, record.batch, run_.history.files);
      return SaveAndFail(read);
    }
    std::optional<RmsMeter> rms;
    if (s_.log.rms_every > 0 && step % s_.log.rms_every == 0) {
      rms.emplace(trainer_, *batch, world_);
      if (profile) profile.emplace(trainer_.executor(), world_);  // anew, without that forward pass
    }
    if (!profile && !record.checked) stragglers_.BeginStep(step);
    if (profile) profile->CountFlopsOf(*batch, s_.data.seq_len);
    if (record.checked) {
      corruption_ = integrity_.ComputeGradients(*batch);
      LS_TRY(world_.Agree(trainer_.executor().health()));
      if (corruption_) return record;
    } else {
      trainer_.ComputeGradients(*batch);
    }
    if (step == 1 && !s_.run.save_gradients.empty()) {
      run_.watchdog.EnterSlow("saving gradients");
      LS_TRY(SaveGradients(ExpandHome(s_.run.save_gradients), trainer_.state(), trainer_.executor(),
                           world_));
    }
    record.result = trainer_.Update(step, record.lr, now_.losses.NormLimit(s_.guard.norm_spike));
    if (rms) record.rms = rms->Finish();
    if (s_.run.reproducible) record.weights_checksum = WeightsChecksum(trainer_, world_);
    if (!s_.memory.offload_dir.empty()) LS_TRY(world_.Agree(trainer_.executor().health()));
    integrity_.Seal(step);

    now_.step = step;
    record.tokens = now_.tokens += record.batch * s_.data.seq_len;
    const Traffic own = trainer_.executor().TakeTraffic();
    record.sent = {world_.Sum(own.within_node), world_.Sum(own.between_nodes)};
    record.flops_share = flops_.ShareOf(*batch, world_);
    if (s_.data.pack == Packing::kDocuments) record.padding = PaddingOf(*batch);
    record.peak_bytes = world_.Max(run_.cluster.device->peak_bytes());
    record.slow = stragglers_.EndStep(watch.seconds(), data_seconds);
    record.watts = power_.Watts();
    record.seconds = watch.seconds();
    return record;
  }

  // The padding's share of the global batch.
  double PaddingOf(const Batch& batch) const {
    return static_cast<double>(world_.Sum(std::ranges::count(batch.ids, kPaddingId))) /
           static_cast<double>(world_.size() * batch.ids.size());
  }

  // Takes a step of data.skip_steps, which reads no batch.
  Status PassOver() {
    const int64_t batch = s_.data.BatchAt(now_.step + 1);
    run_.watchdog.Enter(Cat("step ", now_.step + 1), /*slow=*/false);
    Cursors after = now_.cursors;
    run_.inputs.train.ShareScans(after, batch, world_);
    if (const Status passed = world_.Agree(run_.inputs.train.Skip(after, batch)); !passed.ok())
      return SaveAndFail(passed);
    now_.cursors = std::move(after);
    ++now_.step;
    now_.tokens += batch * s_.data.seq_len;
    integrity_.Seal(now_.step);
    const Status reported = world_.OnRoot([&] { return run_.report->PassedOver(now_); });
    return reported.ok() ? ValidateAndSave(/*skipped=*/false) : SaveAndFail(reported);
  }

  Status AfterStep(const StepRecord& record) {
    const StepResult& result = record.result;
    skips_ = result.skipped ? skips_ + 1 : 0;
    std::optional<LossTrend::Verdict> verdict;
    if (!result.skipped && !std::isnan(result.loss)) {
      now_.losses.NoteNorm(result.grad_norm);
      if (!result.outlier)
        verdict = now_.losses.Note(result.loss, result.grad_norm, trainer_.job().model.vocab);
    }
    const Status reported = Record(record, verdict);
    if (!reported.ok()) return SaveAndFail(reported);
    const auto symptom = [&] {
      return Cat("at step ", record.step, " the loss is ", result.loss, " and the gradient norm ",
                 result.grad_norm);
    };
    if (skips_ > s_.guard.skips)
      return Diverged(Cat(symptom(), ", after guard.skips=", s_.guard.skips, " such steps"));

    LS_TRY(ValidateAndSave(result.skipped));
    if (record.step == LastStep(s_.run) && (result.skipped || verdict == LossTrend::kDead))
      return Diverged(symptom() + ", and no later step shows the model sound");
    return OkStatus();
  }

  // Does what is due between steps.
  Status ValidateAndSave(bool skipped) {
    const bool ends_phase = now_.step == phase_end_ && now_.step < s_.run.steps;
    const bool due = ends_phase || now_.step == s_.run.steps ||
                     (s_.eval.every > 0 && now_.step % s_.eval.every == 0);
    const StatusOr<double> valid_loss =
        due && (run_.validator || !run_.tasks.empty()) ? Validate() : 0;
    if (!valid_loss.ok()) return SaveAndFail(valid_loss.status());
    const bool stopping = AskedToStop();
    run_.watchdog.EnterSlow(Cat("saving after step ", now_.step));
    if (const Status saved = run_.saves.AfterStep(stopping || ends_phase, skipped); !saved.ok())
      return world_.Agree(run_.folder.Check()).ok() ? saved : SaveAndFail(saved);
    if (now_.step < LastStep(s_.run) || skipped || std::isfinite(*valid_loss)) return OkStatus();
    return Diverged(Cat("after the last step the validation loss is ", *valid_loss));
  }

  // Records a step in the metrics, and in the marks of the saves.
  Status Record(const StepRecord& record, std::optional<LossTrend::Verdict> verdict) {
    LS_TRY(world_.OnRoot([&] {
      LS_TRY(run_.report->Step(record));
      return run_.folder.Check();
    }));
    return verdict ? run_.saves.Vouch(*verdict) : OkStatus();
  }

  // After the last step there is nothing to stop, and no later launch would validate.
  bool AskedToStop() {
    if (stop_.empty() && now_.step < LastStep(s_.run)) stop_ = AgreeOnStop(s_.run, world_);
    return !stop_.empty();
  }

  // Also scores the tasks. Returns the validation loss, or 0 if there is no data for one or a stop
  // cut the work short.
  StatusOr<double> Validate() {
    const auto goes_on = [&](const char* work, int64_t batch) {
      if (AskedToStop()) return false;
      run_.watchdog.Enter(Cat(work, " batch ", batch, " after step ", now_.step),
                          /*slow=*/batch == 0);
      return true;
    };
    std::optional<Validation> result;
    if (run_.validator) {
      LS_ASSIGN(result, run_.validator->Run(trainer_, std::bind_front(goes_on, "validation")));
    }
    const auto tasks = run_.tasks.Run(trainer_, std::bind_front(goes_on, "task"));
    if (!stop_.empty()) return 0;
    trainer_.executor().TakeTraffic();  // or the next step would count it
    LS_TRY(world_.OnRoot([&] { return run_.report->Validated(now_.step, result, tasks); }));
    return result ? result->loss.mean() : 0;
  }

  void ArmGuards() {
    if (const int64_t since = run_.history.DataSince(); now_.losses.since != since)
      now_.losses = {.since = since};
    integrity_.Seal(now_.step);
  }

  Status RollBack(const StepRecord& record, const Cursors& before) {
    run_.watchdog.EnterSlow(Cat("going back from step ", record.step));
    LS_TRY(run_.saves.Finish());
    Spike spike = {record, now_.losses.Usual()};
    LS_TRY(world_.OnRoot([&] {
      LS_TRY(run_.folder.Check());
      LS_ASSIGN(spike.batch, InspectBatch(run_.inputs.train, before, record.batch, /*json=*/true));
      return OkStatus();
    }));
    if (run_.history.Rollbacks() >= s_.guard.rollbacks) {
      LS_ASSIGN(const std::string evidence, world_.FromRoot([&] {
        return run_.report->KeepEvidence(spike, run_.history.saves.usable);
      }));
      return Diverged(Cat("at step ", record.step, " the loss spikes from ", spike.usual, " to ",
                          record.result.loss, " (see ", evidence,
                          "), after guard.rollbacks=", s_.guard.rollbacks,
                          " rollbacks; raise that or guard.spike if it is no fault"));
    }
    trainer_.executor().Clear();
    LS_TRY(GoBack(trainer_, run_.history, world_));
    if (now_.step == launch_.step) now_.losses = launch_.losses;  // which an old checkpoint lacks
    trainer_.executor().TakeTraffic();
    ArmGuards();
    LS_TRY(run_.saves.Rewind());
    return world_.OnRoot([&] { return run_.report->RolledBack(spike, now_); });
  }

  // Saves, and then fails. Only for trouble that leaves the model sound.
  Status SaveAndFail(const Status& trouble) {
    run_.watchdog.EnterSlow(Cat("saving after step ", now_.step));
    run_.saves.Finish().IgnoreError();  // the next save replaces it
    const bool moved = run_.folder.Follow();
    const StatusOr<bool> saved = run_.saves.SaveNow();
    if (!saved.value_or(false)) return trouble;
    return {trouble.code(), Cat(trouble.message(), "; step ", now_.step, " is saved",
                                moved ? " in " + run_.folder.dir() : "")};
  }

  Status Diverged(const std::string& sign) {
    run_.watchdog.EnterSlow("saving");
    LS_TRY(run_.saves.Finish());
    LS_ASSIGN(const std::string aside, run_.saves.SetAsideDiverged());
    const int64_t step = run_.history.saves.last;
    return Failure(sign,
                   "; with a lower optimizer.lr or more optimizer.warmup_steps, the same command ",
                   step > 0 ? Cat("goes on from step ", step) : "starts again",
                   aside.empty() ? "" : ". Set aside, as no sound step followed: " + aside);
  }

  Ending Corrupt() const {
    return {Ending::kCorrupt,
            Cat("silent corruption in step ", now_.step + 1, ": ", corruption_->message,
                ". That step was not applied"),
            corruption_->hosts};
  }

  const Run& run_;
  Trainer& trainer_;
  const World& world_;
  const Settings& s_;
  Position& now_;
  Position launch_;
  int64_t phase_end_;
  Integrity integrity_;
  StragglerDetector stragglers_;
  Power power_;
  StepFlops flops_;
  bool warm_ = false;
  int64_t skips_ = 0;  // in a row
  std::string stop_;   // the reason, once there is one
  std::optional<Corruption> corruption_;
};

}  // namespace

StatusOr<Ending> Loop(const Run& run) {
  StatusOr<Ending> ending = Steps(run).TakeAll();
  // A save that has begun is worth having, whatever went wrong since.
  run.watchdog.EnterSlow("saving");
  const Status saved = run.saves.Finish();
  return ending.ok() && !saved.ok() ? saved : ending;
}

}  // namespace lockstep
