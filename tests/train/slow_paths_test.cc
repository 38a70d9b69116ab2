#include "train/setup.h"

#include <gmock/gmock.h>

#include "compiler/compile.h"
#include "tests/support/files.h"
#include "tests/support/jobs.h"

namespace lockstep::test {
namespace {

TEST(SlowPaths, AreNamedOnceEachWithTheirReason) {
  using testing::ElementsAre;
  using testing::HasSubstr;
  const auto lines = [](const std::string& words,
                        const Target& target = Target(DeviceKind::kCuda)) {
    Job job = Must(SmallJob("model.head_dim=8 " + words, 1, target.device));
    job.hardware.target = target;
    return SlowPaths(Compile(job, 0).program, target);
  };
  const std::string moe = "model.from=mixtral-8x7b run.precision=bf16 model.expert_ffn=";
  EXPECT_THAT(lines("run.precision=bf16"), ElementsAre());
  EXPECT_THAT(lines("", Target(DeviceKind::kCpu)), ElementsAre());
  EXPECT_THAT(lines(""), ElementsAre("attention takes a slow path: the fast kernels need bf16"));
  EXPECT_THAT(lines("run.precision=fp8 data.micro_batch=1"),
              ElementsAre(HasSubstr("multiples of 16")));
  EXPECT_THAT(lines(moe + "16"), ElementsAre());
  EXPECT_THAT(lines(moe + "12"), ElementsAre(HasSubstr("multiples of 8")));
  EXPECT_THAT(lines(moe + "16", Target::Gpu(80, true)), ElementsAre());
  EXPECT_THAT(lines(moe + "16 run.precision=fp8 data.micro_batch=2", Target::Gpu(89, true)),
              ElementsAre());
  EXPECT_THAT(lines("run.precision=fp8 run.fp8_scaling=block", Target::Gpu(89, true)),
              ElementsAre(HasSubstr("Hopper")));
}

}  // namespace
}  // namespace lockstep::test
