#include "model/hf/pretrained.h"

#include "tests/support/files.h"

namespace lockstep::test {
namespace {

// A model of two tensors. Each stored tensor is [2], filled with one value.
class Pretrained : public testing::Test {
 protected:
  void Store(const std::string& file, const std::vector<std::string>& names, float value) const {
    std::vector<SafetensorsWriter::Entry> entries(names.size());
    for (size_t i = 0; i < names.size(); ++i) entries[i] = {names[i], {2}};
    SafetensorsWriter writer(dir_.Path(file), entries);
    for (size_t i = 0; i < names.size(); ++i) writer.Append(std::vector{value, value});
    ASSERT_TRUE(writer.Close().ok());
  }

  // The last element of each of the model's tensors.
  StatusOr<std::vector<float>> Load(int64_t rows = 2) const {
    LS_ASSIGN(const auto stored,
              OpenPretrained(
                  dir_.path(),
                  {{"transformer.a", LogicalTensor::kHidden, LogicalTensor::kVector, rows, 1},
                   {"transformer.b", LogicalTensor::kHidden, LogicalTensor::kVector, rows, 1}}));
    std::vector<float> values(stored.size());
    for (size_t i = 0; i < stored.size(); ++i) stored[i].Read(1, 1, {&values[i], 1});
    return values;
  }

  Scratch dir_;
};

TEST_F(Pretrained, AFolderWithoutWeightsGivesNone) { EXPECT_TRUE(Must(Load()).empty()); }

TEST_F(Pretrained, TakesShortNamesAndPassesOverATiedHead) {
  Store("model.safetensors", {"a", "b", "lm_head.weight", "h.0.attn.bias"}, 3);
  EXPECT_EQ(Must(Load()), (std::vector{3.F, 3.F}));
}

TEST_F(Pretrained, NoWeightIsDroppedInSilence) {
  dir_.Write(
      "model.safetensors.index.json",
      R"({"weight_map": {"a": "1.safetensors", "b": "1.safetensors", "lm_head.weight": "2.safetensors"}})");
  Store("1.safetensors", {"a", "b"}, 1);
  Store("2.safetensors", {"lm_head.weight"}, 2);
  EXPECT_TRUE(Refused(Load(), {"holds lm_head.weight"}));
  Store("2.safetensors", {"lm_head.weight", "unlisted"}, 1);
  EXPECT_TRUE(Refused(Load(), {"holds unlisted"}));
  Store("model.safetensors", {"a", "b", "_orig_mod.b"}, 1);
  EXPECT_TRUE(Refused(Load(), {"holds b twice"}));
  dir_.Write("adapter_config.json", "{}");
  EXPECT_TRUE(Refused(Load(), {"adapter_config.json", "merge"}));
}

TEST_F(Pretrained, ChoosesAmongFilesAsTransformersDoes) {
  dir_.Write("model.safetensors.index.json",
             R"({"weight_map": {"a": "1.safetensors", "b": "1.safetensors"}})");
  Store("1.safetensors", {"a", "b"}, 1);
  Store("model.safetensors", {"a", "b"}, 2);
  EXPECT_EQ(Must(Load()), (std::vector{2.F, 2.F}));
  dir_.Write("config.json", R"({"transformers_weights": "1.safetensors"})");
  EXPECT_EQ(Must(Load()), (std::vector{1.F, 1.F}));
}

TEST_F(Pretrained, WeightsInAnotherFormAreNamed) {
  for (const char* name : {"tokens.bin", "training_args.bin", "README.md"}) dir_.Write(name, "x");
  EXPECT_TRUE(Must(Load()).empty());
  for (const std::string name :
       {"global_step500/mp_rank_00_model_states.pt", "original/consolidated.00.pth",
        "checkpoint-9/model.safetensors", "fsdp/__0_0.distcp", "model.fp16.safetensors",
        "tf_model.h5", "flax_model.msgpack", "q4.gguf"}) {
    const std::string first = name.substr(0, name.find('/'));
    if (first != name) std::filesystem::create_directory(dir_.Path(first));
    dir_.Write(name, "x");
    EXPECT_TRUE(Refused(Load(), {"holds " + first}));
    std::filesystem::remove_all(dir_.Path(first));
  }
  std::filesystem::create_symlink("../blobs/0a1b", dir_.Path("model.safetensors"));
  EXPECT_TRUE(Refused(Load(), {"is a link to ../blobs/0a1b, which is missing"}));
}

TEST_F(Pretrained, AFingerprintFollowsTheValuesAndNotTheFiles) {
  const auto fingerprint = [&] { return Must(FingerprintOfWeights(dir_.path())); };
  EXPECT_EQ(Must(FingerprintOfWeights("")), 0);
  EXPECT_EQ(fingerprint(), 0);
  dir_.Write("model.safetensors.index.json",
             R"({"weight_map": {"a": "1.safetensors", "b": "2.safetensors"}})");
  Store("1.safetensors", {"a"}, 1);
  Store("2.safetensors", {"b"}, 2);
  const uint64_t other = fingerprint();
  Store("2.safetensors", {"b"}, 1);
  const uint64_t sharded = fingerprint();
  EXPECT_THAT(sharded, testing::AllOf(testing::Ne(0), testing::Ne(other)));
  Store("model.safetensors", {"b", "a"}, 1);
  EXPECT_EQ(fingerprint(), sharded);
}

TEST_F(Pretrained, FollowsTheIndexPastStrayFilesAndCopies) {
  dir_.Write(
      "model.safetensors.index.json",
      R"({"weight_map": {"transformer.a": "1.safetensors", "transformer.b": "2.safetensors"}})");
  Store("1.safetensors", {"transformer.a", "transformer.b"}, 1);
  EXPECT_TRUE(Refused(Load(), {"2.safetensors", "No such file"}));
  Store("2.safetensors", {"transformer.a", "transformer.b"}, 2);
  Store("3.safetensors", {"transformer.a", "stray"}, 3);
  EXPECT_EQ(Must(Load()), (std::vector{1.F, 2.F}));
}

TEST_F(Pretrained, ReadsHalfPrecision) {
  const std::string header = R"({"a": {"dtype": "F16", "shape": [2], "data_offsets": [0, 4]},
                                 "b": {"dtype": "F16", "shape": [2], "data_offsets": [4, 8]}})";
  dir_.Write("model.safetensors",
             Bytes<uint64_t>({header.size()}) + header + Bytes<uint16_t>({0, 0xC100, 0, 0x0003}));
  EXPECT_EQ(Must(Load()), (std::vector{-2.5F, 0x3p-24F}));
}

TEST_F(Pretrained, RefusesWeightsThatDoNotMatch) {
  dir_.Write("pytorch_model.bin", "x");
  EXPECT_TRUE(Refused(Load(), {"pytorch_model.bin"}));
  Store("model.safetensors", {"a"}, 0);
  EXPECT_TRUE(Refused(Load(), {"lack transformer.b"}));
  Store("model.safetensors", {"a", "b", "c"}, 0);
  EXPECT_TRUE(Refused(Load(), {"holds c"}));
  EXPECT_TRUE(Refused(Load(3), {"transformer.a has shape [2]", "[3]"}));

  const std::string path = dir_.Path("model.safetensors");
  for (const uintmax_t size : {std::filesystem::file_size(path) - 1, uintmax_t{20}, uintmax_t{3}}) {
    std::filesystem::resize_file(path, size);
    EXPECT_TRUE(Refused(Load(), {path, "cut short"}));
  }
}

}  // namespace
}  // namespace lockstep::test
