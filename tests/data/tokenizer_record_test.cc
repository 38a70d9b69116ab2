#include "data/tokenizer_record.h"

#include "tests/data/token_files.h"

namespace lockstep::test {
namespace {

TokenizerBytes TokenizerOf(const std::vector<std::string>& tokens, int indent = -1) {
  Json tokenizer;
  for (size_t id = 0; id < tokens.size(); ++id) tokenizer["model"]["vocab"][tokens[id]] = id;
  return {{"tokenizer.json", tokenizer.dump(indent)}};
}

class TokenizerRecord : public testing::Test {
 protected:
  void WriteShard(const std::string& name, const TokenizerBytes& tokenizer) const {
    dir_.Write(name + ".bin", Bytes<uint16_t>({1}));
    dir_.Write(name + ".idx", MegatronIndexOf(8, 2, {1}, {0, 1}));
    if (!tokenizer.empty())
      dir_.Write(name + ".tokenizer", TokenizerRecordOf("hub/" + name, tokenizer));
  }

  void WriteDatatrove(const std::string& name, const std::string& tokenizer) const {
    dir_.Write(name + ".ds", Bytes<uint16_t>({1}));
    dir_.Write(name + ".ds.metadata", tokenizer + "|2\n1\n1 T");
  }

  StatusOr<TokenizerBytes> Agree(const std::vector<std::string>& sources,
                                 const TokenizerBytes& known = {}, int64_t vocab = 100) const {
    std::vector<TokenFile> files;
    for (const std::string& source : sources) {
      for (const TokenFile& file : Must(OpenSource(dir_.Path(source)))) files.push_back(file);
    }
    return AgreeOnTokenizer(files, known, "the model", vocab);
  }

  const TokenizerBytes abc_ = TokenizerOf({"a", "b", "c"});
  Scratch dir_;
};

TEST_F(TokenizerRecord, Version1AsTokenizeWroteIt) {
  const auto shard = Must(OpenSource("tests/data/tokenized-1/words"));
  const TokenizerBytes files = Must(AgreeOnTokenizer(shard, {}, "", 12));
  EXPECT_EQ(files.size(), 2);
  EXPECT_EQ(Json::parse(files.at("tokenizer.json"))["model"]["vocab"]["ranks"], 4);
  EXPECT_EQ(Json::parse(files.at("tokenizer_config.json"))["eos_token"], "<end>");
  EXPECT_TRUE(
      Refused(AgreeOnTokenizer(shard, {}, "", 11), {"words.bin", "12 ids", "model.vocab=12"}));
}

TEST_F(TokenizerRecord, TokensWithoutOnePass) {
  WriteShard("bare", {});
  EXPECT_EQ(Must(Agree({"bare"})), TokenizerBytes{});
  EXPECT_EQ(Must(Agree({"bare"}, abc_)), abc_);
  WriteShard("web", abc_);
  EXPECT_EQ(Must(Agree({"*"})), abc_);
}

TEST_F(TokenizerRecord, AMismatchNamesBothSides) {
  WriteShard("web", abc_);
  WriteShard("code", TokenizerOf({"a", "c", "b"}));
  EXPECT_TRUE(Refused(Agree({"web", "code"}),
                      {"web.bin", "hub/web", "code.bin", "hub/code", "id 1", "lockstep tokenize"}));
  EXPECT_TRUE(Refused(Agree({"code"}, abc_), {"hub/code", "the model", "id 1"}));
  dir_.Write("a.txt", "words");
  EXPECT_TRUE(Refused(Agree({"a.txt", "web"}), {"a.txt is text", "hub/web"}));
}

TEST_F(TokenizerRecord, TheSameIdsAreTheSameTokenizerInAnyFile) {
  WriteShard("web", abc_);
  const std::vector<TokenizerBytes> forms = {
      TokenizerOf({"a", "b", "c"}, 2),
      TokenizerOf({"a", "b", "<|reserved_special_token_0|>"}),
      {{"tokenizer.json",
        R"({"model": {"vocab": [["a", 0], ["b", -1]]}, "added_tokens": [{"id": 2, "content": "c"}]})"}},
      {{"vocab.json", R"({"a": 0, "b": 1})"}, {"added_tokens.json", R"({"c": 2})"}},
      {{"tokenizer.model", "\n\3\n\1a\n\3\n\1b\n\3\n\1c\x12\1x"}}};
  for (const TokenizerBytes& known : forms) EXPECT_EQ(Must(Agree({"web"}, known)), known);
  EXPECT_TRUE(
      Refused(Agree({"web"}, {{"tokenizer.model", "\n\3\n\1a\n\3\n\1z"}}), {"\"b\"", "\"z\""}));
}

TEST_F(TokenizerRecord, TheModelsTakesTheClassAndTheEndTokenThatMadeTheTokens) {
  TokenizerBytes used = abc_;
  TokenizerBytes own = abc_;
  used["tokenizer_config.json"] =
      R"({"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "a"})";
  own["tokenizer_config.json"] =
      R"({"tokenizer_class": "GPT2Tokenizer", "eos_token": "c", "chat_template": "t"})";
  own["special_tokens_map.json"] = R"({"eos_token": "c"})";
  WriteShard("web", used);
  const TokenizerBytes agreed = Must(Agree({"web"}, own));
  const Json config = Json::parse(agreed.at("tokenizer_config.json"));
  EXPECT_EQ(config["tokenizer_class"], "PreTrainedTokenizerFast");
  EXPECT_EQ(config["eos_token"], "a");
  EXPECT_EQ(config["chat_template"], "t");
  EXPECT_EQ(Json::parse(agreed.at("special_tokens_map.json"))["eos_token"], "a");
}

TEST_F(TokenizerRecord, AddedTokensAreCompatibleUnlessTheyShareAnId) {
  TokenizerBytes grown = abc_;
  grown["tokenizer_config.json"] = R"({"added_tokens_decoder": {"3": {"content": "<think>"}}})";
  WriteShard("web", abc_);
  WriteShard("grown", grown);
  WriteShard("other", TokenizerOf({"a", "b", "c", "<tool>"}));
  EXPECT_EQ(Must(Agree({"web", "grown"}, abc_)), grown);
  EXPECT_EQ(Must(Agree({"grown", "web"})), grown);
  EXPECT_EQ(Must(Agree({"web"}, grown)), grown);
  EXPECT_TRUE(Refused(Agree({"grown"}, abc_, 3), {"model.vocab=4"}));
  EXPECT_TRUE(Refused(Agree({"grown", "web", "other"}), {"<think>", "<tool>"}));
}

TEST_F(TokenizerRecord, ADamagedRecordIsRefused) {
  WriteShard("web", {});
  const std::string record = TokenizerRecordOf("", abc_);
  for (const auto& [bytes, words] : std::map<std::string, std::string>{
           {record.substr(0, record.size() - 1), "cut short"},
           {"{\"version\": 2}\n", "version 1"},
           {TokenizerRecordOf("", {{"../tokenizer.json", "{}"}}), "no tokenizer's"}}) {
    dir_.Write("web.tokenizer", bytes);
    EXPECT_TRUE(Refused(Agree({"web"}), {"web.tokenizer", words, "remove it"}));
  }
}

TEST_F(TokenizerRecord, DatatroveNamesItsTokenizer) {
  WriteDatatrove("a", "gpt2");
  WriteDatatrove("b", "openai-community/gpt2");
  WriteDatatrove("c", "Unknown Tokenizer|2");
  EXPECT_EQ(Must(Agree({"*.ds"})), TokenizerBytes{});
  WriteDatatrove("d", "some/other");
  EXPECT_TRUE(Refused(Agree({"*.ds"}), {"a.ds", "gpt2", "d.ds", "some/other"}));

  WriteDatatrove("e", dir_.Write("mine.json", abc_.at("tokenizer.json")));
  EXPECT_TRUE(Refused(Agree({"e.ds"}, TokenizerOf({"x"})), {"mine.json", "the model"}));
  dir_.Write("tokenizer.json", abc_.at("tokenizer.json"));
  EXPECT_EQ(Must(Agree({"*.ds"})), abc_);
}

}  // namespace
}  // namespace lockstep::test
