#include "model/hf/hf_export.h"

#include "core/json.h"
#include "model/hf/hf_config.h"
#include "model/hf/special_tokens.h"
#include "tests/support/files.h"

namespace lockstep::test {
namespace {

constexpr const char* kTokenizer = R"({"model": {"vocab": {"a": 0, "b": 1, "c": 2}, "merges": []},
    "added_tokens": [{"id": 7, "content": "<s>"}, {"id": 8, "content": "<|endoftext|>"},
                     {"id": 9, "content": "<turn>"}]})";

// The file's start and end ids, as JSON.
std::string IdsIn(const ModelFiles& files, const char* name = "config.json") {
  const Json json = Json::parse(files.at(name));
  return Cat(json.at("bos_token_id"), " ", json.at("eos_token_id"));
}

ModelFiles FilesOf(const ModelSettings& settings, const TrainingFacts& facts = {8}) {
  return Must(HuggingFaceFiles(Must(ResolveModel(settings)), facts));
}

TEST(ExportedIds, AreThePresetsUnlessTheTrainingShowsAnotherTokenizer) {
  EXPECT_EQ(IdsIn(FilesOf({.from = "llama3-1b"})), "128000 128001");
  EXPECT_EQ(IdsIn(FilesOf({.from = "llama3-1b"}, {8, 128001})), "128000 128001");
  EXPECT_EQ(IdsIn(FilesOf({.from = "llama3-1b"}, {8, 511})), "null 511");
  EXPECT_EQ(IdsIn(FilesOf({.from = "gpt2-124m", .vocab = 256})), "null null");
  EXPECT_EQ(IdsIn(FilesOf({.from = "tiny"})), "null null");
}

TEST(ExportedIds, AgreeWithTheRunsTokenizer) {
  TrainingFacts facts = {.longest_sequence = 8, .tokenizer = {{"tokenizer.json", kTokenizer}}};
  EXPECT_EQ(IdsIn(FilesOf({.from = "mixtral-8x7b"}, facts)), "null 8");
  facts.tokenizer["tokenizer_config.json"] =
      R"({"bos_token": {"content": "<s>"}, "eos_token": "<turn>"})";
  EXPECT_EQ(IdsIn(FilesOf({.from = "mixtral-8x7b"}, facts)), "7 9");
  facts.eos = 8;
  const ModelFiles files = FilesOf({.from = "mixtral-8x7b"}, facts);
  EXPECT_EQ(IdsIn(files), "7 8");
  EXPECT_EQ(IdsIn(files, "generation_config.json"), "7 [8,9]");
}

TEST(ExportedIds, OfAFolderGiveWayOnlyToAnotherTokenizer) {
  const Scratch dir;
  dir.Write(
      "config.json",
      R"({"model_type": "llama", "bos_token_id": 1, "eos_token_id": [2, 0], "pad_token_id": 0})");
  dir.Write("generation_config.json", R"({"bos_token_id": 1, "eos_token_id": 2, "top_k": 5})");
  const ModelFiles own = FilesOf({.from = dir.path()});
  EXPECT_EQ(IdsIn(own), "1 [2,0]");
  EXPECT_EQ(Json::parse(own.at("config.json")).at("pad_token_id"), 0);
  const ModelFiles other = FilesOf({.from = dir.path()}, {8, {}, {{"tokenizer.json", kTokenizer}}});
  EXPECT_EQ(IdsIn(other), "null 8");
  EXPECT_FALSE(Json::parse(other.at("config.json")).contains("pad_token_id"));
  EXPECT_EQ(Json::parse(other.at("generation_config.json")),
            Json::parse(R"({"bos_token_id": null, "eos_token_id": 8, "top_k": 5})"));

  // An export writes a checkpoint's files anew.
  for (const ModelFiles& files : {own, other}) {
    const ModelCard saved = Must(ModelOfFiles(std::make_shared<ModelFiles>(files), ""));
    EXPECT_EQ(Must(HuggingFaceFiles(saved, {})), files);
  }
}

TEST(ExportedFiles, AreTheRunsTokenizerOverTheFolders) {
  const Scratch dir;
  std::filesystem::create_directory(dir.Path("additional_chat_templates"));
  dir.Write("config.json", R"({"model_type": "llama"})");
  for (const char* name : {"tokenizer.json", "generation_config.json", "notes.json",
                           "additional_chat_templates/tools.jinja"})
    dir.Write(name, "{}");
  const std::string tools = "additional_chat_templates:tools.jinja";
  EXPECT_EQ(Must(TokenizerFiles(Must(ResolveModel({.from = dir.path()})))),
            (ModelFiles{{"tokenizer.json", "{}"}, {tools, "{}"}}));
  const ModelFiles files = FilesOf(
      {.from = dir.path()}, {8, {}, {{"tokenizer.json", kTokenizer}, {PathOfFile(tools), "new"}}});
  EXPECT_EQ(files.at("tokenizer.json"), kTokenizer);
  EXPECT_EQ(files.at(tools), "new");
  EXPECT_FALSE(IsTokenizerFile("additional_chat_templates:../x.jinja"));
}

TEST(ExportedFiles, NameATokenizersClassAndAlgorithm) {
  ModelFiles files = {{"tokenizer.json", kTokenizer}};
  ASSERT_TRUE(DeclareTokenizer({Must(ResolveModel({.from = "tiny"})).spec, {8}}, files).ok());
  EXPECT_EQ(Json::parse(files.at("tokenizer.json")).at("model").at("type"), "BPE");
  EXPECT_EQ(Json::parse(files.at("tokenizer_config.json")),
            Json::parse(
                R"({"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<|endoftext|>"})"));
}

TEST(ExportedFiles, HaveWhatOtherProgramsInsistOn) {
  EXPECT_EQ(Json::parse(FilesOf({.from = "gpt2-124m"}).at("config.json")).at("n_ctx"), 1024);
  const ModelSettings odd = {.from = "tiny", .hidden = 50, .head_dim = 16};
  const std::string text = FilesOf(odd).at("config.json");
  EXPECT_EQ(Json::parse(text).at("model_type"), "mistral");
  EXPECT_EQ(Must(ParseHuggingFaceConfig(text, "")).Describe(), Must(ResolveModel(odd)).Describe());
}

}  // namespace
}  // namespace lockstep::test
