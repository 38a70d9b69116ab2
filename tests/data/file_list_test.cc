#include "data/file_list.h"

#include "tests/data/token_files.h"

namespace lockstep::test {
namespace {

using Names = std::vector<std::string>;

class FileList : public testing::Test {
 protected:
  void Fill(const Names& names) const {
    for (const std::string& name : names) dir_.Write(name, "ab");
  }

  Names List(const std::string& source) const {
    Names names = Must(ListTokenFiles(dir_.Path(source)));
    for (std::string& name : names) name.erase(0, dir_.path().size() + 1);
    return names;
  }

  Scratch dir_;
};

TEST_F(FileList, AGlobGivesSourcesInByteOrderAndNoCompanions) {
  Fill({"9.bin", "9.idx", "9.mask", "9.bin.sums", "9.idx.sums", "9.tokenizer", "10.bin",
        "11.bin.partial", "B.ds", "B.ds.index", "B.ds.metadata", "B.ds.loss", "a.npy", "a.csv.gz",
        "index.json", "tokenizer.json"});
  EXPECT_EQ(List("*"), (Names{"10.bin", "9.bin", "B.ds", "a.npy"}));
  EXPECT_EQ(List("*.idx"), Names{"9.bin"});
  EXPECT_TRUE(Refused(ListTokenFiles(dir_.Path("*.sums")), {"only files that go with"}));
}

TEST_F(FileList, TwoStarsReachIntoAllFolders) {
  std::filesystem::create_directories(dir_.Path("a/b"));
  Fill({"1.bin", "a/2.bin", "a/b/3.bin"});
  EXPECT_EQ(List("**/*.bin"), (Names{"1.bin", "a/2.bin", "a/b/3.bin"}));
  EXPECT_EQ(List("*/*.bin"), Names{"a/2.bin"});
}

TEST_F(FileList, AGlobPassesOverEmptyFilesUnlessTheirIndexListsTokens) {
  for (const char* name : {"a.bin", "b.bin", "c.ds", "c.ds.index", "d.txt"}) dir_.Write(name, "");
  dir_.Write("b.idx", MegatronIndexOf(8, 2, {}, {0}));
  EXPECT_TRUE(Refused(ListTokenFiles(dir_.Path("*")), {"every file", "is empty"}));
  Fill({"e.bin"});
  EXPECT_EQ(List("*"), Names{"e.bin"});
  dir_.Write("b.idx", MegatronIndexOf(8, 2, {5}, {0, 1}));
  dir_.Write("c.ds.index", Bytes<int64_t>({5}));
  EXPECT_EQ(List("*"), (Names{"b.bin", "c.ds", "e.bin"}));
}

TEST_F(FileList, TextIsNotJoinedToIds) {
  Fill({"a.bin", "notes.txt", "more.txt"});
  EXPECT_TRUE(Refused(OpenSource(dir_.Path("*")), {"more.txt is text", "a.bin"}));
  EXPECT_EQ(Must(OpenSource(dir_.Path("*.txt"))).size(), 2);
}

TEST_F(FileList, AFolderMeansItsShards) {
  for (const char* folder : {"lit", "nano", "trove"})
    std::filesystem::create_directory(dir_.Path(folder));
  Fill({"lit/chunk-0-2.bin", "lit/chunk-0-10.bin", "lit/README.md", "nano/train.bin",
        "nano/val.bin", "trove/1.ds", "trove/0.ds", "trove/0.ds.index", "trove/._0.ds",
        "trove/README.md"});
  dir_.Write("lit/index.json",
             LitDataIndexOf("no_header_numpy:5", {{"chunk-0-2.bin", 1}, {"chunk-0-10.bin", 1}}));
  for (const char* source : {"lit", "lit/", "lit/index.json"})
    EXPECT_EQ(List(source), (Names{"lit/chunk-0-2.bin", "lit/chunk-0-10.bin"})) << source;
  EXPECT_EQ(List("[lt]*"),
            (Names{"lit/chunk-0-2.bin", "lit/chunk-0-10.bin", "trove/0.ds", "trove/1.ds"}));
  EXPECT_TRUE(Refused(ListTokenFiles(dir_.Path("nano")), {"is a folder", "nano/train*.bin"}));
}

}  // namespace
}  // namespace lockstep::test
