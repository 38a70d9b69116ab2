#include <fstream>

#include "data/tokenizer_record.h"
#include "tests/data/token_files.h"
#include "tests/support/fuzzing.h"

namespace lockstep::test {
namespace {

constexpr int64_t kVocab = 1 << 20;

// Unlike Scratch::Write, it does not wait for the disk.
std::string Put(const Scratch& dir, const std::string& name, const std::string& bytes) {
  std::filesystem::remove(dir.Path(name));  // ext4 flushes a file that replaces another's contents
  std::ofstream(dir.Path(name), std::ios::binary) << bytes;
  return dir.Path(name);
}

Status ReadInPieces(const std::string& path) {
  LS_ASSIGN(const TokenFile file, TokenFile::Open(path, DataFormat::kAuto, kVocab));
  EXPECT_THAT(file.size(),
              testing::AllOf(testing::Ge(0), testing::Le(std::filesystem::file_size(path))));
  OpenFiles files;
  for (int64_t first = 0; first < file.size(); first += 101) {
    std::vector<int32_t> ids(std::min<int64_t>(file.size() - first, 9));
    std::vector<uint8_t> flags(ids.size());
    LS_TRY(file.Read(files, first, ids, kVocab));
    EXPECT_THAT(ids, testing::Each(testing::AllOf(testing::Ge(0), testing::Lt(kVocab))));
    LS_TRY(file.ReadLossMask(files, first, flags));
    LS_TRY(file.MarkStarts(files, first, flags));
    LS_ASSIGN(const auto document, file.DocumentAround(files, first));
    EXPECT_TRUE(0 <= document.first && document.first <= first && first < document.second &&
                document.second <= file.size());
  }
  return OkStatus();
}

TEST_F(Fuzz, TokenFiles) {
  const std::string ids = Bytes(std::vector<int32_t>(300, 7));
  const std::string index = MegatronIndexOf(4, 4, {3, 100, 0, 2, 100, 95}, {0, 1, 1, 4, 5, 6});
  const std::string mask = LossMaskOf(std::vector<uint8_t>(300, 1));
  Repeat(3000, [&] {
    const int64_t which = Below(6);
    if (which == 0)
      return ReadInPieces(Put(dir_, "llmc.bin", Mutated(LlmcHeader(20240801, 7, 300) + ids)));
    Put(dir_, "a.mask", which == 1 ? Mutated(mask) : mask);
    Put(dir_, "a.idx", which > 2 ? Mutated(index) : index);
    return ReadInPieces(Put(dir_, "a.bin", which == 2 ? Mutated(ids) : ids));
  });
}

TEST_F(Fuzz, NumpyFiles) {
  const std::string header = NumpyHeader("<i4", "(3, 100)");
  const std::string ids = Bytes(std::vector<int32_t>(300, 7));
  Repeat(1000, [&] {
    return ReadInPieces(
        Put(dir_, "a.npy", (Below(2) == 0 ? Mutated(header) : MutatedText(header)) + ids));
  });
}

TEST_F(Fuzz, DatatroveFiles) {
  const std::string ids = Bytes(std::vector<int32_t>(300, 7));
  const std::string index = Bytes<int64_t>({3, 103, 103, 205, 300});
  const std::string metadata = "gpt2|4\n300\n300 T";
  Repeat(600, [&] {
    const int64_t which = Below(4);
    Put(dir_, "a.ds.metadata", which == 0 ? MutatedText(metadata) : metadata);
    Put(dir_, "a.ds.index", which > 1 ? Mutated(index) : index);
    return ReadInPieces(Put(dir_, "a.ds", which == 1 ? Mutated(ids) : ids));
  });
}

TEST_F(Fuzz, LitDataChunks) {
  const std::string chunk =
      LitDataChunkOf<uint16_t>({{1, 2}, {}, std::vector<uint16_t>(110, 7), {3}});
  const std::string index = LitDataIndexOf("no_header_numpy:5", {{"chunk-0-0.bin", 113}});
  Repeat(1000, [&] {
    const bool in_index = Below(2) == 0;
    Put(dir_, "index.json", in_index ? MutatedText(index) : index);
    return ReadInPieces(Put(dir_, "chunk-0-0.bin", in_index ? chunk : Mutated(chunk)));
  });
}

TEST_F(Fuzz, TokenizerRecordsAndText) {
  const std::string tokenizer =
      R"({"added_tokens": [{"id": 2, "content": "c"}], "model": {"vocab": {"a": 0, "b": 1}}})";
  const std::string config = R"({"added_tokens_decoder": {"3": {"content": "d"}}})";
  const std::string pieces = "\n\3\n\1a\n\3\n\1b";
  const std::vector shard = Must(OpenSource(Put(dir_, "a.bin", "ab")));
  Repeat(1000, [&] {
    const int64_t which = Below(5);
    if (which == 0) return ReadInPieces(Put(dir_, "mix", MutatedText("# a\n0.7 a/b 0.3 c")));
    const std::string record = TokenizerRecordOf(
        "a", {{"tokenizer.json", which == 1 ? MutatedText(tokenizer) : tokenizer},
              {"tokenizer_config.json", which == 2 ? MutatedText(config) : config}});
    Put(dir_, "a.tokenizer", which == 3 ? MutatedText(record) : record);
    return AgreeOnTokenizer(shard, {{"tokenizer.model", which == 4 ? Mutated(pieces) : pieces}}, "",
                            kVocab)
        .status();
  });
}

}  // namespace
}  // namespace lockstep::test
