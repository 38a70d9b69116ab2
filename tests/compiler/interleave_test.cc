#include "compiler/passes/ordering.h"
#include "tests/support/training.h"

namespace lockstep::test {
namespace {

constexpr const char* kDense =
    "model.from=llama3-8b model.hidden=0 model.ffn=0 parallel.tensor=4 parallel.sequence=true ";
constexpr const char* kSparse = "model.from=qwen3-30b-a3b model.hidden=0 parallel.expert=16 ";

Program Large(const std::string& words, int ranks) {
  const Job job = Must(SmallJob(Cat("model.layers=8 model.vocab=256 data.seq_len=4096 "
                                    "run.precision=bf16 parallel.ranks_per_node=8 ",
                                    words),
                                ranks, DeviceKind::kCuda));
  return Compile(job, 0).program;
}

// Of the bytes of a forward pass's collectives, the share that travels beside another micro-batch's
// GEMMs.
double HiddenByOthers(const Program& program, int micro_batch) {
  const Routine& routine = program[kGradients];
  const std::vector<int> completions = Completions(routine);
  double hidden = 0;
  double all = 0;
  for (int at = 0; at < std::ssize(routine); ++at) {
    if (!routine[at].communicates() || routine[at].origin.micro_batch != micro_batch) continue;
    if (routine[at].origin.phase != Phase::kForward) continue;
    const auto is_cover = [&](const Instruction& i) {
      return i.kernel && i.kernel->flops() > 0 && i.origin.micro_batch != micro_batch;
    };
    const double bytes = routine[at].LikelyBytes(program.buffers);
    all += bytes;
    if (std::any_of(routine.begin() + at, routine.begin() + completions[at], is_cover))
      hidden += bytes;
  }
  return hidden / all;
}

TEST(InterleavedPasses, HideMostOfEachOthersCollectives) {
  for (const auto& [words, ranks] :
       {std::pair{Cat(kDense, "data.global_batch=8"), 4},
        {Cat(kSparse, "data.global_batch=128"), 16},
        {Cat(kDense, "data.global_batch=8 parallel.pipeline=2 parallel.schedule=interleaved"), 8},
        {Cat(kSparse, "data.global_batch=128 parallel.pipeline=2 parallel.schedule=dualpipev"),
         32}}) {
    EXPECT_EQ(HiddenByOthers(Large(words, ranks), 4), 0) << words;
    EXPECT_GT(HiddenByOthers(Large(words + " parallel.overlap_passes=on", ranks), 4), 0.5) << words;
  }
}

TEST(InterleavedPasses, HoldFarLessThanTwoMicroBatches) {
  const std::string words =
      Cat(kDense, "model.layers=16 data.global_batch=4 parallel.overlap_passes=");
  EXPECT_LT(Large(words + "on", 4).Bytes(Role::kPassing),
            Large(words + "off", 4).Bytes(Role::kPassing) * 5 / 4);
}

TEST(InterleavedPasses, GatherWeightsNoMoreOften) {
  const auto gathers = [](const char* passes) {
    const std::string words = "parallel.tensor=2 parallel.zero=3 parallel.overlap_passes=";
    return Count(Compile(Must(SmallJob(words + passes, 4)), 0).program[kGradients], "all_gather");
  };
  EXPECT_EQ(gathers("on"), gathers("off"));
}

TEST(InterleavedPasses, NeedAScheduleThatPairsThem) {
  EXPECT_TRUE(
      Refused(SmallJob("parallel.pipeline=2 parallel.schedule=zbv parallel.overlap_passes=on", 2),
              {"parallel.overlap_passes", "zbv"}));
}

using RanksInterleaved = Training;
LS_ON_BOTH_DEVICES(RanksInterleaved);

TEST_P(RanksInterleaved, PassesChangeNoBit) {
  for (const char* layout : {"parallel.tensor=2 parallel.sequence=true run.precision=fp8",
                             "model.experts=4 parallel.expert=2 parallel.expert_slices=2 "
                             "memory.expert_rows=1 parallel.zero=3"}) {
    const std::string words = Cat(
        layout,
        " data.micro_batch=3 data.global_batch=18 run.deterministic=true parallel.overlap_passes=");
    EXPECT_TRUE(Train(2, words + "on").gradients == Train(2, words + "off").gradients) << layout;
  }
}

TEST_P(RanksInterleaved, EachScheduleFindsOneRanksGradients) {
  const std::string tied = Cat(kGpt2, "model.layers=4 data.micro_batch=2");
  const std::string sparse =
      "model.layers=4 model.experts=4 model.expert_ffn=16 data.global_batch=10";
  for (const char* schedule :
       {"zbv", "dualpipev parallel.overlap_passes=on", "interleaved parallel.overlap_passes=on"}) {
    const std::string pipeline = Cat(" parallel.pipeline=2 parallel.schedule=", schedule);
    ExpectAsOneRank(tied, 2, pipeline);
    ExpectAsOneRank(sparse, 4, "parallel.expert=2 parallel.zero=1 memory.expert_rows=1" + pipeline);
  }
}

}  // namespace
}  // namespace lockstep::test
