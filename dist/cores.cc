#include "dist/cores.h"

#include <hwloc.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <fstream>

#include "core/portable.h"

namespace lockstep {
namespace {

using CpuSet = std::unique_ptr<hwloc_bitmap_s, decltype(&hwloc_bitmap_free)>;
CpuSet NewCpuSet() { return {hwloc_bitmap_alloc(), hwloc_bitmap_free}; }

class Topology {
 public:
  Topology() {
    hwloc_topology_init(&handle_);
    hwloc_topology_load(handle_);
  }
  Topology(const Topology&) = delete;
  ~Topology() { hwloc_topology_destroy(handle_); }

  CpuSet BindingOf(pid_t process) const {
    CpuSet set = NewCpuSet();
    hwloc_get_proc_cpubind(handle_, process, set.get(), HWLOC_CPUBIND_PROCESS);
    return set;
  }
  void Bind(const CpuSet& set) { hwloc_set_cpubind(handle_, set.get(), HWLOC_CPUBIND_PROCESS); }

  int CoresIn(const CpuSet& set) const {
    int count = 0;
    hwloc_obj_t core = nullptr;
    while ((core = hwloc_get_next_obj_covering_cpuset_by_type(handle_, set.get(), HWLOC_OBJ_CORE,
                                                              core)) != nullptr) {
      ++count;
    }
    return count;
  }

 private:
  hwloc_topology_t handle_ = nullptr;
};

bool BoundByMpirunsDefault() {
  const auto is_set = [](const char* name) { return std::getenv(name) != nullptr; };
  return is_set("OMPI_COMM_WORLD_SIZE") && !is_set("OMPI_MCA_hwloc_base_binding_policy") &&
         !is_set("OMPI_MCA_rmaps_base_mapping_policy");
}

// A container's limit on CPU time, in cores.
int64_t CoreQuota() {
  int64_t quota = 0;
  int64_t period = 0;
  std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period;
  return period > 0 ? CeilDiv(quota, period) : INT32_MAX;
}

CpuSet UnionOver(const World& node, const CpuSet& own) {
  std::array<char, 8192> text{};
  hwloc_bitmap_snprintf(text.data(), text.size(), own.get());
  CpuSet all = NewCpuSet();
  for (const std::string& theirs : node.Gather(text.data())) {
    const CpuSet set = NewCpuSet();
    hwloc_bitmap_sscanf(set.get(), theirs.c_str());
    hwloc_bitmap_or(all.get(), all.get(), set.get());
  }
  return all;
}

}  // namespace

int ClaimCores(int wanted, const World& node) {
  Topology topology;
  CpuSet own = topology.BindingOf(getpid());
  if (BoundByMpirunsDefault() && topology.CoresIn(own) == 1) {
    own = topology.BindingOf(getppid());
    topology.Bind(own);
  }
  const int64_t cores = std::min(node.Max(topology.CoresIn(UnionOver(node, own))), CoreQuota());
  const auto share = std::min<int64_t>(cores / node.size(), topology.CoresIn(own));
  return wanted > 0 ? wanted : std::max(static_cast<int>(share), 1);
}

}  // namespace lockstep
