#include <set>

#include "tests/support/draws.h"
#include "tests/support/training.h"

namespace lockstep::test {
namespace {

using RanksTrainAsOne = Training;
LS_ON_BOTH_DEVICES(RanksTrainAsOne);

TEST_P(RanksTrainAsOne, AtRandomShapesAndLayouts) {
  const int draws = Draws(GetParam() == DeviceKind::kCpu ? 40 : 4);
  if (Everyone().size() < 2) GTEST_SKIP() << "needs 2 ranks";
  for (int seed = 0; seed < draws; ++seed) {
    const Draw draw = DrawJob(seed, Everyone().size());
    AllowingForATie(draw.model, [&](const std::string& model) {
      ExpectAsOneRank(model, draw.ranks, draw.layout, 1e-4);
      if (seed % 3 == 0) ExpectAsOneRankLater(model, draw.ranks, draw.layout);
    });
  }
}

TEST_P(RanksTrainAsOne, WithAdaptersAndTeachersAtRandomLayouts) {
  if (Everyone().size() < 2) GTEST_SKIP() << "needs 2 ranks";
  for (int seed = 0; seed < Draws(GetParam() == DeviceKind::kCpu ? 14 : 4); ++seed) {
    const Draw draw = DrawAdaptedJob(seed, Everyone().size());
    // The further routines must compile too.
    AllowingForATie(draw.model + " data.valid=synthetic log.rms_every=1",
                    [&](const std::string& model) {
                      seed % 4 == 0 ? ExpectAsOneRankLater(model, draw.ranks, draw.layout)
                                    : ExpectAsOneRank(model, draw.ranks, draw.layout, 1e-4);
                    });
  }
}

TEST_P(RanksTrainAsOne, QueryAndKeyNormsUnderTensorParallelism) {
  ExpectAsOneRank(kQwen3, 2, "parallel.tensor=2");
  ExpectAsOneRank(kQwen3, 2, "parallel.tensor=2 parallel.sequence=true");
}

TEST_P(RanksTrainAsOne, FewerKeyValueHeadsThanRanksAndAnOddVocabulary) {
  const std::string model = Cat(kQwen3, "model.vocab=257 data.micro_batch=12");
  ExpectAsOneRank(model, 4, "parallel.tensor=4");
  ExpectAsOneRank(model, 4, "parallel.context=4 parallel.context_mode=ulysses");
}

// With local positions, or positions in bf16, the query and key gradients would be far off.
TEST_P(RanksTrainAsOne, PositionsAreGlobalUnderContextParallelism) {
  const std::string model = "data.seq_len=520 data.global_batch=1";
  for (const std::string mode : {"ring", "ulysses"}) {
    ExpectAsOneRank(model, 2, "parallel.context=2 parallel.context_mode=" + mode);
    ExpectAsOneRank(model + " run.precision=bf16", 2,
                    "parallel.context=2 parallel.context_mode=" + mode, 0.02);
  }
}

TEST_P(RanksTrainAsOne, RecomputationKeepsTheBitsAndTheMasks) {
  for (const char* model : {kGpt2, kQwen3}) {
    const std::string words = Cat(model,
                                  "model.dropout=0.2 run.deterministic=true data.micro_batch=12 "
                                  "parallel.tensor=2 parallel.sequence=true memory.recompute=");
    const Outcome expected = Train(2, words + "none");
    EXPECT_TRUE(Train(2, words + "selective").gradients == expected.gradients);
    EXPECT_TRUE(Train(2, words + "full").gradients == expected.gradients);
  }
}

TEST_P(RanksTrainAsOne, NoTwoRandomMatricesAreAlike) {
  const std::string layout = "data.micro_batch=6 parallel.pipeline=2 parallel.tensor=2";
  ExpectAsOneRank("", 4, layout);
  std::set<float> first_elements;
  for (const auto& [name, values] : Train(4, layout).weights) {
    EXPECT_TRUE(name.ends_with("norm.weight") || first_elements.insert(values[0]).second) << name;
  }
}

TEST_P(RanksTrainAsOne, FourStagesWithFewMicroBatches) {
  for (const char* schedule : {"gpipe", "1f1b", "interleaved", "zero-bubble"}) {
    for (const int micro_batches : {1, 3, 5}) {
      if (GetParam() == DeviceKind::kCuda && micro_batches != 3) continue;
      ExpectAsOneRank(Cat("model.layers=6 data.global_batch=", micro_batches), 4,
                      Cat("parallel.pipeline=4 parallel.schedule=", schedule));
    }
  }
}

TEST_P(RanksTrainAsOne, EachTokensLossAtRandomLayouts) {
  const auto losses = [&](int ranks, const std::string& words) {
    std::vector<double> all;
    OnRanks(ranks, [&](const World& world) {
      const auto trainer = Start(words + " data.valid=synthetic", world);
      const Mesh& mesh = trainer->job().mesh;
      trainer->Evaluate(RandomBatch(trainer->job(), world.rank()));
      const std::vector<float> own = trainer->TokenLosses();
      all.resize(own.size() * mesh.data);
      std::ranges::copy(own, &all[own.size() * mesh.DataIndex(world.rank())]);
      all = world.SumEach(all);
    });
    return Everyone().is_root() ? all : std::vector<double>();
  };
  if (Everyone().size() < 2) GTEST_SKIP() << "needs 2 ranks";
  for (int seed = 0; seed < Draws(GetParam() == DeviceKind::kCpu ? 16 : 3); ++seed) {
    const Draw draw = DrawJob(seed, Everyone().size());
    SCOPED_TRACE(draw.model + " " + draw.layout);
    const std::vector<double> got = losses(draw.ranks, draw.model + " " + draw.layout);
    EXPECT_THAT(got, testing::Pointwise(testing::DoubleNear(1e-4), losses(1, draw.model)));
    EXPECT_TRUE(got.empty() || std::ranges::max(got) > 1);
  }
}

TEST_P(RanksTrainAsOne, InValidation) {
  const auto loss = [&](int ranks, const std::string& layout) {
    double mean = 0;
    OnRanks(ranks, [&](const World& world) {
      const auto trainer =
          Start(Cat(kGpt2, "data.valid=synthetic data.micro_batch=4 ", layout), world);
      mean = trainer->Evaluate(RandomBatch(trainer->job(), world.rank())).mean();
    });
    return Everyone().is_root() ? mean : 0;
  };
  const double got = loss(8,
                          "parallel.pipeline=2 parallel.schedule=interleaved parallel.context=2 "
                          "parallel.tensor=2 parallel.sequence=true");
  if (!IsSkipped()) {
    EXPECT_NEAR(got, loss(1, ""), 1e-6);
  }
}

}  // namespace
}  // namespace lockstep::test
