#include "train/history/platform.h"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>

#include "config/phases.h"
#include "kernels/libraries.h"
#include "parallel/layout/reproducible.h"
#include "train/agreement.h"

namespace lockstep {
namespace {

// A CPU's own name counts its threads, which change no bit.
Platform PlatformOf(const Device& device) {
  if constexpr (kWithCuda) {
    if (device.kind() == DeviceKind::kCuda)
      return {Cat(BuildId(), ", ", kernels::CudaLibraries()), device.name()};
  }
  return {Cat(BuildId(), ", ", kernels::CpuLibraries()), kernels::CpuKind()};
}

Status CheckAlikeOnAll(const char* what, const std::string& own, const World& world) {
  const std::string first = world.Broadcast(own);
  return world.Agree(own == first ? OkStatus()
                                  : BadInput("run.reproducible=true needs the same ", what,
                                             " on all ranks, but it is ", own, " here and ", first,
                                             " on rank 0; leave out the hosts that differ"));
}

}  // namespace

Status AmendPlatform(const Job& job, const Device& device, const World& world, RunHistory& history,
                     Amendment& amendment) {
  const std::optional<Platform> before = std::exchange(history.platform, std::nullopt);
  if (!job.settings.run.reproducible) return OkStatus();
  const Platform& now = history.platform.emplace(PlatformOf(device));
  LS_TRY(CheckAlikeOnAll("build", now.build, world));
  LS_TRY(CheckAlikeOnAll("device", now.device, world));
  if (!job.settings.Gives("data.global_batch") && history.now.step == 0) {
    amendment.notes.push_back(
        Cat("warning: data.global_batch follows the number of ranks; for these bits at another, "
            "set it to ",
            job.settings.data.global_batch));
  }
  if (!before) return OkStatus();

  const auto compare = [&](const std::string& what, const std::string& from,
                           const std::string& to) {
    if (from == to) return;
    amendment.notes.push_back(
        Cat("warning: ", what, " differs, so the bits may not be those of an unbroken run: it was ",
            from, ", and is ", to));
  };
  compare("the build", before->build, now.build);
  compare("the device", before->device, now.device);
  // A phase changes its micro-batch, and with that the loss's chunks, in an unbroken run too.
  const bool new_phase = EndOfPhase(job.settings, history.now.step) == history.now.step;
  for (const auto& [key, from, to] : amendment.changes) {
    if (new_phase && (key == "data.micro_batch" || key == "memory.loss_chunk")) continue;
    if (std::ranges::count(kRoundingKeys, key) > 0) compare(key, from, to);
  }
  return OkStatus();
}

}  // namespace lockstep
