#include "dist/topology/placement.h"

#include "tests/support/files.h"

namespace lockstep::test {
namespace {

TEST(Placement, ARankTakesItsOwnGpuWhetherItSeesOneOrAll) {
  EXPECT_EQ(ChooseGpu(3, 1), 0);
  EXPECT_EQ(ChooseGpu(3, 8), 3);
}

TEST(Placement, TwoRanksOnOneGpuAreNamedUnlessTheirHostIdsDiffer) {
  const auto claim = [](const char* uuid, const char* host_id) {
    setenv("NCCL_HOSTID", host_id, 1);
    std::string text = GpuClaim(uuid);
    unsetenv("NCCL_HOSTID");
    return text;
  };
  EXPECT_TRUE(Refused(CheckGpuClaims("n1", {GpuClaim("a"), GpuClaim("b"), GpuClaim("a")}),
                      {"ranks 0 and 2 of n1"}));
  EXPECT_TRUE(Refused(CheckGpuClaims("n1", {claim("a", "x"), claim("a", "x")}), {"ranks 0 and 1"}));
  EXPECT_TRUE(CheckGpuClaims("n1", {claim("a", "x"), claim("a", "y")}).ok());
}

}  // namespace
}  // namespace lockstep::test
