#include "model/config.h"

#include <map>

#include "model/model.h"
#include "model/rope.h"
#include "tests/support/files.h"

namespace lockstep::test {
namespace {

StatusOr<ModelConfig> Read(const std::string& type, const std::string& fields) {
  const Scratch dir;
  dir.Write("config.json", Cat(R"({"model_type": ")", type, R"(", "hidden_size": 64,
      "num_attention_heads": 4, "num_hidden_layers": 2, )",
                               fields, "}"));
  return ResolveModel({.from = dir.path()});
}

std::vector<float> Frequencies(const std::string& fields) {
  return RopeFrequencies(Must(Read("llama", fields)).rope, 4);
}

// The counts are those that transformers gives for the published configurations.
TEST(Presets, HaveThePublishedParameterCounts) {
  const std::map<std::string, int64_t> counts = {
      {"gpt2-124m", 124'439'808},       {"gpt2-1.5b", 1'557'611'200},
      {"llama3-1b", 1'235'814'400},     {"llama3-3b", 3'212'749'824},
      {"llama3-8b", 8'030'261'248},     {"llama3-70b", 70'553'706'496},
      {"llama3-405b", 405'853'388'800}, {"qwen2.5-0.5b", 494'032'768},
      {"qwen2.5-7b", 7'615'616'512},    {"qwen3-0.6b", 596'049'920},
      {"qwen3-8b", 8'190'735'360}};
  for (const auto& [name, count] : counts) {
    const Graph graph = BuildGraph(Must(ResolveModel({.from = name})), DType::kF32, 1, 8);
    EXPECT_EQ(graph.ParameterCount(), count) << name;
  }
}

TEST(Presets, OverridesCarryDerivedSizesAlong) {
  const ModelConfig c = Must(ResolveModel({.from = "gpt2-124m", .hidden = 96, .heads = 3}));
  EXPECT_EQ(c.head_dim, 32);
  EXPECT_EQ(c.kv_heads, 3);
  EXPECT_TRUE(Refused(ResolveModel({.from = "tiny", .kv_heads = 3}), {"model.kv_heads (3)"}));
  EXPECT_TRUE(Refused(ResolveModel({.from = "gpt2-124M"}), {"nearest preset is gpt2-124m"}));
}

TEST(HuggingFaceConfig, ThreeSpellingsOfRopeAgree) {
  const std::vector<float> expected = {0.25F, 0.025F};
  EXPECT_EQ(Frequencies(R"("rope_theta": 100, "rope_scaling": {"type": "linear", "factor": 4})"),
            expected);
  EXPECT_EQ(
      Frequencies(R"("rope_theta": 1e2, "rope_scaling": {"rope_type": "linear", "factor": 4.0})"),
      expected);
  EXPECT_EQ(
      Frequencies(R"("rope_parameters": {"rope_type": "linear", "factor": 4, "rope_theta": 100})"),
      expected);
  EXPECT_EQ(Frequencies(R"("rope_theta": 100, "rope_scaling": null)"), (std::vector{1.F, 0.1F}));
}

TEST(HuggingFaceConfig, HeadDimIsReadAsTransformersReadsIt) {
  EXPECT_EQ(Must(Read("llama", R"("head_dim": null)")).head_dim, 16);
  EXPECT_EQ(Must(Read("llama", R"("head_dim": 24)")).head_dim, 24);
  EXPECT_EQ(Must(Read("qwen3", R"("num_key_value_heads": 2)")).head_dim, 128);
}

TEST(HuggingFaceConfig, Gpt2AsksForDropout) {
  const DropoutRates rates = Must(Read("gpt2", R"("attn_pdrop": 0.25)")).dropout;
  EXPECT_EQ(rates.attention, 0.25F);
  EXPECT_EQ(rates.residual, 0.1F);
}

TEST(HuggingFaceConfig, WhatCannotBeHonouredIsRefused) {
  EXPECT_TRUE(
      Refused(Read("llama", R"("rope_scaling": {"type": "yarn"})"), {"config.json", "yarn"}));
  EXPECT_TRUE(Refused(Read("llama", R"("hidden_act": "relu")"), {"hidden_act"}));
  EXPECT_TRUE(Refused(Read("llama", R"("num_local_experts": 8)"), {"num_local_experts"}));
  EXPECT_TRUE(Refused(Read("qwen3", R"("num_experts": 8)"), {"num_experts"}));
  EXPECT_TRUE(Refused(Read("qwen2", R"("layer_types": ["sliding_attention"])"), {"layer_types"}));
  EXPECT_TRUE(Refused(Read("qwen2", R"("use_sliding_window": true, "max_window_layers": 1)"),
                      {"use_sliding_window"}));
  EXPECT_TRUE(Refused(Read("gpt2", R"("scale_attn_by_inverse_layer_idx": true)"), {"scale_attn"}));
  EXPECT_TRUE(Refused(Read("bert", R"("a": 1)"), {"model_type", "bert"}));
  EXPECT_TRUE(Refused(Read("llama", R"("vocab_size": "many")"), {"vocab_size"}));
  EXPECT_TRUE(Refused(Read("llama", R"("vocab_size": )"), {"not valid JSON"}));
  EXPECT_TRUE(Refused(Read("llama", R"("a": )" + std::string(100000, '[')), {"32 deep"}));
}

}  // namespace
}  // namespace lockstep::test
