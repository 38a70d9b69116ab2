#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/device/device.h"

namespace lockstep {

// Times stretches of work on a device's streams, without making the host wait for them.
class Stamps {
 public:
  virtual ~Stamps() = default;

  // Stretches do not nest. On CUDA, each is an NVTX range too.
  virtual void Begin(Stream& stream, const std::string& name) = 0;
  virtual void End(Stream& stream) = 0;
  // Each beginning and end, in seconds from the first. Their streams must have finished.
  virtual std::vector<double> Seconds() const = 0;
};

std::unique_ptr<Stamps> NewHostStamps();
std::unique_ptr<Stamps> NewCudaStamps();

inline std::unique_ptr<Stamps> NewStamps([[maybe_unused]] DeviceKind device) {
#if LOCKSTEP_WITH_CUDA
  if (device == DeviceKind::kCuda) return NewCudaStamps();
#endif
  return NewHostStamps();
}

}  // namespace lockstep
