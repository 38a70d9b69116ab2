#include "data/token_file.h"

#include <fstream>

#include "data/corpus.h"
#include "tests/data/token_files.h"

namespace lockstep::test {
namespace {

using Ids = std::vector<int32_t>;

std::string TwoDocuments(char type, int64_t width, int32_t count) {
  return MegatronIndexOf(type, width, {1, count - 1}, {0, 1, 2});
}

class TokenFiles : public testing::Test {
 protected:
  static StatusOr<Ids> ReadAll(const std::string& source,
                               const CorpusOptions& options = {.vocab = 80000}) {
    LS_ASSIGN(const Corpus corpus, Corpus::Open({source}, options));
    OpenFiles files;
    LS_ASSIGN(const Passage all, corpus.Read(files, 0, corpus.size()));
    return all.ids;
  }

  Scratch dir_;
  OpenFiles files_;
};

TEST_F(TokenFiles, LlmcObeysTheHeadersType) {
  const std::string narrow = LlmcHeader(20240520, 1, 2) + Bytes<uint16_t>({40000, 3});
  const std::string wide = LlmcHeader(20240801, 7, 2) + Bytes<uint32_t>({70000, 3});
  EXPECT_EQ(Must(ReadAll(dir_.Write("narrow.bin", narrow))), (Ids{40000, 3}));
  EXPECT_EQ(Must(ReadAll(dir_.Write("wide.txt", wide))), (Ids{70000, 3}));
}

TEST_F(TokenFiles, MegatronByEitherFileOrTheirPrefixOrAGlob) {
  dir_.Write("a.bin", Bytes<int32_t>({70000, 1, 2}));
  dir_.Write("a.idx", TwoDocuments(4, 4, 3));
  for (const char* name : {"a.bin", "a.idx", "a", "a.*"}) {
    EXPECT_EQ(Must(ReadAll(dir_.Path(name))), (Ids{70000, 1, 2})) << name;
  }
  dir_.Write("a.bin", Bytes<uint16_t>({40000, 1, 2}));
  dir_.Write("a.idx", TwoDocuments(8, 2, 3));
  EXPECT_EQ(Must(ReadAll(dir_.Path("a"))), (Ids{40000, 1, 2}));
  dir_.Write("a.idx", TwoDocuments(3, 2, 3));
  EXPECT_TRUE(Refused(ReadAll(dir_.Path("a")), {"a.bin", "id -25536"}));
}

TEST_F(TokenFiles, TheNameDecidesLastAndTheSettingFirst) {
  EXPECT_EQ(Must(ReadAll(dir_.Write("a.bin", "\x01\xFF"))), Ids{0xFF01});
  EXPECT_EQ(Must(ReadAll(dir_.Write("a.txt", "\x01\xFF"))), (Ids{1, 255}));
  EXPECT_EQ(Must(ReadAll(dir_.Path("a.bin"), {DataFormat::kText, 256})), (Ids{1, 255}));
}

TEST_F(TokenFiles, GlobsJoinFilesInOrder) {
  dir_.Write("2.txt", "cd");
  dir_.Write("1.txt", "ab");
  const Corpus corpus =
      Must(Corpus::Open({dir_.Path("*.txt"), dir_.Path("1.txt")}, {.vocab = 256}));
  EXPECT_EQ(Must(corpus.Read(files_, 1, 4)).ids, (Ids{'b', 'c', 'd', 'a'}));
}

TEST_F(TokenFiles, ASparseFileOfFiveGiBIsReadToItsEnd) {
  constexpr int64_t kCount = int64_t{5} << 29;
  const std::string path = dir_.Write("huge.bin", LlmcHeader(20240520, 1, kCount));
  std::filesystem::resize_file(path, 1024 + 2 * (kCount - 2));
  std::ofstream(path, std::ios::app) << Bytes<uint16_t>({7, 40000});

  const TokenFile file = Must(TokenFile::Open(path, DataFormat::kAuto, 50000));
  ASSERT_EQ(file.size(), kCount);
  Ids ids(3);
  ASSERT_TRUE(file.Read(files_, kCount - 3, ids, 50000).ok());
  EXPECT_EQ(ids, (Ids{0, 7, 40000}));
  EXPECT_TRUE(
      Refused(file.Read(files_, kCount - 3, ids, 40000), {path, "offset 5368710142", "id 40000"}));
}

TEST_F(TokenFiles, DamagedFilesAreNamed) {
  EXPECT_TRUE(Refused(ReadAll(dir_.Path("none.bin")), {"none.bin", "No such file"}));
  EXPECT_TRUE(Refused(ReadAll(dir_.Path("none*")), {"no file matches"}));
  EXPECT_TRUE(Refused(ReadAll(dir_.path()), {"not a regular file"}));
  EXPECT_TRUE(Refused(ReadAll(dir_.Write("empty.bin", "")), {"empty.bin is empty"}));
  EXPECT_TRUE(Refused(ReadAll(dir_.Write("odd.bin", "abc")), {"odd.bin is cut short"}));
  EXPECT_TRUE(Refused(ReadAll(dir_.Write("a.gz", "\x1F\x8B...")), {"a.gz is compressed"}));
  const std::string header = LlmcHeader(20240520, 1, 5);
  EXPECT_TRUE(Refused(ReadAll(dir_.Write("a", header + "12")), {"cut short", "5 tokens"}));
  EXPECT_TRUE(Refused(ReadAll(dir_.Write("a", header.substr(0, 9))), {"cut short"}));
  EXPECT_TRUE(Refused(ReadAll(dir_.Write("a", LlmcHeader(20240520, 2, 0))), {"version 2"}));

  dir_.Write("m.bin", "1234");
  dir_.Write("m.idx", TwoDocuments(8, 2, 3));
  EXPECT_TRUE(Refused(ReadAll(dir_.Path("m")), {"m.bin is cut short"}));
  dir_.Write("m.idx", TwoDocuments(8, 2, 2).substr(0, 50));
  EXPECT_TRUE(Refused(ReadAll(dir_.Path("m")), {"m.idx is cut short"}));
}

// See tests/reference/check_megatron.py.
TEST_F(TokenFiles, MegatronsOwnFilesWithDocumentsOfSeveralSequences) {
  const Corpus corpus = Must(
      Corpus::Open({"tests/data/megatron/written"}, {.vocab = 80000, .finds_documents = true}));
  const Passage all = Must(corpus.Read(files_, 0, corpus.size()));
  EXPECT_EQ(all.ids, (Ids{1, 2, 3, 70000, 5, 6, 7, 8}));
  EXPECT_EQ(all.starts, (std::vector<uint8_t>{1, 0, 0, 0, 0, 1, 1, 0}));
}

TEST_F(TokenFiles, ALossMaskMustMatchItsTokens) {
  const std::string path = dir_.Write("a.bin", Bytes<uint16_t>({1, 2, 3}));
  dir_.Write("a.mask", LossMaskOf({1, 0}));
  EXPECT_TRUE(Refused(ReadAll(path), {"a.mask has 2 entries for 3 tokens"}));
  dir_.Write("a.mask", "\1\1\1");
  EXPECT_TRUE(Refused(ReadAll(path), {"a.mask", "version 1"}));
}

TEST_F(TokenFiles, TextIsRefusedWhereATokenizerExists) {
  EXPECT_TRUE(Refused(ReadAll(dir_.Write("a.txt", "words"), {.vocab = 999, .accepts_text = false}),
                      {"a.txt", "lockstep tokenize"}));
}

}  // namespace
}  // namespace lockstep::test
