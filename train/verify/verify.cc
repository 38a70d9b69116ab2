#include "train/verify/verify.h"

#include <absl/strings/str_format.h>

#include <algorithm>
#include <cmath>

#include "core/log.h"
#include "optim/schedule.h"
#include "train/agreement.h"
#include "train/inputs.h"
#include "train/metrics/weights_checksum.h"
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

// The job on the fewest ranks that run.reproducible promises the same bits for, and with no
// pipeline, ZeRO, expert parallelism, recomputation or offload.
StatusOr<Job> PlainestWithSameBits(const Job& job) {
  Settings s = job.settings;
  s.parallel = {.tensor = s.parallel.tensor,
                .sequence = s.parallel.sequence,
                .context = s.parallel.context,
                .context_mode = s.parallel.context_mode};
  s.memory = {.loss_chunk = s.memory.loss_chunk};
  return ResolveJob(s, job.model, {job.hardware.target, job.mesh.tensor * job.mesh.context});
}

// On the root, the first tensor in which the Trainers differ in any bit, or nothing. Only the first
// ranks have `plain`.
std::string FirstOtherBits(Trainer& spread, Trainer* plain, const StateView& view) {
  std::string name;
  for (int tensor = 0; tensor < std::ssize(spread.state().tensors); ++tensor) {
    const std::vector<float> got = spread.Gather(tensor, view);
    if (plain == nullptr) continue;
    const std::vector<float> expected = plain->Gather(tensor, view);
    // The bits of a NaN do depend on the order of a sum.
    const auto same = [](float a, float b) {
      return BitCast<uint32_t>(a) == BitCast<uint32_t>(b) || (std::isnan(a) && std::isnan(b));
    };
    if (name.empty() && !std::ranges::equal(got, expected, same))
      name = spread.state().tensors[tensor].name;
  }
  return name;
}

// Trains at the layout beside the plainest one, both as the user would.
Status VerifyBits(const Job& job, Device& device, const World& world, const Inspect& inspect) {
  LS_ASSIGN(const Job plain_job, PlainestWithSameBits(job));
  const int ranks = plain_job.mesh.ranks();
  const std::string other = ranks == 1 ? "one rank" : Cat(ranks, " ranks");
  const bool in_both = world.rank() < ranks;
  const World few = world.Split(in_both ? 0 : 1);
  LS_ASSIGN(Run spread, Run::Start(job, {}, device, world));
  LS_ASSIGN(Run plain, world.Agree(in_both ? Run::Start(plain_job, {}, device, few) : Run()));
  const Settings& s = job.settings;
  for (int64_t step = 1; step <= std::min(kSteps, s.run.steps); ++step) {
    const auto expect = [&](bool same, const std::string& what) {
      return world.Agree(same || !world.is_root()
                             ? OkStatus()
                             : Failure("this layout differs from ", other, " at step ", step,
                                       " in the bits of ", what));
    };
    LS_TRY(spread.NextGradients(world, inspect));
    LS_TRY(world.Agree(in_both ? plain.NextGradients(few) : OkStatus()));
    std::string name = FirstOtherBits(*spread.trainer, plain.trainer.get(), &Trainable::gradients);
    LS_TRY(expect(name.empty(), "the gradient of " + name));
    const double lr = LearningRate(s.optimizer, step, s.run.steps);
    const StepResult ours = spread.trainer->Update(step, lr);
    const StepResult theirs = in_both ? plain.trainer->Update(step, lr) : ours;
    const auto same = [](double a, double b) { return a == b || (std::isnan(a) && std::isnan(b)); };
    LS_TRY(expect(same(ours.loss, theirs.loss), "the loss"));
    LS_TRY(expect(same(ours.grad_norm, theirs.grad_norm), "the gradient norm"));
    LS_TRY(expect(ours.ExpertLoads() == theirs.ExpertLoads(), "the experts' loads"));
    name = FirstOtherBits(*spread.trainer, plain.trainer.get(), &Trainable::masters);
    LS_TRY(expect(name.empty(), name));
    const uint64_t checksum = WeightsChecksum(*spread.trainer, world);
    if (world.is_root()) {
      Print(absl::StrFormat("step %d  loss %.6f  grad norm %.6f  weights checksum %016x", step,
                            ours.loss, ours.grad_norm, checksum));
    }
  }
  if (world.is_root()) Print("this layout gives the same bits as " + other);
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
  if (const Job& asked = trial.narrow ? *trial.narrow : trial.spread;
      asked.settings.run.reproducible)
    LS_TRY(VerifyBits(asked, device, world, inspect));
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
