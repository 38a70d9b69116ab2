#pragma once

#include "checkpoint/saver.h"
#include "model/hf/hf_export.h"
#include "tests/support/training.h"

namespace lockstep::test {

// Tests that save into one run's folder, which all ranks share.
class Saving : public Training {
 protected:
  Saved Save(Trainer& trainer, const World& world, int64_t step, const SaveOptions& options = {}) {
    Saver saver(trainer.state(), trainer.executor(), world);
    const Manifest manifest = {.progress = {.step = step},
                               .files = Must(HuggingFaceFiles(trainer.job().model, {8}))};
    LS_CHECK(saver.Start(checkpoints_, manifest, options).ok());
    return *Must(saver.Advance(/*wait=*/true));
  }

  Scratch own_dir_;
  std::string dir_ = Everyone().Broadcast(own_dir_.path());
  CheckpointDir checkpoints_{dir_};
};

}  // namespace lockstep::test
