#include "dist/nvlink.h"

#include <dlfcn.h>

#include <algorithm>
#include <memory>

namespace lockstep {
namespace {

constexpr int kNvlinkCapability = 2;  // NVML_P2P_CAPS_INDEX_NVLINK

// NVML is loaded at run time, so that one build runs with and without a driver.
class Nvml {
 public:
  Nvml()
      : library_(dlopen("libnvidia-ml.so.1", RTLD_NOW), dlclose), started_(Call("nvmlInit_v2")) {}
  Nvml(const Nvml&) = delete;
  ~Nvml() {
    if (started_) Call("nvmlShutdown");
  }

  // Whether it succeeded.
  template <class... Arguments>
  bool Call(const char* name, Arguments... arguments) const {
    void* function = library_ ? dlsym(library_.get(), name) : nullptr;
    return function != nullptr &&
           reinterpret_cast<int (*)(Arguments...)>(function)(arguments...) == 0;
  }

 private:
  std::unique_ptr<void, int (*)(void*)> library_;
  bool started_;
};

}  // namespace

int NvlinkIsland(const std::string& bus_id) {
  const Nvml nvml;
  void* own = nullptr;
  unsigned index = 0;
  unsigned count = 0;
  if (!nvml.Call("nvmlDeviceGetHandleByPciBusId_v2", bus_id.c_str(), &own) ||
      !nvml.Call("nvmlDeviceGetIndex", own, &index) ||
      !nvml.Call("nvmlDeviceGetCount_v2", &count)) {
    return -1;
  }
  for (unsigned i = 0; i < count; ++i) {
    void* other = nullptr;
    int status = -1;
    if (i != index && nvml.Call("nvmlDeviceGetHandleByIndex_v2", i, &other) &&
        nvml.Call("nvmlDeviceGetP2PStatus", own, other, kNvlinkCapability, &status) &&
        status == 0) {
      return static_cast<int>(std::min(i, index));
    }
  }
  return -1;
}

}  // namespace lockstep
