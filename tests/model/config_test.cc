#include <map>
#include <tuple>

#include "model/find.h"
#include "model/hf/common_fields.h"
#include "model/hf/hf_config.h"
#include "model/hf/hf_export.h"
#include "tests/support/files.h"

namespace lockstep::test {
namespace {

StatusOr<Model> Read(const std::string& type, const std::string& fields) {
  const Scratch dir;
  dir.Write("config.json", Cat(R"({"model_type": ")", type, R"(", "hidden_size": 64,
      "num_attention_heads": 4, "num_hidden_layers": 2, )",
                               fields, "}"));
  return ResolveModel({.from = dir.path()});
}

AttentionSpec AttentionIn(const StatusOr<Model>& model) {
  return Must(model).spec->parts.Get<AttentionSpec>(kFullAttention);
}

// The blocks that have the part.
std::vector<int64_t> BlocksWith(const std::string& part, const ModelCard& model) {
  std::vector<int64_t> blocks;
  for (const BlockSpec& block : model.spec->blocks) {
    if (block.mixer.part == part || block.feed_forward.part == part) blocks.push_back(block.index);
  }
  return blocks;
}

std::vector<float> Frequencies(const std::string& fields) {
  return AttentionIn(Read("llama", fields)).rope->OptionsFor(4).frequencies;
}

// The counts are those that transformers gives for the published configurations.
TEST(Presets, HaveThePublishedParameterCounts) {
  const std::map<std::string, int64_t> counts = {{"gpt2-124m", 124'439'808},
                                                 {"gpt2-1.5b", 1'557'611'200},
                                                 {"llama3-1b", 1'235'814'400},
                                                 {"llama3-3b", 3'212'749'824},
                                                 {"llama3-8b", 8'030'261'248},
                                                 {"llama3-70b", 70'553'706'496},
                                                 {"llama3-405b", 405'853'388'800},
                                                 {"qwen2.5-0.5b", 494'032'768},
                                                 {"qwen2.5-7b", 7'615'616'512},
                                                 {"qwen3-0.6b", 596'049'920},
                                                 {"qwen3-8b", 8'190'735'360},
                                                 {"mixtral-8x7b", 46'702'792'704},
                                                 {"qwen3-30b-a3b", 30'532'122'624},
                                                 {"qwen3-235b-a22b", 235'093'634'560},
                                                 {"mistral-7b", 7'248'023'552},
                                                 {"smollm3-3b", 3'075'098'624},
                                                 {"olmo3-7b", 7'298'011'136},
                                                 {"olmo3-32b", 32'233'522'176},
                                                 {"gemma3-270m", 268'098'176},
                                                 {"gemma3-1b", 999'885'952},
                                                 {"gemma3-4b", 3'880'263'168},
                                                 {"gemma3-12b", 11'766'034'176},
                                                 {"gemma3-27b", 27'009'346'304},
                                                 {"qwen1.5-moe-a2.7b", 14'315'784'192},
                                                 {"qwen2-57b-a14b", 57'408'658'944},
                                                 {"gpt-oss-20b", 20'914'757'184},
                                                 {"gpt-oss-120b", 116'829'156'672},
                                                 {"glm4.5-air", 106'852'251'264},
                                                 {"glm4.5", 352'797'829'024},
                                                 {"deepseek-v3", 671'026'419'200},
                                                 {"kimi-k2", 1'026'408'232'448},
                                                 {"qwen3.5-0.8b", 752'393'024},
                                                 {"qwen3.5-2b", 1'881'825'088},
                                                 {"qwen3.5-4b", 4'205'751'296},
                                                 {"qwen3.5-9b", 8'953'803'264},
                                                 {"qwen3.5-27b", 26'895'998'464},
                                                 {"qwen3.5-35b-a3b", 34'660'610'688},
                                                 {"qwen3.5-122b-a10b", 122'111'526'912},
                                                 {"qwen3.5-397b-a17b", 396'346'350'336},
                                                 {"qwen3-next-80b-a3b", 79'674'391'296},
                                                 {"kimi-linear-48b-a3b", 49'122'681'728},
                                                 {"nemotron-h-8b", 8'100'852'736},
                                                 {"nemotron3-nano-30b-a3b", 31'577'940'288}};
  for (const auto& [name, count] : counts) {
    const Model model = Must(ResolveModel({.from = name}));
    int64_t sum = 0;
    for (const LogicalTensor& tensor : model.graph->tensors) sum += tensor.size();
    EXPECT_EQ(sum, count) << name;
  }
}

TEST(Presets, ReadBackFromTheirExportAsTheSameModel) {
  for (const std::string& name : PresetNames()) {
    const ModelCard model = Must(FindModel(name));
    const std::string config = Must(HuggingFaceFiles(model, {64})).at("config.json");
    EXPECT_EQ(Must(ParseHuggingFaceConfig(config, name)).Describe(), model.Describe());
  }
}

TEST(Presets, RefuseSizesThatNoFamilyCanState) {
  EXPECT_TRUE(
      Refused(ResolveModel({.from = "gpt2-124m", .kv_heads = 4}), {"GPT-2", "model.kv_heads=4"}));
  EXPECT_TRUE(
      Refused(ResolveModel({.from = "gpt2-124m", .head_dim = 8}), {"GPT-2", "model.head_dim=8"}));
  EXPECT_TRUE(Refused(ResolveModel({.from = "gpt2-124m", .heads = 5}), {"GPT-2", "model.heads"}));
}

TEST(HuggingFaceConfig, FurtherBlocksGoOnWithThePattern) {
  const Scratch dir;
  dir.Write("config.json", R"({"model_type": "mistral", "num_hidden_layers": 4, "layer_types":
      ["sliding_attention", "full_attention", "sliding_attention", "full_attention"]})");
  EXPECT_THAT(BlocksWith(kFullAttention, Must(ResolveModel({.from = dir.path(), .layers = 7}))),
              testing::ElementsAre(1, 3, 5));
}

TEST(Presets, OverridesCarryDerivedSizesAlong) {
  const AttentionSpec c =
      AttentionIn(ResolveModel({.from = "gpt2-124m", .hidden = 96, .heads = 3}));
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

TEST(HuggingFaceConfig, RopeFieldsRankAsInTransformers) {
  EXPECT_EQ(Frequencies(R"("rope_scaling": {}, "rope_parameters": {"rope_theta": 100})"),
            (std::vector{1.F, 0.1F}));
  const AttentionSpec c = AttentionIn(Read("llama", R"("original_max_position_embeddings": 32,
      "rope_scaling": {"rope_type": "llama3", "factor": 8, "original_max_position_embeddings": 64})"));
  EXPECT_EQ(c.rope->original_positions, 32);
}

TEST(HuggingFaceConfig, AWindowIsReadAndWrittenAsEachClassHasIt) {
  const std::vector<std::tuple<std::string, std::string, int64_t, std::vector<int64_t>>> cases = {
      {"mistral", R"("a": 1)", 4096, {}},
      {"mistral", R"("sliding_window": null)", 0, {}},
      {"mistral", R"("layer_types": ["sliding_attention", "full_attention"])", 4096, {1}},
      {"mixtral", R"("sliding_window": 64)", 64, {}},
      {"qwen2", R"("sliding_window": 64, "max_window_layers": 0)", 0, {}},
      {"qwen2", R"("use_sliding_window": true)", 0, {}},
      {"qwen3", R"("use_sliding_window": true, "max_window_layers": 1)", 4096, {0}},
      {"qwen3_moe", R"("use_sliding_window": true, "sliding_window": 64)", 64, {}}};
  for (const auto& [type, fields, window, full_layers] : cases) {
    SCOPED_TRACE(Cat(type, " ", fields));
    Model model = Must(Read(type, fields + R"(, "num_key_value_heads": 2)"));
    model.folder.clear();
    const std::string text = Must(HuggingFaceFiles(model, {8})).at("config.json");
    for (const ModelCard& c : {ModelCard(model), Must(ParseHuggingFaceConfig(text, ""))}) {
      ASSERT_EQ(HasWindow(*c.spec), window > 0);
      if (window == 0) continue;
      EXPECT_EQ(c.spec->parts.Get<AttentionSpec>(kSlidingAttention).window, window);
      EXPECT_EQ(BlocksWith(kFullAttention, c), full_layers);
    }
  }
}

TEST(HuggingFaceConfig, OneExpertIsWeightedByItsScoreUnlessTheModelCameOtherwise) {
  const auto normalizes = [](const ModelSettings& s) {
    return Must(ResolveModel(s)).routers[0].options.normalize;
  };
  EXPECT_FALSE(normalizes({.from = "tiny", .experts = 4, .top_k = 1}));
  EXPECT_FALSE(normalizes({.from = "mixtral-8x7b", .top_k = 1}));
  EXPECT_TRUE(normalizes({.from = "tiny", .experts = 4}));
  const Scratch dir;
  dir.Write("config.json", R"({"model_type": "mixtral", "num_experts_per_tok": 1})");
  EXPECT_FALSE(normalizes({.from = dir.path()}));
  EXPECT_FALSE(normalizes({.from = dir.path(), .top_k = 1}));
  std::filesystem::copy("tests/reference/mixtral/model.safetensors", dir.path());
  EXPECT_TRUE(normalizes({.from = dir.path(), .top_k = 1}));
}

TEST(Presets, TakeARotaryBaseIfTheyHaveOne) {
  EXPECT_EQ(AttentionIn(ResolveModel({.from = "tiny", .rope_theta = 5e5})).rope->theta, 5e5);
  EXPECT_TRUE(Refused(ResolveModel({.from = "gpt2-124m", .rope_theta = 5e5}),
                      {"model.rope_theta", "GPT-2"}));
  EXPECT_TRUE(Refused(ResolveModel({.from = "tiny", .rope_theta = 0.5}), {"model.rope_theta"}));
}

TEST(HuggingFaceConfig, HeadDimIsReadAsTransformersReadsIt) {
  EXPECT_EQ(Must(Read("llama", R"("head_dim": null)")).head_dim, 16);
  EXPECT_EQ(Must(Read("llama", R"("head_dim": 24)")).head_dim, 24);
  EXPECT_EQ(Must(Read("qwen3", R"("num_key_value_heads": 2)")).head_dim, 128);
}

TEST(HuggingFaceConfig, ExpertsAreReadAsTransformersReadsThem) {
  for (const std::string key : {"num_experts", "num_local_experts"}) {
    const Model c = Must(Read("qwen3_moe", Cat('"', key, R"(": 12, "decoder_sparse_step": 2)")));
    EXPECT_EQ(c.routers[0].options.experts, 12);
    EXPECT_EQ(c.head_dim, 16);
    EXPECT_FALSE(c.routers[0].options.normalize);
    EXPECT_EQ(BlocksWith(kMlp, c), std::vector<int64_t>{0});
  }
  const Model mixtral = Must(Read("mixtral", R"("num_key_value_heads": 2)"));
  EXPECT_EQ(AttentionIn(mixtral).rope->theta, 1e6);
  EXPECT_EQ(mixtral.routers[0].options.balance_weight, 0.001);
  EXPECT_TRUE(Refused(Read("mixtral", R"("router_jitter_noise": 0.1)"), {"router_jitter_noise"}));
  EXPECT_TRUE(Refused(Read("qwen3_moe", R"("mlp_only_layers": ["a"])"), {"mlp_only_layers"}));
  EXPECT_TRUE(Refused(Read("qwen3_moe", R"("num_experts": 2)"), {"model.top_k (8)"}));
  EXPECT_TRUE(Refused(ResolveModel({.from = "gpt2-124m", .experts = 4}), {"GPT-2"}));
  EXPECT_TRUE(Refused(ResolveModel({.from = "tiny", .top_k = 4}), {"model.experts"}));
}

TEST(HuggingFaceConfig, AChangedModelIsWrittenUnderATypeThatMeansIt) {
  const std::vector<std::pair<ModelSettings, std::string>> cases = {
      {{.from = "llama3-1b", .window = 4}, "mistral"},
      {{.from = "llama3-1b", .experts = 4, .expert_ffn = 64}, "mixtral"},
      {{.from = "qwen3-30b-a3b", .dense_layers = 2}, "qwen3_moe"},
      {{.from = "mixtral-8x7b", .dense_layers = 1}, "lockstep_moe"},
      {{.from = "qwen2.5-7b", .experts = 4}, "lockstep_moe"},
      {{.from = "qwen3-30b-a3b", .shared_experts = 1}, "lockstep_moe"},
      {{.from = "qwen3-30b-a3b", .router = RouterScore::kSigmoid}, "lockstep_moe"},
      {{.from = "mixtral-8x7b", .router_bias_rate = 0.1}, "lockstep_moe"},
      {{.from = "qwen3-30b-a3b",
        .shared_experts = 1,
        .router = RouterScore::kSigmoid,
        .router_bias_rate = 0.1},
       "glm4_moe"}};
  for (const auto& [settings, type] : cases) {
    const Model model = Must(ResolveModel(settings));
    const std::string text = Must(HuggingFaceFiles(model, {8})).at("config.json");
    EXPECT_THAT(text, testing::HasSubstr(R"("model_type": ")" + type));
    EXPECT_EQ(Must(ParseHuggingFaceConfig(text, "")).Describe(), model.Describe());
  }
}

TEST(Presets, RefuseKeysForPartsThatTheyLack) {
  EXPECT_TRUE(Refused(ResolveModel({.from = "deepseek-v3", .window = 4}), {"model.window"}));
  EXPECT_TRUE(Refused(ResolveModel({.from = "gpt2-124m", .window = 4}), {"GPT-2", "window=4"}));
  EXPECT_TRUE(Refused(ResolveModel({.from = "tiny", .kv_latent = 4}), {"model.kv_latent"}));
  EXPECT_TRUE(Refused(ResolveModel({.from = "deepseek-v3", .kv_heads = 4}), {"model.kv_heads"}));
  EXPECT_TRUE(Refused(ResolveModel({.from = "gpt-oss-20b", .shared_experts = 1}),
                      {"gpt-oss", "model.shared_experts=1"}));
}

TEST(HuggingFaceConfig, Gpt2AsksForDropout) {
  const Model model = Must(Read("gpt2", R"("attn_pdrop": 0.25)"));
  EXPECT_EQ(AttentionIn(model).dropout, 0.25F);
  EXPECT_EQ(model.spec->residual_dropout, 0.1F);
}

TEST(HuggingFaceConfig, WhatCannotBeHonouredIsRefused) {
  EXPECT_TRUE(Refused(Read("llama", R"("rope_scaling": {"type": "longrope"})"),
                      {"config.json", "longrope"}));
  EXPECT_TRUE(Refused(Read("llama", R"("rope_scaling": {"type": "yarn"})"), {"factor"}));
  EXPECT_TRUE(Refused(Read("llama", R"("partial_rotary_factor": 0.5)"), {"partial_rotary_factor"}));
  EXPECT_TRUE(Refused(Read("llama", R"("quantization_config": {"quant_method": "awq"})"),
                      {"quantization_config"}));
  EXPECT_TRUE(Refused(Read("deepseek_v3", R"("topk_method": "greedy")"), {"topk_method"}));
  EXPECT_TRUE(Refused(Read("deepseek_v3", R"("n_group": 7)"), {"model.expert_groups (7)"}));
  EXPECT_TRUE(Refused(Read("gemma3_text", R"("use_bidirectional_attention": true)"),
                      {"use_bidirectional_attention"}));
  EXPECT_TRUE(Refused(Read("llama", R"("hidden_act": "relu")"), {"hidden_act"}));
  EXPECT_TRUE(Refused(Read("llama", R"("num_local_experts": 8)"), {"num_local_experts"}));
  EXPECT_TRUE(Refused(Read("qwen3", R"("num_experts": 8)"), {"num_experts"}));
  EXPECT_TRUE(Refused(Read("qwen2", R"("layer_types": ["sliding_attention"])"), {"layer_types"}));
  EXPECT_TRUE(Refused(Read("qwen2", R"("layer_types": ["linear_attention"])"), {"layer_types"}));
  for (const char* type : {"gpt2", "llama", "mistral", "qwen2", "qwen3", "mixtral", "qwen3_moe"}) {
    for (const std::string field : {R"("is_causal": false)", R"("is_causal": null)",
                                    R"("auto_map": {"AutoModelForCausalLM": "own.Model"})",
                                    R"("per_layer_config": {"1": {"rms_norm_eps": 1}})",
                                    R"("configuration_files": ["config.4.0.0.json"])"})
      EXPECT_TRUE(Refused(Read(type, field), {field.substr(1, field.find('"', 1) - 1)})) << type;
  }
  EXPECT_TRUE(Read("llama", R"("is_causal": true, "auto_map": {"AutoTokenizer": ["own.T"]})").ok());
  EXPECT_TRUE(Refused(Read("llama", R"("rope_parameters": {"full_attention": {"rope_theta": 9}})"),
                      {"rope_parameters", "by layer type"}));
  EXPECT_TRUE(Refused(Read("gpt2", R"("scale_attn_by_inverse_layer_idx": true)"), {"scale_attn"}));
  EXPECT_TRUE(Refused(Read("bert", R"("a": 1)"), {"model_type", "bert"}));
  EXPECT_TRUE(Refused(Read("llama", R"("vocab_size": "many")"), {"vocab_size"}));
  EXPECT_TRUE(Refused(Read("llama", R"("vocab_size": )"), {"not valid JSON"}));
  EXPECT_TRUE(Refused(Read("llama", R"("a": )" + std::string(100000, '[')), {"32 deep"}));
}

}  // namespace
}  // namespace lockstep::test
