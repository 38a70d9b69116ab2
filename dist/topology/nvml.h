#pragma once

#include <dlfcn.h>

#include <memory>

namespace lockstep {

// NVML is loaded at run time, so that one build runs with and without a driver.
class Nvml {
 public:
  Nvml()
      : library_(dlopen("libnvidia-ml.so.1", RTLD_NOW), dlclose), started_(Call("nvmlInit_v2")) {}
  Nvml(const Nvml&) = delete;
  ~Nvml() {
    if (started_) Call("nvmlShutdown");
  }

  // Calls an NVML function by name, and returns whether it succeeded.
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

}  // namespace lockstep
