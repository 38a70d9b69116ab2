#include <algorithm>
#include <cmath>

#include "compiler/compile.h"
#include "model/mixers/linear_attention.h"
#include "model/sizes.h"
#include "tests/support/files.h"
#include "tests/support/training.h"

namespace lockstep::test {
namespace {

constexpr const char* kFewHeads = " model.heads=4 model.kv_heads=4 model.head_dim=8 ";

TEST(Hybrids, RefuseWhatTheirMixersCannotBe) {
  const auto refused = [](const std::string& words, std::initializer_list<const char*> naming,
                          int ranks = 1) {
    const StatusOr<Job> job = SmallJob(kFewHeads + words, ranks);
    for (const char* name : naming) EXPECT_TRUE(Refused(job, {name})) << words;
  };
  refused("model.linear_heads=4", {"model.linear_*", "Llama"});
  refused("model.from=qwen3.5-9b model.linear_heads=24", {"model.linear_key_heads (16)"});
  refused("model.from=qwen3.5-9b model.linear_key_dim=264", {"264", "256"});
  refused("model.from=kimi-linear-48b-a3b model.linear_key_dim=64",
          {"model.linear_key_dim", "KDA"});
  refused("model.from=kimi-linear-48b-a3b model.layers=4 model.rope_theta=100", {"no rotary"});
  refused("model.from=nemotron-h-8b model.mtp_layers=1", {"model.mtp_layers", "Nemotron-H"});
  refused(
      "model.from=nemotron-h-8b model.linear_heads=8 model.linear_key_heads=2 parallel.tensor=4",
      {"2 heads"}, 4);
}

TEST(Hybrids, RefuseAListOfBlocksThatDoesNotFit) {
  const Scratch dir;
  for (const char* list :
       {R"(["linear_attention"])", R"(["linear_attention", "sliding_attention"])", "7"}) {
    dir.Write("config.json",
              Cat(R"({"model_type": "qwen3_5_text", "num_hidden_layers": 2, "layer_types": )", list,
                  "}"));
    EXPECT_TRUE(Refused(ResolveModel({.from = dir.path()}), {"layer_types", "2 blocks"})) << list;
  }
}

TEST(Hybrids, ScaleTheirRecurrentHeadsWithTheirSize) {
  for (const char* preset : {"qwen3.5-9b", "kimi-linear-48b-a3b", "nemotron-h-8b"}) {
    const Model whole = Must(ResolveModel({.from = preset}));
    const double size = static_cast<double>(ParameterCounts::Of(whole).all) / 6;
    const Model small = Must(ResolveModel(Must(ScaleToSize({.from = preset}, size, {}))));
    const auto width_per_hidden = [](const Model& m) {
      return static_cast<double>(LinearAttentionOf(*m.spec)->Values().size()) /
             static_cast<double>(m.hidden);
    };
    EXPECT_LT(small.hidden, whole.hidden * 3 / 4) << preset;
    EXPECT_NEAR(width_per_hidden(small) / width_per_hidden(whole), 1, 0.2) << preset;
  }
}

// Each of the two blocks has three convolutions and a recurrence, which each gather once in a pass.
TEST(Hybrids, ARingSendsNothingThatGrowsWithTheSequenceAndNothingInAChain) {
  const auto gathered = [](int seq_len) {
    const Job job = Must(SmallJob(
        Cat("model.from=qwen3.5-9b", kFewHeads, "model.linear_heads=2 model.linear_key_heads=2 ",
            "parallel.context=4 data.global_batch=1 data.seq_len=", seq_len),
        4));
    const Program program = Compile(job, 1).program;
    std::vector<int64_t> bytes;
    for (const Instruction& i : program[kGradients]) {
      if (!i.meets_others() || i.group != Group::kContext) continue;
      EXPECT_EQ(i.collective, Collective::kAllGather);
      bytes.push_back(i.operands[0].tensor.bytes());
    }
    return bytes;
  };
  EXPECT_EQ(gathered(64).size(), 2 * 4 * 2);
  EXPECT_EQ(gathered(64), gathered(4096));
}

class HybridWeights : public Training {
 protected:
  std::map<std::string, std::vector<float>> InitialWeights(const std::string& words) {
    std::map<std::string, std::vector<float>> weights;
    OnRanks(1, [&](const World& world) {
      const auto trainer =
          Start(words + kFewHeads + "model.linear_heads=512 model.linear_head_dim=2", world);
      weights = GatherAll(*trainer, &Trainable::masters);
    });
    return weights;
  }

  // f of the values must fill the range evenly.
  static void ExpectUniform(const std::vector<float>& values, double (*f)(double), double low,
                            double high) {
    std::vector<double> shares(values.size());
    std::ranges::transform(values, shares.begin(),
                           [&](float x) { return (f(x) - low) / (high - low); });
    std::ranges::sort(shares);
    EXPECT_GE(shares.front(), -1e-4);
    EXPECT_LE(shares.back(), 1 + 1e-4);
    for (const size_t tenth : {1, 5, 9})
      EXPECT_NEAR(shares[shares.size() * tenth / 10], 0.1 * static_cast<double>(tenth), 0.08);
  }
};
LS_ON_BOTH_DEVICES(HybridWeights);

TEST_P(HybridWeights, StartAsPublished) {
  const auto exp = [](double x) { return std::exp(x); };
  const auto log_step = [](double x) { return std::log(std::log1p(std::exp(x))); };
  const auto qwen = InitialWeights("model.from=qwen3.5-9b model.linear_key_dim=2");
  ExpectUniform(qwen.at("model.layers.0.linear_attn.A_log"), exp, 0.01, 16);
  EXPECT_THAT(qwen.at("model.layers.0.linear_attn.dt_bias"), testing::Each(1));
  EXPECT_THAT(qwen.at("model.layers.0.linear_attn.norm.weight"), testing::Each(1));
  EXPECT_THAT(qwen.at("model.layers.0.input_layernorm.weight"), testing::Each(0));

  const auto kimi = InitialWeights("model.from=kimi-linear-48b-a3b model.layers=1");
  ExpectUniform(kimi.at("model.layers.0.self_attn.A_log"), exp, 1, 16);
  ExpectUniform(kimi.at("model.layers.0.self_attn.dt_bias"), log_step, std::log(1e-3),
                std::log(0.1));

  const auto nemotron = InitialWeights("model.from=nemotron-h-8b model.linear_key_dim=2");
  const std::string mixer = "backbone.layers.0.mixer.";
  EXPECT_NEAR(nemotron.at(mixer + "A_log")[99], std::log(100), 1e-5);
  EXPECT_THAT(nemotron.at(mixer + "D"), testing::Each(1));
  ExpectUniform(nemotron.at(mixer + "dt_bias"), log_step, std::log(1e-3), std::log(0.1));
  const double bound = 1 / std::sqrt(512 * 2 * 2);
  ExpectUniform(
      nemotron.at(mixer + "out_proj.weight"), [](double x) { return x; }, -bound, bound);
}

}  // namespace
}  // namespace lockstep::test
