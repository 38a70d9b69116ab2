#include "train/verify/shrink.h"

#include "compiler/compile.h"
#include "config/read_settings.h"
#include "tests/support/files.h"
#include "tests/support/jobs.h"

namespace lockstep::test {
namespace {

Job Recipe(const std::string& name, int ranks) {
  const Settings settings = Must(ReadSettings({"examples/" + name + ".toml"}));
  return Must(ResolveJob(settings, Must(ResolveModel(settings.model)),
                         {Target(DeviceKind::kCuda), ranks, 8}));
}

TEST(Shrink, KeepsTheLayoutAndFitsOneRank) {
  const Job job = Recipe("llama3-70b", 64);
  const Trial trial = Must(ShrinkToFit(job, int64_t{78} << 30, 1));
  EXPECT_EQ(trial.spread.mesh.tensor, job.mesh.tensor);
  EXPECT_EQ(trial.spread.mesh.pipeline, job.mesh.pipeline);
  EXPECT_EQ(trial.spread.dtype(), DType::kF32);
  EXPECT_EQ(trial.narrow->dtype(), DType::kBf16);
  EXPECT_EQ(trial.single.model.Describe(), trial.spread.model.Describe());
  EXPECT_LT(Compile(trial.single, 0).program.arena_bytes, int64_t{60} << 30);
  EXPECT_THAT(trial.changes, testing::HasSubstr("model.layers="));
}

TEST(Shrink, DropsTheGroupsOfBlocksThatAreGone) {
  const auto groups_left = [](const std::string& groups) {
    const Job job = Must(SmallJob("model.layers=8 optimizer.groups=" + groups, 1));
    return Must(ShrinkToFit(job, 0, 1)).single.settings.optimizer.groups.size();
  };
  EXPECT_EQ(groups_left("[{match='*.7.*',frozen=true},{match='*.0.*',frozen=true}]"), 1);
  EXPECT_EQ(groups_left("[{match='*.7.*'},{match='*',frozen=true}]"), 0);
}

}  // namespace
}  // namespace lockstep::test
