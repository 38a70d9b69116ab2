#pragma once

#include <map>
#include <string>
#include <vector>

#include "train/trainer.h"

namespace lockstep::test {

// `words` are those of a command, with spaces between.
StatusOr<Settings> ReadWords(const std::string& words);

// A job for a small Llama in fp32, changed by such words.
StatusOr<Job> SmallJob(const std::string& words, int ranks, DeviceKind device = DeviceKind::kCpu);

// The instructions of that name.
int64_t Count(const Routine& routine, std::string_view name);
// Of the matrix products.
double Flops(const Routine& routine);

// The result of one step. The tensors are by name, and only on the root.
struct Outcome {
  StepResult result;
  std::map<std::string, std::vector<float>> gradients;
  std::map<std::string, std::vector<float>> weights;  // before the step
  std::map<std::string, std::vector<float>> initial;  // the weights before the first step
};

// This rank's share of a global batch of seeded random tokens.
Batch RandomBatch(const Job& job, int rank, int64_t step = 1);

// On the root, all logical tensors by name.
std::map<std::string, std::vector<float>> GatherAll(Trainer& trainer, const StateView& which);

Outcome OneStep(Trainer& trainer, const Batch& batch, int64_t step = 1);

// The layers' gradient norms; empty without log.layer_norms.
std::vector<double> LayerNorms(const StepResult& result);

// The masters, and the optimizer's first two slots where a tensor has them.
inline std::vector<StateView> SavedViews() {
  const auto slot = [](size_t i) {
    return [i](const Trainable& t) { return i < t.slots.size() ? t.slots[i] : Tensor{}; };
  };
  return {&Trainable::masters, slot(0), slot(1)};
}

// Each gradient must be within `tolerance` of its norm, or for one near zero, of a thousandth of
// the whole gradient's.
void ExpectSameTraining(const Outcome& got, const Outcome& expected, double tolerance = 2e-5);

// The weights must be within `tolerance` of how far the updates have moved them, with the same
// allowance for a tensor that has hardly moved.
void ExpectSameUpdates(const Outcome& got, const Outcome& expected, double tolerance);

}  // namespace lockstep::test
