// A run knows its files by their contents.
#include "core/io/disk.h"
#include "tests/data/loading.h"

namespace lockstep::test {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

class KnownFiles : public Loading {
 protected:
  Status Launch(const std::vector<Source>& train, const std::vector<Source>& valid = {}) {
    Loader loader = Open(train, {.seq_len = 4});
    if (valid.empty()) return TakeUp(loader);
    return TakeUp(loader, &Open(valid, {.seq_len = 4}).blend());
  }

  // Gives it a later time, even where the clock is coarse.
  static void Touch(const std::string& path) {
    fs::last_write_time(path, fs::last_write_time(path) + std::chrono::seconds(1));
  }
  static void SpoilTheMiddle(const std::string& path) {
    const File file = Must(File::Open(path, File::kWrite));
    ASSERT_TRUE(file.WriteAt(file.Size() / 2, "\0\0\0\0", 4).ok());
    Touch(path);
  }
  static std::string Message(const Status& status) { return std::string(status.message()); }
};

TEST_F(KnownFiles, AChangeIsRefusedAtAResumeButANewTimeOrNameIsNot) {
  const Source a = Counting("a.bin", 0, 30000);
  Read({a}, {.seq_len = 4}, 2);
  Touch(a.paths[0]);
  EXPECT_EQ(Read({a}, {.seq_len = 4}, 1)[0], 8);
  fs::create_directory(dir_.Path("moved"));
  const Source moved = {{dir_.Path("moved/a.bin")}};
  fs::rename(a.paths[0], moved.paths[0]);
  EXPECT_EQ(Read({moved}, {.seq_len = 4}, 1)[0], 12);

  SpoilTheMiddle(moved.paths[0]);
  EXPECT_THAT(Message(Launch({moved})), HasSubstr("a.bin has changed"));
  fs::rename(moved.paths[0], a.paths[0]);
  EXPECT_THAT(Message(Launch({a})), HasSubstr("a.bin has changed"));
  EXPECT_THAT(Message(Launch({Counting("moved/a.bin", 0, 30001)})), HasSubstr("60000 to 60002"));
}

TEST_F(KnownFiles, FilesThatSwapNamesKeepTheirPlaces) {
  const Source a = Counting("a.bin", 0, 99);
  const Source b = Counting("b.bin", 100, 99);
  Read({a}, {.seq_len = 4}, 1);
  Read({b}, {.seq_len = 4}, 2);
  Counting("a.bin", 100, 99);
  Counting("b.bin", 0, 99);
  ASSERT_TRUE(Launch({a, b}).ok());
  EXPECT_EQ(Read({a}, {.seq_len = 4}, 1)[0], 108);
  EXPECT_EQ(Read({b}, {.seq_len = 4}, 1)[0], 4);
}

TEST_F(KnownFiles, AChangeDuringTheRunIsNoticed) {
  const Source a = Counting("a.bin", 0, 30000);
  Loader loader = Open({a}, {.seq_len = 4});
  ASSERT_TRUE(TakeUp(loader).ok());
  const std::vector<Pick> picks = Must(loader.blend().Take(cursors_, 1));
  Touch(a.paths[0]);
  EXPECT_TRUE(loader.Read(picks).ok());
  SpoilTheMiddle(a.paths[0]);
  EXPECT_THAT(Message(loader.Read(picks).status()), HasSubstr("a.bin has changed"));
}

TEST_F(KnownFiles, OneFileUnderTwoNamesIsRefused) {
  const Source a = Counting("a.bin", 0, 99);
  fs::create_directory_symlink(".", dir_.Path("latest"));
  const Source link = {{dir_.Path("latest/a.bin")}};
  EXPECT_TRUE(Refused(Launch({a, link}), {"same file twice", "latest/a.bin"}));
  EXPECT_TRUE(Refused(Launch({{{dir_.Path("*.bin"), a.paths[0]}}}), {"same file twice"}));
}

TEST_F(KnownFiles, NoTokenServesBothTrainingAndValidation) {
  const Source a = Counting("a.bin", 0, 30000);
  const Source b = Counting("b.bin", 100, 99);
  EXPECT_TRUE(
      Refused(Launch({{{dir_.Path("*.bin")}}}, {b}), {"b.bin is in data.train", "data.valid"}));
  const Source copy = Counting("copy.bin", 0, 30000);
  EXPECT_TRUE(Refused(Launch({a}, {copy}), {"has the same tokens as", "copy.bin"}));
  SpoilTheMiddle(copy.paths[0]);
  ASSERT_TRUE(Launch({a}, {copy, b}).ok());
  EXPECT_TRUE(Refused(Launch({a, b}), {"b.bin", "has held out"}));
  EXPECT_TRUE(Refused(Launch({Counting("c.bin", 7, 99)}, {a}), {"has had in data.train", "a.bin"}));
}

}  // namespace
}  // namespace lockstep::test
