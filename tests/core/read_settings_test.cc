#include "core/read_settings.h"

#include "core/schema.h"
#include "launch/reference.h"
#include "tests/support/files.h"

namespace lockstep::test {
namespace {

StatusOr<Settings> Read(const std::string& toml, std::vector<std::string> words = {}) {
  const Scratch dir;
  words.insert(words.begin(), dir.Write("run.toml", toml));
  return ReadSettings(words);
}

TEST(ReadSettings, ReadsAFileAsItWasMeant) {
  const Settings s =
      Must(Read("\xEF\xBB\xBF[run]\r\nsteps = 1e4\r\n[optimizer]\r\nlr = \"3e-4\"\r\n"
                "clip = 2\r\n[data]\r\ntrain = 'a.bin'\r\n"));
  EXPECT_EQ(s.run.steps, 10000);
  EXPECT_EQ(s.optimizer.lr, 3e-4);
  EXPECT_EQ(s.optimizer.clip, 2);
  EXPECT_EQ(s.data.train.at(0).paths, std::vector<std::string>{"a.bin"});
}

TEST(ReadSettings, WordsOverrideAndTextStaysText) {
  const Settings s = Must(Read(
      "run.steps = 5", {"run.steps=6", "run.dir=2026-01-01 # a=b", "model.from=1e3",
                        "data.train=[ab]*.bin", R"(data.valid=["x", "y"])", "optimizer.lr=.5"}));
  EXPECT_EQ(s.run.steps, 6);
  EXPECT_EQ(s.run.dir, "2026-01-01 # a=b");
  EXPECT_EQ(s.model.from, "1e3");
  EXPECT_EQ(s.data.train.at(0).paths, std::vector<std::string>{"[ab]*.bin"});
  EXPECT_EQ(s.data.valid.at(0).paths, (std::vector<std::string>{"x", "y"}));
  EXPECT_EQ(s.optimizer.lr, 0.5);
}

TEST(ReadSettings, ErrorsNameKeyLineAndNearestName) {
  EXPECT_TRUE(Refused(Read("[run]\n\nstpes = 3"), {"run.toml:3", "run.stpes", "is run.steps"}));
  EXPECT_TRUE(Refused(Read("[run]\nsteps = 3\nsteps = 4"), {"run.toml:3", "steps"}));
  EXPECT_TRUE(Refused(Read("[run]\nlr = 3"), {"is optimizer.lr"}));
  EXPECT_TRUE(Refused(Read("run.steps = 2.5"), {"run.toml:1", "run.steps", "whole number"}));
  EXPECT_TRUE(Refused(Read("", {"run.steps=0"}), {"run.steps", "from 1"}));
  EXPECT_TRUE(Refused(Read("", {"optimizer.lr=nan"}), {"optimizer.lr"}));
  EXPECT_TRUE(Refused(Read("", {"run.device=gpu"}), {"run.device", "cuda", "gpu"}));
  EXPECT_TRUE(Refused(Read("", {"run.steps"}), {"not key=value"}));
  EXPECT_TRUE(Refused(ReadSettings({"absent.toml"}), {"absent.toml", "No such file"}));
}

TEST(ReadSettings, RefusesPastItsLimits) {
  std::string deep;
  for (int i = 0; i < 200000; ++i) deep += "a.";
  EXPECT_TRUE(Refused(Read(deep + "a = 1"), {"nested"}));
  EXPECT_TRUE(Refused(Read("a = " + std::string(200000, '[')), {"depth"}));
  EXPECT_TRUE(Refused(Read(std::string(2 << 20, '\n')), {"limit of 1 MiB"}));
}

TEST(ReadSettings, WrittenSettingsReadBackTheSame) {
  const Settings s = Must(ReadSettings({"run.dir=a \"b\"\n\\c", "run.seed=9223372036854775807",
                                        "optimizer.lr=0.1e-7", "model.dropout=0.1"}));
  const Settings again = Must(Read(ToToml(s)));
  EXPECT_EQ(again.run.dir, "a \"b\"\n\\c");
  EXPECT_EQ(again.run.seed, INT64_MAX);
  EXPECT_EQ(ToToml(again), ToToml(s));
}

TEST(SettingsPage, IsCurrent) {
  EXPECT_EQ(Must(ReadText("docs/settings.md", 1 << 20)), SettingsPage())
      << "run build/lockstep settings > docs/settings.md";
}

TEST(Settings, BlendsWithOrWithoutTheirQuotes) {
  for (const std::string blend : {R"([0.7, "a b", "c", 3, "4/*"])", "[0.7,a b, c,3,4/*]"}) {
    EXPECT_EQ(ValueOf(Must(ReadSettings({"data.train=" + blend})), "data.train"),
              R"([0.7, "a b", "c", 3, "4/*"])");
  }
  for (const std::string path : {"[12]", "[ab]*.bin", "7"})
    EXPECT_EQ(Must(ReadSettings({"data.train=" + path})).data.train[0].paths, std::vector{path});
  for (const std::string blend :
       {R"(["a", 1, "b", 2])", R"([1, 2, "a"])", R"([-1, "a"])", R"([[1, "a"]])"})
    EXPECT_TRUE(Refused(ReadSettings({"data.train=" + blend}), {"data.train", "weight"})) << blend;
  // toml++ would print so long a list on many lines.
  EXPECT_TRUE(Refused(ReadSettings({"data.train=[-1,a,2," + std::string(200, 'b') + "]"}),
                      {"not [ -1.0, 'a', 2.0, 'bbb"}));
}

}  // namespace
}  // namespace lockstep::test
