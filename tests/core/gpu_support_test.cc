#include "core/device/gpu_support.h"

#include "kernels/cudnn_version.h"
#include "tests/support/files.h"

namespace lockstep::test {
namespace {

TEST(GpuSupport, ACardBeforeAmpereIsRefused) {
  EXPECT_TRUE(Refused(CheckComputeCapability("Tesla V100", 7, 0),
                      {"Tesla V100", "capability 7.0", "run.device=cpu"}));
  EXPECT_FALSE(CheckComputeCapability("Tesla T4", 7, 5).ok());
  EXPECT_TRUE(CheckComputeCapability("A100", 8, 0).ok());
}

TEST(GpuSupport, TwoReleasesOfCudnnAreRefused) {
  EXPECT_TRUE(Refused(kernels::CheckCudnnVersion(91000), {"9.10.0", "run.device=cpu"}));
  EXPECT_TRUE(Refused(kernels::CheckCudnnVersion(91001), {"9.10.1 ", "9.10.2 or later"}));
  for (const size_t sound : {90100, 90900, 91002})
    EXPECT_TRUE(kernels::CheckCudnnVersion(sound).ok());
}

}  // namespace
}  // namespace lockstep::test
