#include "optim/groups.h"

#include <set>

#include "plan/budget.h"
#include "plan/estimate.h"
#include "tests/plan/planning.h"
#include "tests/support/draws.h"
#include "tests/support/training.h"

namespace lockstep::test {
namespace {

std::string Freezing(const std::vector<std::string>& globs) {
  return Cat(" optimizer.groups=[{frozen=true,match='", Join(globs, "'},{frozen=true,match='"),
             "'}] ");
}

using ParameterGroups = Training;
LS_ON_BOTH_DEVICES(ParameterGroups);

// Without clipping, a tensor's first update does not depend on how the others are trained.
TEST_P(ParameterGroups, GivePartsOfFusedWeightsTheirOwnRateAndDecay) {
  const std::string groups =
      "optimizer.groups=[{match='*.0.self_attn.k_proj.*',lr_scale=4,weight_decay=3},"
      "{match='*.experts.1.w1.*',lr_scale=4,weight_decay=3},{match='*.experts.[12].*',frozen=true}"
      "]";
  for (const char* optimizer : {"name=adamw", "moments=bf16", "name=muon"}) {
    for (const char* precision : {"fp32", "bf16", "fp8"}) {
      if (precision == std::string("fp8") && !device_->HasFp8()) continue;
      const std::string model =
          Cat("model.experts=4 data.seq_len=16 data.global_batch=2 optimizer.clip=0 "
              "run.deterministic=true optimizer.",
              optimizer, " run.precision=", precision, " ");
      SCOPED_TRACE(model);
      OnRanks(1, [&](const World& world) {
        const auto weights_after = [&](const std::string& words, double lr) {
          const auto trainer = Start(model + words, world);
          trainer->ComputeGradients(RandomBatch(trainer->job(), 0));
          trainer->Update(1, lr);
          return GatherAll(*trainer, &Trainable::masters);
        };
        const auto unmoved = weights_after("", 0);
        const auto usual = weights_after("", 0.01);
        const auto faster = weights_after("optimizer.weight_decay=3", 0.04);
        for (const auto& entry : weights_after(groups, 0.01)) {
          const std::string& name = entry.first;
          const auto has = [&name](const char* part) {
            return name.find(part) != std::string::npos;
          };
          const auto& expected = has("0.self_attn.k_proj") || has("experts.1.w1") ? faster
                                 : has("experts.1") || has("experts.2")           ? unmoved
                                                                                  : usual;
          EXPECT_THAT(entry.second, testing::Pointwise(testing::FloatNear(1e-6), expected.at(name)))
              << name;
        }
      });
    }
  }
}

using RanksFreezing = Training;
LS_ON_BOTH_DEVICES(RanksFreezing);

// What a step would find if nothing were frozen, less the frozen tensors' gradients.
Outcome WithoutFrozen(Outcome unfrozen, const Job& job) {
  double squares = 0;
  for (const LogicalTensor& tensor : job.model.graph->tensors) {
    for (float& value : unfrozen.gradients[tensor.name]) {
      if (GroupOf(tensor, job.settings.optimizer.groups).frozen) value = 0;
      squares += double{value} * value;
    }
  }
  unfrozen.result.grad_norm = std::sqrt(squares);
  return unfrozen;
}

TEST_P(RanksFreezing, KeepsTheOtherGradientsAndTheMetricsAtRandomLayouts) {
  if (Everyone().size() < 2) GTEST_SKIP() << "needs 2 ranks";
  for (int seed = 2000, left = Draws(GetParam() == DeviceKind::kCpu ? 14 : 4); left > 0; ++seed) {
    const Draw draw = DrawJob(seed, Everyone().size());
    if (draw.model.find("frozen") == std::string::npos) continue;
    --left;
    AllowingForATie(draw.model + " log.layer_norms=false", [&](const std::string& model) {
      SCOPED_TRACE(Cat(draw.ranks, " ranks: ", model, " ", draw.layout));
      const Outcome got = Train(draw.ranks, model + " " + draw.layout);
      const Outcome unfrozen = Train(1, model + " optimizer.groups=[]");
      if (Everyone().is_root())
        ExpectSameTraining(got, WithoutFrozen(unfrozen, Must(SmallJob(model, 1))), 1e-4);
    });
  }
}

// The first stage has no backward pass, and its routers' biases must still move unless frozen.
TEST_P(RanksFreezing, OfAWholeStageMovesOnlyTheBiasThatIsLeftOut) {
  const std::string model =
      "model.experts=4 model.layers=3 model.router_bias_rate=0.1 model.router_aux_loss_coef=0.1 "
      "optimizer.groups=[{match='*.1.*correction_bias'},{match='*layers.[01].*',frozen=true},"
      "{match='*embed*',frozen=true}]";
  const std::string layout =
      " parallel.pipeline=2 parallel.layers=2,1 parallel.expert=2 parallel.zero=3 "
      "memory.recompute=full";
  ExpectAsOneRankLater(model, 4, layout);
  EXPECT_EQ(Train(1, model).result.metrics,
            Train(1, model + " optimizer.groups=[]").result.metrics);
  const Outcome got = Train(4, model + layout, nullptr, 2);
  for (const auto& [name, weights] : got.weights) {
    const bool moves = name.find("layers.2.") != std::string::npos || name == "model.norm.weight" ||
                       name == "lm_head.weight" ||
                       (name.starts_with("model.layers.1.") && name.ends_with("correction_bias"));
    EXPECT_EQ(weights != got.initial.at(name), moves) << name;
  }
}

TEST_P(RanksFreezing, PassesVerifyInBf16AndFp8) {
  const std::string job =
      "model.ffn=64 data.seq_len=32 data.micro_batch=6 parallel.tensor=2 parallel.sequence=true "
      "parallel.zero=3" +
      Freezing({"*embed*", "*.0.input_*", "*k_proj*", "*.1.mlp.up_*"});
  EXPECT_EQ(VerdictOf(4, job + "run.precision=bf16"), "");
  if (Everyone().Any(device_ && !device_->HasFp8())) return;
  EXPECT_EQ(VerdictOf(4, job + "run.precision=fp8"), "");
  EXPECT_EQ(
      VerdictOf(4, job +
                       "run.precision=fp8 run.fp8_scaling=block model.experts=2 parallel.expert=2" +
                       Freezing({"*k_proj*", "*layers.0.*experts*", "*layers.1.*experts.1.w3*"})),
      "");
}

TEST(Freezing, APartOfAFusedWeightTakesNoGradientStateTrafficOrGemm) {
  const auto plan = [](const std::string& groups) {
    return PlanOn(
        Must(FindCluster("dgx-h100")),
        SettingsOf("model.from=llama3-8b model.layers=2 plan.gpus=2 parallel.zero=1" + groups));
  };
  const Plan all = plan("");
  const Plan some = plan(Freezing({"*.k_proj.weight"}));
  const auto saved = [&](Role role) {
    return all.largest().by_role[static_cast<int>(role)] -
           some.largest().by_role[static_cast<int>(role)];
  };
  const int64_t frozen = 2 * 1024 * 4096;
  EXPECT_EQ(saved(Role::kWeights), 0);
  EXPECT_EQ(saved(Role::kGradients), 4 * frozen);
  EXPECT_EQ(saved(Role::kOptimizer), 8 * frozen / 2);
  // Each of two ranks sends half of the f32 gradient, and half of the new bf16 weights.
  EXPECT_EQ(all.sent.within_node - some.sent.within_node, (4 + 2) * frozen);
  EXPECT_EQ(all.job.FlopsPerToken() - some.job.FlopsPerToken(), 2 * frozen);
  EXPECT_EQ(Budget::Of(all).checkpoint_bytes - Budget::Of(some).checkpoint_bytes, 8 * frozen);
}

TEST(Freezing, TheFirstBlocksLeavesThemOnlyAForwardPass) {
  const Job job =
      Must(SmallJob("model.layers=4 memory.recompute=full" + Freezing({"*embed*", "*.[01].*"}), 1));
  std::set<int> layers;
  for (const Instruction& i : Compile(job, 0).program[kGradients]) {
    if (i.origin.phase == Phase::kInputGradient || i.origin.phase == Phase::kWeightGradient)
      layers.insert(i.origin.layer);
  }
  EXPECT_THAT(layers, testing::ElementsAre(3, 4, 5));
}

TEST(Freezing, CountsInTheSearchsEstimateOfMemory) {
  const ClusterSpec spec = Must(FindCluster("dgx-h100"));
  const auto fullness = [&](const std::string& groups) {
    const Settings s = SettingsOf("model.from=llama3-8b plan.gpus=1 data.global_batch=1" + groups);
    const Model model = Must(ResolveModel(s.model));
    const Hardware hardware = Must(HardwareOf(spec, s));
    return Estimator(model, hardware, spec)
        .Of(s, Must(ResolveJob(s, model, hardware)).mesh)
        .fullness;
  };
  EXPECT_GT(fullness(""), 1.5);
  EXPECT_LT(fullness(Freezing({"model.embed*", "*.?.*", "*.[12]?.*"})), 1);
}

TEST(Groups, MustMatchATensorAndLeaveOneToTrain) {
  EXPECT_TRUE(Refused(SmallJob(Freezing({"*.mlp.*", "k_proj"}), 1),
                      {"optimizer.groups", "`k_proj`", "model.layers.0.self_attn.k_proj.weight"}));
  EXPECT_TRUE(Refused(SmallJob("model.experts=2 model.router_bias_rate=0.1 optimizer.groups=["
                               "{match='*correction_bias'},{match='*',frozen=true}]",
                               1),
                      {"optimizer.groups", "whole model"}));
}

}  // namespace
}  // namespace lockstep::test
