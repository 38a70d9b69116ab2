#include "launch/probe.h"

#include <unistd.h>

#include <cstring>

#include "core/device/device.h"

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
  if (folder.empty()) return OkStatus();
  // Permissions alone would not show a mount that has gone stale or read-only.
  std::string path = folder + "/.probe-XXXXXX";
  const int file = mkstemp(path.data());
  if (file < 0)
    return Failure(kFaultPrefix, "cannot write in ", folder, ": ", std::strerror(errno));
  close(file);
  unlink(path.c_str());
  return OkStatus();
}

std::string Probe::FaultIn(const std::string& output) {
  const size_t at = output.find(Cat("lockstep: ", kFaultPrefix));
  if (at == std::string::npos) return "does not answer";
  const size_t first = output.find(kFaultPrefix, at) + kFaultPrefix.size();
  return output.substr(first, output.find('\n', first) - first);
}

}  // namespace lockstep
