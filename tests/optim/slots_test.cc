#include "checkpoint/state_slices.h"
#include "kernels/elementwise.h"
#include "tests/checkpoint/saving.h"

namespace lockstep::test {
namespace {

// Sums the gradients of the blocks' linears in the last of three slots, and leaves their weights
// be.
class Tally : public Optimizer {
 public:
  Tally() : Optimizer({{"spare"}, {"narrow", DType::kBf16}, {"sum"}}) {}

  bool Takes(const LogicalTensor& tensor) const override {
    return tensor.use == LogicalTensor::kHidden;
  }
  Instruction Step(const Trainable& state, const UpdateInputs& /*in*/) const override {
    return Instruction::Of(kernels::Copy{state.gradients, state.slots[2], /*accumulate=*/true});
  }
};

class RanksSlots : public Saving {
 protected:
  ~RanksSlots() override { Optimizers()["muon"] = muon_; }

  OptimizerFactory muon_ = std::exchange(
      Optimizers()["muon"], [](const OptimizerSettings&, DType) -> std::unique_ptr<Optimizer> {
        return std::make_unique<Tally>();
      });
};
LS_ON_BOTH_DEVICES(RanksSlots);

// With experts, a bucket holds attention's matrices, which have the slots, and a router, which has
// not.
TEST_P(RanksSlots, OfANewOptimizerAreShardedOffloadedSavedAndRestored) {
  const std::string model = "optimizer.name=muon model.experts=4 ";
  const StateView sums = [](const Trainable& t) {
    return t.slots.size() == 3 ? t.slots[2] : Tensor{};
  };
  std::map<std::string, std::vector<float>> gradients;
  OnRanks(3, [&](const World& world) {
    const auto trainer = Start(model + "parallel.zero=3 memory.offload=optimizer", world);
    gradients = OneStep(*trainer, RandomBatch(trainer->job(), world.rank())).gradients;
    Save(*trainer, world, 1);
  });
  if (IsSkipped()) return;
  OnRanks(4, [&](const World& world) {
    const auto trainer = Start(model + "parallel.tensor=2 parallel.zero=1", world);
    Checkpoint checkpoint = Must(Checkpoint::Open(checkpoints_.PathOf(1), world));
    EXPECT_EQ(trainer->Restore(checkpoint, /*with_optimizer=*/true), OkStatus());
    for (const auto& [name, values] : GatherAll(*trainer, sums)) {
      if (name.ends_with("_proj.weight")) {
        EXPECT_EQ(values, gradients[name]) << name;
      }
    }
  });
}

std::vector<std::string> ArraysEndingIn(const std::string& words, const std::string& tensor) {
  std::vector<std::string> names;
  for (const Array& array : ArraysOf(Compile(Must(SmallJob(words, 1)), 0).state)) {
    const size_t at = array.name.find("layers.0." + tensor);
    if (at != std::string::npos) names.push_back(array.name.substr(at + 9 + tensor.size()));
  }
  return names;
}

TEST(Slots, AreOnlyThoseThatATensorsOptimizerDeclares) {
  using testing::ElementsAre;
  const std::string muon = "optimizer.name=muon model.experts=4 model.router_bias=true ";
  EXPECT_THAT(ArraysEndingIn(muon, "self_attn.q_proj.weight"), ElementsAre("", "/exp_avg"));
  EXPECT_THAT(ArraysEndingIn(muon, "block_sparse_moe.gate.weight"),
              ElementsAre("", "/exp_avg", "/exp_avg_sq"));
  EXPECT_THAT(ArraysEndingIn(muon, "block_sparse_moe.gate.e_score_correction_bias"),
              ElementsAre(""));

  // Two blocks of attention, each 3,072 weights, and of four experts, each 4,608, keep one moment
  // less.
  const auto bytes = [](const std::string& words) {
    return Compile(Must(SmallJob(words, 1)), 0).program.Bytes(Role::kOptimizer);
  };
  EXPECT_EQ(bytes(muon + "optimizer.name=adamw") - bytes(muon), 4 * 2 * (3072 + 4 * 4608));
}

}  // namespace
}  // namespace lockstep::test
