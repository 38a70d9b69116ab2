#pragma once

namespace lockstep {

enum class DeviceKind { kCpu, kCuda };

// What a Program is compiled for: all that a kernel may know of a device when it chooses among its
// implementations. A Device gives one, and so does a cluster's file.
struct Target {
  constexpr Target() : Target(DeviceKind::kCpu) {}
  // A CPU, or a GPU that is taken to be an H100 with all of Lockstep's kernels.
  explicit constexpr Target(DeviceKind kind)
      : device(kind), compute_capability(cuda() ? 90 : 0), hopper_kernels(cuda()) {}

  static constexpr Target Gpu(int compute_capability, bool hopper_kernels_built) {
    Target target(DeviceKind::kCuda);
    target.compute_capability = compute_capability;
    target.hopper_kernels = hopper_kernels_built && target.hopper();
    return target;
  }

  constexpr bool cuda() const { return device == DeviceKind::kCuda; }
  constexpr bool hopper() const { return compute_capability / 10 == 9; }

  DeviceKind device;
  int compute_capability;  // 89 for 8.9, and 0 on the CPU
  bool hopper_kernels;     // whether kernels/cuda/hopper is built, and runs on this card
};

}  // namespace lockstep
