#include "train/verify.h"

#include <absl/strings/str_format.h>

#include <cmath>

#include "core/log.h"

#include "optim/schedule.h"
#include "train/agreement.h"
#include "train/inputs.h"
#include "train/shrink.h"
#include "train/start.h"
#include "train/trainer.h"

namespace lockstep {
namespace {

constexpr int64_t kSteps = 3;

// Rounding alone stays well below these, even as the two runs' weights drift apart.
double Tolerance(const Job& job) {
  const bool narrow =
      job.dtype() == DType::kBf16 || job.settings.parallel.gradient_transport == Transport::kBf16;
  if (!narrow) return 1e-3;
  // Rounding sends some tokens to other experts.
  return (job.fp8() ? 0.4 : 0.15) + (job.model.SparseLayers() > 0 ? 0.3 : 0);
}

struct Run {
  static StatusOr<Run> Start(const Job& job, Device& device, const World& world) {
    Run run;
    LS_ASSIGN(run.inputs, world.Agree(Inputs::Open(job, world.rank())));
    LS_TRY(CheckSameFiles(job.model, run.inputs, world));
    LS_ASSIGN(run.trainer, Trainer::Create(job, device, world));
    LS_TRY(run.trainer->Initialize());
    return run;
  }

  Inputs inputs;
  Cursors cursors;
  std::unique_ptr<Trainer> trainer;
};

struct Worst {
  void Note(double found, const std::string& where) {
    if (!(found <= error) && !std::isnan(error)) *this = {found, where};
  }

  double error = 0;
  std::string name = "none";
};

Status ComputeGradients(Run& run, const World& world) {
  LS_ASSIGN(const Batch batch, world.Agree(run.inputs.train.Next(
                                   run.cursors, run.trainer->job().settings.data.global_batch)));
  run.trainer->ComputeGradients(batch);
  run.trainer->executor().stream().Synchronize();
  return OkStatus();
}

// On the root, which alone has `single`, returns the step's worst tensor.
StatusOr<Worst> CompareStep(Run& spread, Run& single, int64_t step, const World& world,
                            const World& alone) {
  LS_TRY(ComputeGradients(spread, world));
  LS_TRY(world.Agree(world.is_root() ? ComputeGradients(single, alone) : OkStatus()));

  const std::vector<LogicalTensor>& tensors = spread.trainer->state().tensors;
  const auto expected = [&](int tensor) {
    return single.trainer->Gather(tensor, &Trainable::gradients);
  };
  double squares = 0;
  for (int tensor = 0; world.is_root() && tensor < std::ssize(tensors); ++tensor) {
    for (const double value : expected(tensor)) squares += value * value;
  }
  Worst worst;
  for (int tensor = 0; tensor < std::ssize(tensors); ++tensor) {
    const std::vector<float> got = spread.trainer->Gather(tensor, &Trainable::gradients);
    if (!world.is_root()) continue;
    worst.Note(RelativeError(got, expected(tensor), std::sqrt(squares)), tensors[tensor].name);
  }

  const Settings& s = spread.trainer->job().settings;
  const double lr = LearningRate(s.optimizer, step, s.run.steps);
  const StepResult ours = spread.trainer->Update(step, lr);
  if (!world.is_root()) return worst;
  const StepResult theirs = single.trainer->Update(step, lr);
  Print(absl::StrFormat(
      "step %d  loss %.6f (one rank %.6f)  grad norm %.6f (%.6f)  worst tensor %.1e %s", step,
      ours.loss, theirs.loss, ours.grad_norm, theirs.grad_norm, worst.error, worst.name));
  worst.Note(std::abs(ours.loss / theirs.loss - 1), "the loss");
  worst.Note(std::abs(ours.grad_norm / theirs.grad_norm - 1), "the gradient norm");
  return worst;
}

}  // namespace

double RelativeError(std::span<const float> got, std::span<const float> expected,
                     double whole_norm) {
  LS_CHECK(got.size() == expected.size());
  double error = 0;
  double size = 0;
  for (size_t i = 0; i < got.size(); ++i) {
    error += std::pow(double{got[i]} - expected[i], 2);
    size += std::pow(expected[i], 2);
  }
  return error == 0 ? 0 : std::sqrt(error) / std::max(std::sqrt(size), 1e-3 * whole_norm);
}

Status Verify(const Settings& settings, const World& launched) {
  LS_ASSIGN(const Start start, StartJob(settings, launched));
  const auto& [cluster, asked] = start;
  const World& world = cluster.world;
  Device* device = cluster.device.get();
  const int sharers = device->kind() == DeviceKind::kCpu ? world.Host().size() : 1;
  LS_ASSIGN(const Trial trial, ShrinkToFit(asked, -world.Max(-device->FreeBytes()),
                                           static_cast<int>(world.Max(sharers))));
  if (world.is_root() && !trial.changes.empty()) Print("shrunk for one rank: " + trial.changes);

  const World alone = world.Split(world.rank());
  LS_ASSIGN(Run spread, Run::Start(trial.spread, *device, world));
  LS_ASSIGN(Run single,
            world.Agree(world.is_root() ? Run::Start(trial.single, *device, alone) : Run()));
  Worst worst;
  for (int64_t step = 1; step <= std::min(kSteps, settings.run.steps); ++step) {
    LS_ASSIGN(const Worst of_step, CompareStep(spread, single, step, world, alone));
    worst.Note(of_step.error, of_step.name);
  }
  const std::string verdict = absl::StrFormat("the worst is %s, off by %.1e; rounding allows %.1e",
                                              worst.name, worst.error, Tolerance(asked));
  LS_TRY(world.Agree(worst.error <= Tolerance(asked)
                         ? OkStatus()
                         : Failure("this layout differs from one rank: ", verdict)));
  if (world.is_root()) Print("this layout trains as one rank does: " + verdict);
  return OkStatus();
}

}  // namespace lockstep
