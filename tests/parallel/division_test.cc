#include "compiler/compile.h"
#include "compiler/passes/ordering.h"
#include "compiler/tokens.h"
#include "tests/support/files.h"
#include "tests/support/jobs.h"

// What the Programs of Llama 3 8B show about how its work is divided.
namespace lockstep::test {
namespace {

struct Load {
  double weights = 0;
  double activations = 0;
  double flops = 0;
};

Job Llama(int ranks, const std::string& layout) {
  return Must(
      SmallJob("model.from=llama3-8b model.layers=0 model.hidden=0 model.ffn=0 model.vocab=0 "
               "data.seq_len=8192 data.global_batch=8 run.precision=bf16 memory.loss_chunk=512 " +
                   layout,
               ranks, DeviceKind::kCuda));
}

Load LoadOf(int ranks, const std::string& layout, int rank = 0) {
  const Program program = Compile(Llama(ranks, layout), rank).program;
  return {static_cast<double>(program.Bytes(Role::kWeights)),
          static_cast<double>(program.Bytes(Role::kPassing)), Flops(program[kGradients])};
}

// Every rank's load over one rank's must be within 3% of `share`.
void ExpectShare(int ranks, const std::string& layout, const Load& share) {
  const Load whole = LoadOf(1, "");
  for (int rank = 0; rank < ranks; ++rank) {
    SCOPED_TRACE(Cat(layout, " on rank ", rank));
    const Load own = LoadOf(ranks, layout, rank);
    EXPECT_NEAR(own.weights / whole.weights / share.weights, 1, 0.03);
    EXPECT_NEAR(own.activations / whole.activations / share.activations, 1, 0.03);
    EXPECT_NEAR(own.flops / whole.flops / share.flops, 1, 0.03);
  }
}

// What a block saves of a token, in elements: two residuals and two norms' outputs; q, k, v and the
// attention's output; gate, up and their product.
constexpr double kResiduals = 2 * 4096;
constexpr double kNormed = 2 * 4096;
constexpr double kHeads = 2 * 4096 + 2 * 1024;
constexpr double kFfn = 14336;
constexpr double kSaved = kResiduals + kNormed + kHeads + 3 * kFfn;

TEST(Division, OverDataRanks) { ExpectShare(4, "", {1, 1, 0.25}); }

TEST(Division, OverTensorRanks) {
  ExpectShare(4, "parallel.tensor=4",
              {0.25, (kResiduals + kNormed + (kHeads + 3 * kFfn) / 4) / kSaved, 0.25});
}

TEST(Division, OverSequenceRanks) {
  // No block saves all tokens of a value, but the one at work has them for an input, an output and
  // their gradients.
  constexpr double kGathered = 4 * 4096 / (32 * kSaved);
  ExpectShare(4, "parallel.tensor=4 parallel.sequence=true", {0.25, 0.25 + kGathered, 0.25});
}

// Equal FLOPs on all ranks show that the ring is causally balanced.
TEST(Division, OverContextRanks) {
  ExpectShare(4, "parallel.context=4", {1, 0.25, 0.25});
  // Ulysses saves the attention's output in both arrangements.
  ExpectShare(4, "parallel.context=4 parallel.context_mode=ulysses",
              {1, (1 + 4096 / kSaved) / 4, 0.25});
}

TEST(Division, OverStages) {
  const Load whole = LoadOf(1, "");
  const std::vector<int64_t> blocks = Llama(4, "parallel.pipeline=4").settings.parallel.layers;
  EXPECT_EQ(blocks, (std::vector<int64_t>{8, 9, 9, 6}));  // the head costs about two blocks
  Load sum;
  for (int stage = 0; stage < 4; ++stage) {
    const Load own = LoadOf(4, "parallel.pipeline=4", stage);
    const double held = static_cast<double>((4 - stage) * blocks[stage]) / 32;
    EXPECT_NEAR(own.activations / whole.activations, held, 0.03);
    EXPECT_NEAR(own.flops / whole.flops, 0.25, 0.02);
    sum = {sum.weights + own.weights, 0, sum.flops + own.flops};
  }
  EXPECT_EQ(sum.weights, whole.weights);
  EXPECT_EQ(sum.flops, whole.flops);
}

TEST(Division, ByRecomputation) {
  constexpr double kOfOneBlock = (kNormed + kFfn) / (32 * kSaved);
  ExpectShare(1, "memory.recompute=selective", {1, 1 - 31 * kOfOneBlock, 1});
  const Load whole = LoadOf(1, "");
  const Load full = LoadOf(1, "memory.recompute=full");
  // Each block's input, and one block with its gradients.
  EXPECT_LT(full.activations / whole.activations, 4096 / kSaved + 2.0 / 32);
  EXPECT_GT(full.flops / whole.flops, 1.2);
  EXPECT_LT(full.flops / whole.flops, 4.0 / 3);
}

// How many products or attentions run while each communication of `group` is under way.
std::vector<int> Cover(const std::string& layout, Group group, Phase phase) {
  const Routine routine =
      Compile(Llama(2, "model.layers=1 data.global_batch=1 " + layout), 0).program[kGradients];
  const std::vector<int> ends = Completions(routine);
  std::vector<int> cover;
  for (int at = 0; at < std::ssize(routine); ++at) {
    const Instruction& i = routine[at];
    if (!i.communicates() || i.group != group || i.origin.layer != 1 || i.origin.phase != phase)
      continue;
    cover.push_back(
        static_cast<int>(std::count_if(&routine[at], &routine[ends[at] - 1] + 1, [](auto& k) {
          return !k.communicates() && k.kernel->flops() > 0;
        })));
  }
  return cover;
}

TEST(Overlap, TheInputGradientsSumRunsBesideTheWeightGradient) {
  EXPECT_EQ(Cover("parallel.tensor=2", Group::kTensor, Phase::kInputGradient), (std::vector{1, 1}));
}

TEST(Overlap, OnlyOnePieceOfAGatherOrScatterIsExposed) {
  EXPECT_EQ(Cover("parallel.tensor=2 parallel.sequence=true parallel.tensor_pieces=2",
                  Group::kTensor, Phase::kForward),
            (std::vector{0, 1, 1, 0, 0, 1, 1, 0}));
}

TEST(Overlap, TheRingsTransfersRunBesideAttention) {
  EXPECT_EQ(Cover("parallel.context=2", Group::kContext, Phase::kForward), std::vector{3});
  EXPECT_EQ(Cover("parallel.context=2", Group::kContext, Phase::kInputGradient),
            (std::vector{3, 2, 0}));
}

TEST(Tokens, FarPositionsStayWholeNumbersUnderContextParallelism) {
  const Job job = Must(SmallJob("data.seq_len=131072 data.global_batch=1 parallel.context=2", 2));
  const Batch batch = RandomBatch(job, 0);
  const Program program = Compile(job, 0).program;
  const auto packed = PackTokens(job, program, batch);
  const auto positions =
      std::span(packed).subspan(program.io.input(tokens::kPosition).offset / 4, 65536);
  EXPECT_EQ(positions[257], 257);
  EXPECT_EQ(positions.back(), 131071);
  EXPECT_EQ(packed[65535], batch.ids.back());
}

}  // namespace
}  // namespace lockstep::test
