#include "cli/bench/bench.h"
#include "core/log.h"
#include "train/inputs.h"
#include "train/start.h"

namespace lockstep {

Settings KernelSample::SettingsLike(Settings s) {
  s.data.train = SyntheticData();
  s.data.valid.clear();
  s.data.split.clear();
  s.data.DropRamp();
  s.data.global_batch = 0;
  s.memory.offload.clear();
  s.memory.offload_dir.clear();
  s.memory.update_on = UpdatePlace::kAuto;
  s.optimizer.groups.clear();
  if (s.model.layers == 0) s.model.layers = 2;
  return s;
}

StatusOr<KernelSample> KernelSample::Take(Job job, Device& device, const World& world, int steps) {
  constexpr int kWarmUp = 2;
  job.model.folder.clear();  // random weights will do
  LS_ASSIGN(Inputs inputs, Inputs::Open(job, &world));
  Cursors start;
  LS_ASSIGN(const Batch batch,
            world.Agree(inputs.train.Next(start, job.settings.data.global_batch)));
  KernelSample sample;
  LS_ASSIGN(sample.trainer, Trainer::Create(job, device, world));
  LS_TRY(sample.trainer->Initialize());
  for (int step = -kWarmUp; step < steps; ++step) {
    if (step == 0) sample.profile = std::make_unique<Profile>(sample.trainer->executor(), world);
    sample.trainer->ComputeGradients(batch);
    sample.trainer->Update(/*step=*/1, /*lr=*/0);
  }
  if (sample.profile) sample.profile->CountFlopsOf(batch, job.settings.data.seq_len);
  return sample;
}

Status BenchKernels(const Settings& settings, const BenchOptions& options, const World& launched) {
  LS_ASSIGN(const Start start, StartJob(KernelSample::SettingsLike(settings), launched));
  const auto& [cluster, job, connections] = start;
  LS_ASSIGN(const KernelSample sample,
            KernelSample::Take(job, *cluster.device, cluster.world, options.repeats));
  if (cluster.world.is_root()) {
    Print(Cat(options.repeats, " steps of ", job.model.blocks, " blocks and ",
              job.micro_batch_tokens(), " tokens on ", cluster.device->name()));
    Print(sample.profile->Table());
  }
  return OkStatus();
}

}  // namespace lockstep
