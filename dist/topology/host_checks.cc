#include "dist/topology/host_checks.h"

#include <absl/strings/str_split.h>
#include <sys/resource.h>

#include <algorithm>

#include "core/device/cpu/host.h"
#include "core/io/file.h"
#include "core/portable.h"
#include "dist/topology/interfaces.h"

namespace lockstep {
namespace {

constexpr rlim_t kEnoughFiles = 4096;

rlim_t LimitOn(decltype(RLIMIT_NOFILE) resource) {
  rlimit limit{};
  getrlimit(resource, &limit);
  return limit.rlim_cur;
}

Status CheckOpenFiles() {
  if (LimitOn(RLIMIT_NOFILE) >= kEnoughFiles) return OkStatus();
  return Failure(cpu::HostName(), " allows a rank only ", LimitOn(RLIMIT_NOFILE),
                 " open files, and each peer over TCP takes one; raise `ulimit -Hn`");
}

Status CheckLockedMemory() {
  const bool has_rdma = !NamesIn("/sys/class/infiniband").empty();
  if (!has_rdma || LimitOn(RLIMIT_MEMLOCK) == RLIM_INFINITY) return OkStatus();
  return Failure(cpu::HostName(), " lets a rank lock only ",
                 HumanBytes(static_cast<int64_t>(LimitOn(RLIMIT_MEMLOCK))),
                 " of memory, and RDMA fails past that; make `ulimit -Hl` unlimited");
}

// Compares this host's addresses with those of rank 0's. Collective.
Status CheckAddresses(const World& world) {
  std::vector<Interface> own = OwnInterfaces();
  std::erase_if(own, IsHostOnly);
  std::vector<std::string> addresses;
  addresses.reserve(own.size());
  for (const Interface& interface : own) addresses.push_back(interface.address);
  const std::vector<std::string> roots = absl::StrSplit(world.Broadcast(Join(addresses, " ")), ' ');
  // With all addresses alike, this is rank 0's host, under whatever name.
  if (addresses == roots) return OkStatus();
  const auto shared = std::ranges::find_first_of(own, roots, {}, &Interface::address);
  if (shared == own.end()) return OkStatus();
  return Failure(cpu::HostName(), " has the address ", shared->address, " on ", shared->name,
                 ", as rank 0's host does, which can hang MPI and NCCL; name the right interface "
                 "in NCCL_SOCKET_IFNAME, and in OMPI_MCA_btl_tcp_if_include or UCX_NET_DEVICES");
}

}  // namespace

std::vector<Status> CheckHost(const World& world, DeviceKind device) {
  std::vector<Status> checks;
  if (world.Any(world.node() != 0))
    checks = {CheckOpenFiles(), CheckLockedMemory(), CheckAddresses(world)};
  if constexpr (kWithCuda) {
    if (device == DeviceKind::kCuda && world.size() > 1) checks.push_back(CheckConcurrentNccl());
  }
  return checks;
}

Status CheckConcurrentNccl(int nccl, int cuda_driver) {
  if (nccl < 22600) {
    return Failure(cpu::HostName(), " loads NCCL ", nccl / 10000, ".", nccl / 100 % 100,
                   ", whose communicators can deadlock when they run at once; use 2.26 or later");
  }
  if (cuda_driver >= 12030) return OkStatus();
  return Failure(
      cpu::HostName(), " has a driver for CUDA ", cuda_driver / 1000, ".", cuda_driver % 1000 / 10,
      ", under which NCCL's communicators take turns, and so are slow; use 12.3 or later");
}

}  // namespace lockstep
