#include "core/io/atomic_file.h"

#include <sys/stat.h>

#include <climits>
#include <set>

#include "core/io/disk.h"
#include "tests/support/files.h"

namespace lockstep::test {
namespace {

namespace fs = std::filesystem;
using Names = std::set<std::string>;

class AtomicFiles : public testing::Test {
 protected:
  std::string Text(const std::string& name) const { return Must(ReadText(dir_.Path(name), 100)); }
  std::string Write(const std::string& name, std::string_view text) const {
    EXPECT_EQ(WriteText(dir_.Path(name), text), OkStatus());
    return dir_.Path(name);
  }
  Names Listed() const {
    Names names;
    for (const auto& entry : fs::directory_iterator(dir_.path()))
      names.insert(entry.path().filename());
    return names;
  }
  AtomicFile Started(const std::string& name, std::string_view text) const {
    AtomicFile file = Must(AtomicFile::Create(dir_.Path(name)));
    EXPECT_EQ(file.Append(text), OkStatus());
    return file;
  }

  Scratch dir_;
};

TEST_F(AtomicFiles, ChangeNothingBeforeTheCommitAndKeepPermissions) {
  chmod(Write("a", "old").c_str(), 0640);
  Started("a", "dropped");
  EXPECT_EQ(Text("a"), "old");
  EXPECT_EQ(Listed(), Names{"a"});
  Write("a", "new");
  EXPECT_EQ(Text("a"), "new");
  EXPECT_EQ(fs::status(dir_.Path("a")).permissions(), static_cast<fs::perms>(0640));
}

TEST_F(AtomicFiles, RemoveTheDraftsOfKilledWriters) {
  for (const char* draft : {"a.partial", "a.1.partial"}) Write(draft, "a longer text");
  Write("a", "new");
  EXPECT_EQ(Text("a"), "new");
  EXPECT_EQ(Listed(), Names{"a"});
}

TEST_F(AtomicFiles, OfTwoWritersTheLastToCommitWins) {
  AtomicFile first = Started("a", "the first one's");
  AtomicFile second = Started("a", "second");
  Started("a", "dropped");
  EXPECT_EQ(second.Commit(), OkStatus());
  EXPECT_EQ(Text("a"), "second");
  EXPECT_EQ(first.Commit(), OkStatus());
  EXPECT_EQ(Text("a"), "the first one's");
  EXPECT_EQ(Listed(), Names{"a"});
}

TEST_F(AtomicFiles, WriteThroughLinksThatDangleOrNot) {
  fs::create_symlink("target", dir_.Path("inner"));
  fs::create_symlink("inner", dir_.Path("link"));
  for (const char* text : {"made", "replaced"}) {
    Write("link", text);
    EXPECT_TRUE(fs::is_symlink(dir_.Path("link")));
    EXPECT_EQ(Text("target"), text);
  }
  fs::create_symlink("loop", dir_.Path("loop"));
  EXPECT_FALSE(WriteText(dir_.Path("loop"), "").ok());
}

TEST_F(AtomicFiles, TakeTheLongestName) {
  const std::string name(NAME_MAX, 'n');
  EXPECT_EQ(WriteText(dir_.Path(name), "text"), OkStatus());
  EXPECT_EQ(Listed(), Names{name});
}

TEST_F(AtomicFiles, GoOnInAnOpenDescriptor) {
  const File stream = Must(File::Open(dir_.Path("log"), File::kWrite));
  for (const char* text : {"one ", "two"})
    EXPECT_EQ(WriteText(Cat("/dev/fd/", stream.descriptor()), text), OkStatus());
  EXPECT_EQ(Text("log"), "one two");
}

TEST_F(AtomicFiles, NameTheCauseOfAFailure) {
  for (const auto& [path, cause] : {std::pair{dir_.path(), "Is a directory"},
                                    {dir_.Path("absent/a"), "No such file"},
                                    {"/dev/full", "No space"}})
    EXPECT_THAT(std::string(WriteText(path, "text").message()), testing::HasSubstr(cause));
  EXPECT_EQ(Listed(), Names{});
}

}  // namespace
}  // namespace lockstep::test
