#include "launch/probe.h"

#include "core/device/device.h"
#include "core/io/disk.h"

namespace lockstep {
namespace {

constexpr std::string_view kFaultPrefix = "this host ";

}  // namespace

Words Probe::Command() const {
  Words words = {OwnProgram(), "probe", Cat("--gpus=", gpus)};
  if (!folder.empty()) words.push_back("--folder=" + folder);
  return words;
}

Status Probe::Run() const {
  if (const int seen = gpus > 0 ? VisibleGpus() : 0; seen < gpus)
    return Failure(kFaultPrefix, "has ", seen, " of its ", gpus, " GPUs");
  const Status writes = folder.empty() ? OkStatus() : TryWritingIn(folder);
  return writes.ok() ? writes : Failure(kFaultPrefix, writes.message());
}

std::string Probe::FaultIn(const std::string& output) {
  const size_t at = output.find(Cat("lockstep: ", kFaultPrefix));
  if (at == std::string::npos) return "does not answer";
  const size_t first = output.find(kFaultPrefix, at) + kFaultPrefix.size();
  return output.substr(first, output.find('\n', first) - first);
}

}  // namespace lockstep
