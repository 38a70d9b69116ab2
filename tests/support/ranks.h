#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <memory>

#include "core/device/device.h"
#include "dist/world.h"

namespace lockstep::test {

// All processes of this launch.
const World& Everyone();

// A test that runs once on the CPU and once, where there is a GPU, on CUDA.
class OnDevice : public testing::TestWithParam<DeviceKind> {
 protected:
  void SetUp() override;

  // Runs `body` on the first `ranks` processes while the others sleep. Skips if there are too few.
  static void OnRanks(int ranks, const std::function<void(const World&)>& body);

  std::unique_ptr<Device> device_;
};

// Null if `kind` is CUDA and there is no GPU.
std::unique_ptr<Device> OpenForTest(DeviceKind kind);

inline const char* NameOf(DeviceKind kind) { return kind == DeviceKind::kCpu ? "Cpu" : "Cuda"; }

}  // namespace lockstep::test

#define LS_ON_BOTH_DEVICES(Suite)                                                         \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::Values(DeviceKind::kCpu, DeviceKind::kCuda), \
                           [](const auto& info) { return NameOf(info.param); })
