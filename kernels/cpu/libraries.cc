#include "kernels/libraries.h"

#include <dnnl.h>
#include <gnu/libc-version.h>

#include "core/device/cpu/host.h"
#include "core/text.h"

namespace lockstep::kernels {

std::string CpuLibraries() {
  const dnnl_version_t& dnnl = *dnnl_version();
  return Cat("oneDNN ", dnnl.major, ".", dnnl.minor, ".", dnnl.patch, ", glibc ",
             gnu_get_libc_version());
}

std::string CpuKind() {
  return Cat(cpu::ProcessorName(), " with oneDNN's instruction set 0x", std::hex,
             static_cast<unsigned>(dnnl_get_effective_cpu_isa()));
}

}  // namespace lockstep::kernels
