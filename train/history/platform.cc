#include "train/history/platform.h"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>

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
  if (!before) return OkStatus();

  const auto compare = [&](const std::string& what, const std::string& from,
                           const std::string& to) {
    if (from == to) return;
    amendment.notes.push_back(
        Cat("warning: ", what,
            " differs, so run.reproducible cannot give the bits of an unbroken run: it was ", from,
            ", and is ", to));
  };
  compare("the build", before->build, now.build);
  compare("the device", before->device, now.device);
  for (const auto& [key, from, to] : amendment.changes) {
    if (std::ranges::count(kRoundingKeys, key) > 0) compare(key, from, to);
  }
  return OkStatus();
}

}  // namespace lockstep
