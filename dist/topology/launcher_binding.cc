#include "dist/topology/launcher_binding.h"

#include <dlfcn.h>

#include <array>
#include <cstdint>
#include <cstdlib>
#include <string>

namespace lockstep {
namespace {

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

}  // namespace

bool BoundByMpirunsDefault() {
  const auto is_set = [](const char* name) { return std::getenv(name) != nullptr; };
  if (!is_set("OMPI_COMM_WORLD_SIZE")) return false;
  if (!is_set("PRTE_LAUNCHED")) {  // Open MPI 4
    return !is_set("OMPI_MCA_hwloc_base_binding_policy") &&
           !is_set("OMPI_MCA_rmaps_base_mapping_policy");
  }
  const std::string mapping = JobAttribute("pmix.mapby");
  return JobAttribute("pmix.bindto").ends_with(":IF-SUPPORTED") &&
         (mapping.starts_with("BYCORE:") || mapping.starts_with("BYNUMA:"));
}

}  // namespace lockstep
