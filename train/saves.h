#pragma once

#include "checkpoint/pruner.h"
#include "checkpoint/saver.h"
#include "core/stopwatch.h"
#include "train/history/history.h"
#include "train/run_folder.h"
#include "train/trainer.h"

namespace lockstep {

// The last step that this launch takes.
int64_t LastStep(const RunSettings& run);

// When a run saves, what, and which checkpoints stay. All methods are collective.
class Saves {
 public:
  using Listener = std::function<Status(const Saved&)>;

  // The folder must be locked. It and the history must outlive this.
  Saves(Trainer& trainer, const RunFolder& folder, RunHistory& history, const World& world,
        Listener listener);
  // Comes before all else. The root gives the tokenizer.
  Status Open(const ModelFiles& tokenizer);

  // The verdict on the step just taken speaks for the checkpoints before it.
  Status Vouch(LossTrend::Verdict verdict);
  // Between steps: moves a save on, and starts one if it is due. A run that is `stopping` saves
  // whatever its settings say. After a step that was `skipped`, a save that can wait does.
  Status AfterStep(bool stopping, bool skipped);
  // Waits for the save in progress.
  Status Finish() { return Advance(/*wait=*/true); }
  // Saves the present step and waits, unless the run saves nothing. Returns whether it is saved.
  StatusOr<bool> SaveNow();
  // Takes the checkpoints that nothing spoke for out of the run, and returns their new paths.
  StatusOr<std::string> SetAsideDiverged();
  // After the history has gone back to an earlier step.
  Status Rewind();

 private:
  bool SavesAtAll() const;
  Status Prepare();
  Status Start(bool background);
  Status Advance(bool wait);
  Status RecordAndPrune();

  const Job& job_;
  uint64_t base_fingerprint_;
  const RunFolder& folder_;
  RunHistory& history_;
  World world_;
  Listener listener_;
  Saver saver_;
  int64_t first_step_;  // from which this launch went on
  Stopwatch since_save_;
  bool overdue_ = false;
  // The last steps whose state a loss has spoken for.
  int64_t usable_until_ = 0;
  int64_t sound_until_ = 0;
  // Only on the root.
  ModelFiles files_;
  Pruner pruner_;
};

}  // namespace lockstep
