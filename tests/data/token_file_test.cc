#include "data/token_file.h"

#include <array>
#include <fstream>
#include <numeric>

#include "tests/data/token_files.h"

namespace lockstep::test {
namespace {

using Ids = std::vector<int32_t>;

std::string TwoDocuments(char type, int64_t width, int32_t count) {
  return MegatronIndexOf(type, width, {1, count - 1}, {0, 1, 2});
}

Ids Counting(int32_t first) {
  Ids ids(40);
  std::iota(ids.begin(), ids.end(), first);
  return ids;
}

std::string Narrow(const Ids& ids) { return Bytes(std::vector<uint16_t>(ids.begin(), ids.end())); }

class TokenFiles : public testing::Test {
 protected:
  // Each file is opened again by what it says of itself, as the other ranks do.
  static StatusOr<Ids> ReadAll(const std::string& source, DataFormat format = DataFormat::kAuto,
                               int64_t vocab = 0) {
    LS_ASSIGN(const auto found, OpenSource(source, format, vocab));
    OpenFiles files;
    Ids all;
    for (const TokenFile& first : found) {
      LS_ASSIGN(const TokenFile file, TokenFile::Open(first.path(), first.format(), vocab));
      EXPECT_EQ(file.format(), first.format());
      EXPECT_EQ(file.paths(), first.paths());
      Ids ids(file.size());
      LS_TRY(file.Read(files, 0, ids, vocab > 0 ? vocab : 80000));
      all.insert(all.end(), ids.begin(), ids.end());
    }
    return all;
  }

  // Both ways to ask must give documents with these ends.
  static void ExpectDocuments(const std::string& path, const std::vector<int64_t>& ends) {
    const TokenFile file = Must(TokenFile::Open(path, DataFormat::kAuto, 0));
    EXPECT_EQ(file.documents(), std::ssize(ends));
    OpenFiles files;
    int64_t begin = 0;
    for (const int64_t end : ends) {
      for (int64_t token = begin; token < end; ++token) {
        EXPECT_EQ(Must(file.DocumentAround(files, token)), std::pair(begin, end));
        uint8_t starts = 0;
        ASSERT_TRUE(file.MarkStarts(files, token, {&starts, 1}).ok());
        EXPECT_EQ(starts, token == begin) << path << " at " << token;
      }
      begin = end;
    }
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
  EXPECT_EQ(Must(ReadAll(dir_.Path("a.bin"), DataFormat::kText)), (Ids{1, 255}));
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
  EXPECT_TRUE(Refused(ReadAll(dir_.path()), {"is a folder"}));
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
  EXPECT_EQ(Must(ReadAll("tests/data/megatron/written")), (Ids{1, 2, 3, 70000, 5, 6, 7, 8}));
  ExpectDocuments("tests/data/megatron/written", {5, 6, 8});
}

TEST_F(TokenFiles, ALossMaskMustMatchItsTokens) {
  const std::string path = dir_.Write("a.bin", Bytes<uint16_t>({1, 2, 3}));
  dir_.Write("a.mask", LossMaskOf({1, 0}));
  EXPECT_TRUE(Refused(ReadAll(path), {"a.mask has 2 entries for 3 tokens"}));
  dir_.Write("a.mask", "\1\1\1");
  EXPECT_TRUE(Refused(ReadAll(path), {"a.mask", "version 1"}));
}

TEST_F(TokenFiles, BareIdsAreNeverReadAtTheWrongWidth) {
  const std::string narrow = dir_.Write("narrow.bin", Narrow(Counting(300)));
  const std::string wide = dir_.Write("wide.bin", Bytes(Counting(300)));
  for (const int64_t vocab : {0, 1000, 128256}) {
    EXPECT_EQ(Must(ReadAll(narrow, DataFormat::kAuto, vocab)), Counting(300));
    EXPECT_TRUE(
        Refused(ReadAll(wide, DataFormat::kAuto, vocab), {wide, "data.format=uint32", "uint16"}));
    EXPECT_EQ(Must(ReadAll(wide, DataFormat::kUint32, vocab)), Counting(300));
  }
  const std::string either = dir_.Write("either.bin", Narrow({1, 1, 2, 1}));
  EXPECT_EQ(Must(ReadAll(either, DataFormat::kAuto, 65536)), (Ids{1, 1, 2, 1}));
  EXPECT_TRUE(Refused(ReadAll(either, DataFormat::kAuto, 65537), {"65537", "data.format=uint32"}));
  EXPECT_EQ(Must(ReadAll(either, DataFormat::kUint16, 128256)), (Ids{1, 1, 2, 1}));
  EXPECT_TRUE(
      Refused(ReadAll(dir_.Write("cut.bin", "123456"), DataFormat::kUint32), {"cut short"}));
}

TEST_F(TokenFiles, AWidthForBareIdsLeavesOtherFilesTheirOwnFormat) {
  dir_.Write("a.bin", Narrow({1, 2}));
  dir_.Write("a.idx", TwoDocuments(8, 2, 2));
  dir_.Write("b.npy", NumpyHeader("<u2", "(2,)") + Narrow({3, 4}));
  dir_.Write("c.tokens", Bytes<int32_t>({70000}));
  EXPECT_EQ(Must(ReadAll(dir_.Path("*"), DataFormat::kUint32)), (Ids{1, 2, 3, 4, 70000}));
}

TEST_F(TokenFiles, NumpyObeysItsHeader) {
  const auto read = [&](const std::string& bytes) { return ReadAll(dir_.Write("a.npy", bytes)); };
  const std::string four = Narrow({1, 40000, 3, 4});
  EXPECT_EQ(Must(read(NumpyHeader("<u2", "(2, 2)") + four)), (Ids{1, 40000, 3, 4}));
  EXPECT_EQ(Must(read(NumpyHeader("<i8", "(1,)") + Bytes<int64_t>({70000}))), Ids{70000});
  EXPECT_EQ(Must(read(NumpyHeader("|u1", "(2,)") + "\xFF\2")), (Ids{255, 2}));
  EXPECT_TRUE(Refused(read(NumpyHeader("<i2", "(4,)") + four), {"id -25536"}));
  EXPECT_TRUE(Refused(read(NumpyHeader("<f4", "(2,)") + four), {"<f4", "integers"}));
  EXPECT_TRUE(Refused(read(NumpyHeader(">u2", "(4,)") + four), {"little-endian"}));
  EXPECT_TRUE(Refused(read(NumpyHeader("<u2", "(2, 2)", true) + four), {"Fortran"}));
  EXPECT_TRUE(Refused(read(NumpyHeader("<u2", "(5,)") + four), {"cut short", "5 tokens"}));
  EXPECT_TRUE(Refused(read(NumpyHeader("<u2", "(3,)") + four), {"one array in each file"}));
  EXPECT_TRUE(Refused(read(NumpyHeader("<u2", "(4611686018427387905, 4)") + four), {"shape"}));
}

TEST_F(TokenFiles, DolmasFilesHaveNoHeader) {
  for (const int64_t vocab : {0, 1000, 100352}) {
    EXPECT_EQ(Must(ReadAll(dir_.Write("a.npy", Bytes(Counting(9))), DataFormat::kAuto, vocab)),
              Counting(9));
    EXPECT_EQ(Must(ReadAll(dir_.Write("a.npy", Narrow(Counting(9))), DataFormat::kAuto, vocab)),
              Counting(9));
  }
  const std::string either = dir_.Write("a.npy", Narrow({2, 1}));
  EXPECT_EQ(Must(ReadAll(either, DataFormat::kAuto, 50280)), (Ids{2, 1}));
  EXPECT_EQ(Must(ReadAll(either, DataFormat::kAuto, 100352)), Ids{65538});
  EXPECT_TRUE(Refused(ReadAll(either), {"data.format=uint32"}));
}

TEST_F(TokenFiles, DatatroveHasItsWidthDocumentsAndMaskBeside) {
  const std::string path = dir_.Write("a.ds", Bytes<uint32_t>({1, 70000, 3, 4}));
  dir_.Write("a.ds.metadata", "some/tokenizer|4\n4\n4 T");
  EXPECT_EQ(Must(ReadAll(path)), (Ids{1, 70000, 3, 4}));
  dir_.Write("a.ds.index", Bytes<int64_t>({1, 1, 8}));
  EXPECT_TRUE(Refused(ReadAll(path), {"a.ds is cut short", "8 tokens of 4 bytes"}));
  dir_.Write("a.ds.index", Bytes<int64_t>({1, 1, 3}));
  EXPECT_TRUE(Refused(ReadAll(path), {"a.ds.index ends at token 3"}));

  std::filesystem::remove(path + ".metadata");
  dir_.Write("a.ds.index", Bytes<int64_t>({1, 1, 4}));
  dir_.Write("a.ds.loss", Bytes<uint8_t>({1, 0, 0, 1}));
  EXPECT_EQ(Must(ReadAll(path)), (Ids{1, 70000, 3, 4}));
  ExpectDocuments(path, {1, 1, 4});
  const TokenFile file = Must(TokenFile::Open(path, DataFormat::kAuto, 0));
  EXPECT_THAT(file.paths(), testing::ElementsAre(path, path + ".index", path + ".loss"));
  std::vector<uint8_t> mask(3);
  ASSERT_TRUE(file.ReadLossMask(files_, 1, mask).ok());
  EXPECT_EQ(mask, (std::vector<uint8_t>{0, 0, 1}));
}

TEST_F(TokenFiles, LitDataTakesItsTypeFromTheIndex) {
  const std::string chunk = LitDataChunkOf<int32_t>({{1, 70000}, {3}, {4, 5}});
  const std::string path = dir_.Write("chunk-0-0.bin", chunk);
  EXPECT_TRUE(Refused(ReadAll(path), {"litData", "index.json"}));
  const auto read_under = [&](const std::string& type, const Json& tokens,
                              const Json& compression = nullptr) {
    dir_.Write("index.json", LitDataIndexOf(type, {{"chunk-0-0.bin", tokens}}, compression));
    return ReadAll(path);
  };
  EXPECT_TRUE(Refused(read_under("no_header_numpy:2", nullptr), {"TokensLoader"}));
  EXPECT_TRUE(Refused(read_under("no_header_tensor:0", 5), {"not arrays of integers"}));
  EXPECT_TRUE(Refused(read_under("no_header_numpy:5", 5), {"20 bytes", "5 tokens of 2 bytes"}));
  EXPECT_TRUE(Refused(read_under("no_header_numpy:2", 5, "zstd"), {"compressed"}));
  EXPECT_EQ(Must(read_under("no_header_tensor:16", 5)), (Ids{1, 70000, 3, 4, 5}));
  ExpectDocuments(path, {2, 3, 5});
  EXPECT_THAT(Must(OpenSource(path))[0].paths(), testing::ElementsAre(path));
  dir_.Write("chunk-0-0.bin", chunk.substr(0, chunk.size() - 4));
  EXPECT_TRUE(Refused(ReadAll(path), {"cut short"}));
  dir_.Write("index.json", "{\"chunks\": [");
  EXPECT_TRUE(Refused(ReadAll(path), {"index.json is not a valid litData index"}));
}

TEST_F(TokenFiles, WhatIsNeitherIdsNorTextIsRefusedByKind) {
  const std::vector<std::array<std::string, 3>> cases = {
      {"a.parquet", "PAR1\x15\4", "lockstep tokenize"},
      {"parquet.bin", "PAR1\x15\4", "lockstep tokenize"},
      {"a.JSONL", "[]", "lockstep tokenize"},
      {"a.csv", "id,text\n", "lockstep tokenize"},
      {"part-00000", "\xEF\xBB\xBF\n{\"text\": \"a\"}\n", "lockstep tokenize"},
      {"pytorch_model.bin", "PK\3\4", "archive"},
      {"a.npz", "anything", ".npy"},
      {"early.bin", "LITPKDS\1", "PackedDataset"},
      {"pointer.bin", "version https://git-lfs.github.com/spec/v1", "git lfs pull"},
      {"pointer.npy", "version https://git-lfs.github.com/spec/v1", "git lfs pull"},
      {"a.tokens", Narrow(Counting(300)), "data.format to uint16 or uint32"},
      {"wide.txt", "\xFF\xFEx", "UTF-16"},
      {"a.ds.metadata", "gpt2|2\n", "only goes with token files"},
      {"mix.txt", "0.7 tokens/web 0.3 tokens/code\n", "data.train=[0.7,"},
      {"mix.args", "# the blend\r\n--data-path \\\r\n 30 \"/data/web\"\r\n 1 /data/code", "blend"},
      {"mix.yaml", "data_path:\n  - 0.3\n  - tokens/a\n  - 0.7\n  - tokens/b\n", "blend"},
      {"mix.sh", "DATA_PATH=\"0.3 tokens/a 0.7 tokens/b\"\n", "blend"},
      {"counts", "30 web\n70 code\n", "blend"},
      {"array", "[\n {\n  \"text\": \"a\"}]", "lockstep tokenize"},
      {"notes.bin", std::string(40, 'a') + " naïve words " + std::string(40, 'b'), "holds text"},
      {"notes.npy", std::string(80, 'a'), "holds text"},
      {"long.npy", Bytes(std::vector<int64_t>(40, 300)), "64-bit"},
      {"padded.bin", std::string(5000, 0) + Bytes(std::vector<uint32_t>(3000, 300)), "32-bit"},
      {"shares", "0.5 web 0.5 code", "blend"},
      {"paths.txt", "/data/web_text_document\n/data/code_text_document\n", "blend"}};
  for (const auto& [name, bytes, words] : cases)
    EXPECT_TRUE(Refused(ReadAll(dir_.Write(name, bytes)), {name, words})) << name;
  EXPECT_EQ(Must(ReadAll(dir_.Path("a.JSONL"), DataFormat::kText)), (Ids{'[', ']'}));
  for (const std::string text :
       {"1 Introduction\n2 Methods", "na\xEFve\fpage", "/* and/or */ int x;", "{ braces }",
        "1 1/2 cups of flour and an egg", "//////\n//\n", "日期是2024/12/29"})
    EXPECT_EQ(Must(ReadAll(dir_.Write("LICENSE", text), DataFormat::kAuto, 256)).size(),
              text.size());
}

}  // namespace
}  // namespace lockstep::test
