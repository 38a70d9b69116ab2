#include "train/verify/verify.h"

#include <absl/strings/str_format.h>

#include <cmath>

#include "core/log.h"
#include "optim/schedule.h"
#include "train/agreement.h"
#include "train/inputs.h"
#include "train/start.h"
#include "train/verify/precision_gap.h"

namespace lockstep {
namespace {

constexpr int64_t kSteps = 3;
// fp32's rounding stays well below this, even as the two runs' weights drift apart.
constexpr double kTolerance = 1e-3;

// Rounding would send some tokens to other experts, even in fp32. A reference shares no fusion
// with the Program that it checks.
constexpr CompileOptions kUnderTest = {.fixed_routing = true};
constexpr CompileOptions kReference = {.fuse = false, .fixed_routing = true};

using Inspect = std::function<void(Trainer&)>;

struct Run {
  static StatusOr<Run> Start(const Job& job, const CompileOptions& options, Device& device,
                             const World& world) {
    Run run;
    LS_ASSIGN(run.inputs, Inputs::Open(job, &world));
    LS_TRY(CheckSameFiles(job.model, run.inputs, world));
    LS_ASSIGN(run.trainer, Trainer::Create(job, device, world, options));
    LS_TRY(run.trainer->Initialize());
    return run;
  }

  Status NextGradients(const World& world, const Inspect& inspect = nullptr) {
    LS_ASSIGN(const Batch batch,
              world.Agree(inputs.train.Next(cursors, trainer->job().settings.data.global_batch)));
    trainer->ComputeGradients(batch);
    trainer->executor().stream().Synchronize();
    if (inspect) inspect(*trainer);
    return OkStatus();
  }

  Inputs inputs;
  Cursors cursors;
  std::unique_ptr<Trainer> trainer;
};

// The tensor whose gradients differ most between the Trainers. Only the root has `single`.
WorstError WorstTensor(Trainer& spread, Trainer* single) {
  const std::vector<LogicalTensor>& tensors = spread.state().tensors;
  const auto expected = [&](int tensor) { return single->Gather(tensor, &Trainable::gradients); };
  double squares = 0;
  for (int tensor = 0; single != nullptr && tensor < std::ssize(tensors); ++tensor) {
    for (const double value : expected(tensor)) squares += value * value;
  }
  WorstError worst;
  for (int tensor = 0; tensor < std::ssize(tensors); ++tensor) {
    const std::vector<float> got = spread.Gather(tensor, &Trainable::gradients);
    if (single == nullptr) continue;
    worst.Note(RelativeError(got, expected(tensor), std::sqrt(squares)), tensors[tensor].name);
  }
  return worst;
}

// A batch without targets has no loss on either side.
double Deviation(double got, double expected) {
  const bool same = got == expected || (std::isnan(got) && std::isnan(expected));
  return same ? 0 : std::abs(got / expected - 1);
}

// Trains at the layout beside one rank, both in fp32.
Status VerifyStructure(const Trial& trial, Device& device, const World& world,
                       const Inspect& inspect) {
  const World alone = world.Split(world.rank());
  LS_ASSIGN(Run spread, Run::Start(trial.spread, kUnderTest, device, world));
  LS_ASSIGN(
      Run single,
      world.Agree(world.is_root() ? Run::Start(trial.single, kReference, device, alone) : Run()));
  const Settings& s = trial.spread.settings;
  WorstError worst;
  for (int64_t step = 1; step <= std::min(kSteps, s.run.steps); ++step) {
    LS_TRY(spread.NextGradients(world, inspect));
    LS_TRY(world.Agree(world.is_root() ? single.NextGradients(alone) : OkStatus()));
    const WorstError tensor = WorstTensor(*spread.trainer, single.trainer.get());
    const double lr = LearningRate(s.optimizer, step, s.run.steps);
    const StepResult ours = spread.trainer->Update(step, lr);
    if (!world.is_root()) continue;
    const StepResult theirs = single.trainer->Update(step, lr);
    Print(absl::StrFormat(
        "step %d  loss %.6f (one rank %.6f)  grad norm %.6f (%.6f)  worst tensor %.1e %s", step,
        ours.loss, theirs.loss, ours.grad_norm, theirs.grad_norm, tensor.error, tensor.name));
    worst.Note(tensor.error, tensor.name);
    worst.Note(Deviation(ours.loss, theirs.loss), "the loss");
    worst.Note(Deviation(ours.grad_norm, theirs.grad_norm), "the gradient norm");
    worst.Note(ours.ExpertLoads() == theirs.ExpertLoads() ? 0 : 1, "the experts' loads");
  }
  const std::string verdict =
      absl::StrFormat("in fp32 the worst is %s, off by %.1e; rounding allows %.1e", worst.name,
                      worst.error, kTolerance);
  LS_TRY(world.Agree(worst.error <= kTolerance
                         ? OkStatus()
                         : Failure("this layout differs from one rank: ", verdict)));
  if (world.is_root()) Print("this layout trains as one rank does: " + verdict);
  return OkStatus();
}

// A Program does not depend on its weights, and with small random ones the noise is known.
Job WithSmallWeights(Job job) {
  job.model = WithRandomWeights(job.model, 0.02F);
  return job;
}

// Compares the user's precision with fp32, both at the layout.
Status VerifyPrecision(const Trial& trial, Device& device, const World& world,
                       const Inspect& inspect) {
  LS_ASSIGN(Run narrow, Run::Start(WithSmallWeights(*trial.narrow), kUnderTest, device, world));
  LS_ASSIGN(Run fp32, Run::Start(WithSmallWeights(trial.spread), kReference, device, world));
  const auto next_gradients = [&] {
    LS_TRY(narrow.NextGradients(world, inspect));
    return fp32.NextGradients(world);
  };
  return CheckPrecisionGap(*narrow.trainer, *fp32.trainer, next_gradients, trial.most_batches,
                           world);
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

Status VerifyTrial(const Trial& trial, Device& device, const World& world, const Inspect& inspect) {
  LS_TRY(VerifyStructure(trial, device, world, inspect));
  return trial.narrow ? VerifyPrecision(trial, device, world, inspect) : OkStatus();
}

Status Verify(const Settings& settings, const World& launched) {
  LS_ASSIGN(const Start start, StartJob(settings, launched));
  const auto& [cluster, asked, connections] = start;
  const World& world = cluster.world;
  Device* device = cluster.device.get();
  const int sharers = device->kind() == DeviceKind::kCpu ? world.Host().size() : 1;
  LS_ASSIGN(const Trial trial, ShrinkToFit(asked, world.Min(device->FreeBytes()),
                                           static_cast<int>(world.Max(sharers))));
  if (world.is_root() && !trial.changes.empty()) Print("shrunk for one rank: " + trial.changes);
  return VerifyTrial(trial, *device, world);
}

}  // namespace lockstep
