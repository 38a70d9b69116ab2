#include "core/device/device.h"

#include <algorithm>

#include "core/check.h"
#include "core/text.h"

namespace lockstep {

Target Stream::target() const { return device_.target(); }

std::byte* Stream::Scratch(int64_t bytes) {
  if (bytes <= std::ssize(lent_)) return lent_.data();
  if (bytes > scratch_bytes_) {
    Synchronize();
    scratch_.reset();
    scratch_ = device_.Allocate(bytes);
    if (!scratch_) Die(__FILE__, __LINE__, Cat("no memory for a workspace of ", HumanBytes(bytes)));
    scratch_bytes_ = bytes;
  }
  return scratch_.get();
}

Memory Device::Allocate(int64_t bytes) {
  auto* memory = static_cast<std::byte*>(Acquire(std::max<int64_t>(bytes, 1)));
  if (memory == nullptr) return nullptr;
  live_bytes_ += bytes;
  peak_bytes_ = std::max(peak_bytes_, live_bytes_);
  return {memory, [this, bytes](std::byte* released) {
            live_bytes_ -= bytes;
            Release(released);
          }};
}

#if !LOCKSTEP_WITH_CUDA
int VisibleGpus() { return 0; }
std::string GpuUuid(int /*index*/) { Die(__FILE__, __LINE__, "built without CUDA"); }
std::string GpuBusId(int /*index*/) { Die(__FILE__, __LINE__, "built without CUDA"); }
std::unique_ptr<Device> OpenGpu(int /*index*/) { Die(__FILE__, __LINE__, "built without CUDA"); }
#endif

}  // namespace lockstep
