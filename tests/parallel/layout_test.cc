#include "config/schema.h"
#include "parallel/layout/nearest_layout.h"
#include "tests/support/files.h"
#include "tests/support/jobs.h"

namespace lockstep::test {
namespace {

TEST(Mesh, TheTensorAxisIsInnermostAndThePipelineOutermost) {
  const Mesh mesh = {.data = 2, .pipeline = 3, .context = 2, .tensor = 4, .kv_copies = 2};
  const Groups groups = mesh.GroupsOf(47);
  const auto place = [&](Group g) {
    return std::array{groups[g].leader, groups[g].index, groups[g].size};
  };
  EXPECT_EQ(place(Group::kKeyValue), (std::array{46, 1, 2}));
  EXPECT_EQ(place(Group::kTensor), (std::array{44, 3, 4}));
  EXPECT_EQ(place(Group::kContext), (std::array{43, 1, 2}));
  EXPECT_EQ(place(Group::kPipeline), (std::array{15, 2, 3}));
  EXPECT_EQ(place(Group::kEnds), (std::array{15, 1, 2}));
  EXPECT_EQ(place(Group::kReplicas), (std::array{35, 3, 4}));
}

TEST(Layout, FewerRanksKeepTheBatchAndIfTheyCanTheSplitOfTheModel) {
  const auto refit = [](const std::string& words, int before, int most) {
    const Job job = Must(SmallJob(words, before));
    Settings asked = job.settings;
    asked.parallel.layers.clear();
    const Refit fit = FitToFewerRanks(asked, job.model, most).value();
    EXPECT_TRUE(ResolveJob(fit.settings, job.model, {.ranks = fit.ranks}).ok());
    return Cat(fit.ranks, ": ", Join(Differences(asked, fit.settings), " "));
  };
  EXPECT_EQ(refit("", 12, 11), "6: ");
  EXPECT_EQ(refit("phase={from_step=9,data.global_batch=4}", 12, 11), "4: ");
  EXPECT_EQ(refit("parallel.tensor=2 parallel.pipeline=2", 12, 11), "8: ");
  EXPECT_EQ(refit("data.micro_batch=4 parallel.shard_group=3", 3, 2),
            "2: data.micro_batch=3 parallel.shard_group=0");
  EXPECT_EQ(refit("parallel.tensor=2 parallel.pipeline=2", 4, 2), "2: parallel.tensor=1");
  EXPECT_EQ(refit("model.experts=4 model.top_k=2 parallel.expert=4", 4, 2), "2: parallel.expert=2");
}

// The remedy that the message offers must itself work.
void ExpectRefusal(const std::string& words, int ranks, const std::string& fault,
                   const std::string& remedy) {
  EXPECT_TRUE(
      Refused(SmallJob(words, ranks), {fault, "the nearest layout that works has " + remedy}));
  EXPECT_TRUE(SmallJob(words + " " + remedy, ranks).ok()) << remedy;
}

TEST(Layout, ARefusalNamesTheKeysAndTheNearestLayout) {
  ExpectRefusal("parallel.tensor=2", 1, "does not divide the 1 rank", "parallel.tensor=1");
  ExpectRefusal("parallel.tensor=3", 6, "parallel.tensor=3 does not divide the model's 4 heads",
                "parallel.tensor=2");
  ExpectRefusal("parallel.tensor=8", 8, "4 heads", "parallel.tensor=4");
  ExpectRefusal("model.heads=12 model.head_dim=4 model.kv_heads=3 parallel.tensor=2", 6,
                "3 key-value heads", "parallel.tensor=3");
  ExpectRefusal("parallel.tensor=2 parallel.sequence=true data.seq_len=7", 2,
                "parallel.sequence=true", "parallel.sequence=false");
  ExpectRefusal("parallel.context=3 parallel.context_mode=ulysses", 3, "4 heads",
                "parallel.context_mode=ring");
  ExpectRefusal("parallel.context=2 data.seq_len=6", 2, "data.seq_len (6)",
                "parallel.context_mode=ulysses");
  ExpectRefusal("parallel.pipeline=6", 6, "2 blocks", "parallel.pipeline=3");
  ExpectRefusal("parallel.pipeline=2 parallel.chunks=2", 2, "parallel.schedule=interleaved",
                "parallel.chunks=1");
  ExpectRefusal("parallel.pipeline=2 parallel.layers=[2,1]", 2, "add up to 2",
                "parallel.layers=[]");
  ExpectRefusal("parallel.expert=2", 2, "needs a model with experts", "parallel.expert=1");
  ExpectRefusal("model.experts=4 parallel.expert=3", 6, "4 experts", "parallel.expert=2");
  ExpectRefusal("model.experts=4 parallel.expert=4 parallel.expert_tensor=2", 4,
                "4 ranks of a stage", "parallel.expert_tensor=1");
  ExpectRefusal("model.experts=4 parallel.tensor=2 data.seq_len=7", 2, "7 tokens",
                "parallel.tensor=1");
}

}  // namespace
}  // namespace lockstep::test
