#include "dist/topology/machine.h"

#include <dlfcn.h>
#include <hwloc.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <fstream>

#include "core/check.h"
#include "core/portable.h"

namespace lockstep {
namespace {

using CpuSet = std::unique_ptr<hwloc_bitmap_s, decltype(&hwloc_bitmap_free)>;
CpuSet NewCpuSet() { return {hwloc_bitmap_alloc(), hwloc_bitmap_free}; }

CpuSet BindingOf(hwloc_topology_t topology, pid_t process) {
  CpuSet set = NewCpuSet();
  hwloc_get_proc_cpubind(topology, process, set.get(), HWLOC_CPUBIND_PROCESS);
  return set;
}

// A text that the launcher keeps about the job, or empty. The structs follow PMIx's standard ABI,
// so that Lockstep needs no PMIx to build.
std::string JobAttribute(const char* key) {
  constexpr uint32_t kAllRanks = UINT32_MAX - 1;
  constexpr uint16_t kString = 3;
  struct Process {
    std::array<char, 256> job{};
    uint32_t rank = kAllRanks;
  };
  struct Value {
    uint16_t type;
    const char* text;
  };
  using Get = int (*)(const Process*, const char*, const void*, size_t, Value**);
  const auto get = reinterpret_cast<Get>(dlsym(RTLD_DEFAULT, "PMIx_Get"));
  const char* job = std::getenv("PMIX_NAMESPACE");
  if (get == nullptr || job == nullptr) return "";
  Process all;
  std::string(job).copy(all.job.data(), all.job.size() - 1);
  Value* value = nullptr;
  return get(&all, key, nullptr, 0, &value) == 0 && value->type == kString ? value->text : "";
}

// Whether Open MPI's mpirun has bound this rank as it does when the user asks for nothing. MPI must
// have started.
bool BoundByMpirunsDefault() {
  if (std::getenv("OMPI_COMM_WORLD_SIZE") == nullptr) return false;
  if (std::getenv("PRTE_LAUNCHED") == nullptr) {  // Open MPI 4
    return std::getenv("OMPI_MCA_hwloc_base_binding_policy") == nullptr &&
           std::getenv("OMPI_MCA_rmaps_base_mapping_policy") == nullptr;
  }
  const std::string mapping = JobAttribute("pmix.mapby");
  return JobAttribute("pmix.bindto").ends_with(":IF-SUPPORTED") &&
         (mapping.starts_with("BYCORE:") || mapping.starts_with("BYNUMA:"));
}

std::vector<hwloc_obj_t> Covering(hwloc_topology_t topology, hwloc_const_cpuset_t set,
                                  hwloc_obj_type_t type) {
  std::vector<hwloc_obj_t> objects;
  for (hwloc_obj_t at = nullptr;
       (at = hwloc_get_next_obj_covering_cpuset_by_type(topology, set, type, at)) != nullptr;) {
    objects.push_back(at);
  }
  return objects;
}

// The cores nearest to the GPU; null if the GPU is not found.
hwloc_const_cpuset_t CoresNear(hwloc_topology_t topology, const std::string& gpu) {
  hwloc_obj_t card = hwloc_get_pcidev_by_busidstring(topology, gpu.c_str());
  return card == nullptr ? nullptr : hwloc_get_non_io_ancestor_obj(topology, card)->cpuset;
}

// The steps up from `card` to what it has in common with `other`.
int Distance(hwloc_obj_t card, hwloc_obj_t other) {
  for (int steps = 0;; card = card->parent, ++steps) {
    for (hwloc_obj_t above = other; above != nullptr; above = above->parent) {
      if (above == card) return steps;
    }
  }
}

// The NIC nearest to the GPU. In a tie, RDMA goes before plain Ethernet.
std::string NearestNic(hwloc_topology_t topology, const std::string& gpu) {
  hwloc_obj_t card = hwloc_get_pcidev_by_busidstring(topology, gpu.c_str());
  std::string name;
  int least = INT32_MAX;
  for (hwloc_obj_t nic = nullptr;
       card != nullptr && (nic = hwloc_get_next_osdev(topology, nic)) != nullptr;) {
    const bool rdma = nic->attr->osdev.type == HWLOC_OBJ_OSDEV_OPENFABRICS;
    if (!rdma && nic->attr->osdev.type != HWLOC_OBJ_OSDEV_NETWORK) continue;
    const int distance = 2 * Distance(card, nic) + (rdma ? 0 : 1);
    if (distance < least) name = nic->name;
    least = std::min(least, distance);
  }
  return name;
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

Machine::Machine(bool with_devices) {
  hwloc_topology_t topology = nullptr;
  LS_CHECK(hwloc_topology_init(&topology) == 0);
  topology_ = {topology, hwloc_topology_destroy};
  if (with_devices) hwloc_topology_set_io_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_IMPORTANT);
  LS_CHECK(hwloc_topology_load(topology) == 0);
}

void Machine::MoveNear(const std::string& gpu) {
  hwloc_topology_t topology = topology_.get();
  CpuSet cores = BindingOf(topology, getpid());
  const bool single = Covering(topology, cores.get(), HWLOC_OBJ_CORE).size() == 1;
  if (BoundByMpirunsDefault() && (single || !gpu.empty())) cores = BindingOf(topology, getppid());
  hwloc_const_cpuset_t near = CoresNear(topology, gpu);
  if (near != nullptr && hwloc_bitmap_intersects(cores.get(), near) != 0)
    hwloc_bitmap_and(cores.get(), cores.get(), near);
  hwloc_set_cpubind(topology, cores.get(), HWLOC_CPUBIND_PROCESS);
}

Neighbourhood Machine::Around(const std::string& gpu) const {
  hwloc_topology_t topology = topology_.get();
  const CpuSet own = BindingOf(topology, getpid());
  hwloc_const_cpuset_t near = CoresNear(topology, gpu);
  const auto only = [&](hwloc_obj_type_t type) {
    const auto objects = Covering(topology, near != nullptr ? near : own.get(), type);
    return objects.size() == 1 ? static_cast<int>(objects[0]->logical_index) : -1;
  };
  return {only(HWLOC_OBJ_PACKAGE), only(HWLOC_OBJ_NUMANODE), NearestNic(topology, gpu)};
}

int Machine::ShareOfCores(const World& host) const {
  const auto count = [&](const CpuSet& set) {
    return std::ssize(Covering(topology_.get(), set.get(), HWLOC_OBJ_CORE));
  };
  const CpuSet own = BindingOf(topology_.get(), getpid());
  const int64_t cores = std::min(host.Max(count(UnionOver(host, own))), CoreQuota());
  return static_cast<int>(std::max<int64_t>(std::min(cores / host.size(), count(own)), 1));
}

}  // namespace lockstep
