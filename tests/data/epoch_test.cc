// No token is met twice in an epoch, whatever changes between launches.
#include <map>
#include <random>
#include <set>

#include "tests/data/loading.h"

namespace lockstep::test {
namespace {

using Epochs = Loading;

int64_t Distinct(const Ids& ids) { return std::ssize(std::set(ids.begin(), ids.end())); }

Ids operator+(Ids a, const Ids& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

TEST_F(Epochs, AnotherLengthReadsAllThatIsLeftAndThenWholeSamplesAgain) {
  const Source a = Counting("a.bin", 0, 1601);
  const Ids first = Read({a}, {.seq_len = 4, .shuffle = true}, 200);
  const Ids rest = Read({a}, {.seq_len = 8, .shuffle = true}, 100);
  EXPECT_EQ(Distinct(first + rest), 1600);
  const Ids next = Read({a}, {.seq_len = 8, .shuffle = true}, 200);
  EXPECT_EQ(Distinct(next), 1600);
  for (size_t i = 0; i < next.size(); ++i) ASSERT_EQ(next[i] % 8, i % 8);
}

TEST_F(Epochs, JoinedPiecesKeepTheirOwnTargetsAndAreDocumentsOfTheirOwn) {
  const Source a = Counting("a.bin", 0, 401);
  Read({a}, {.seq_len = 2, .shuffle = true}, 100);
  Loader loader =
      Open({a}, {.seq_len = 8, .shuffle = true}, {.mask_documents = true}, {.eos = {999}});
  ASSERT_TRUE(TakeUp(loader).ok());
  const Batch batch = Must(loader.Next(cursors_, 20));
  int joints = 0;
  for (int i = 0; i < std::ssize(batch.ids); ++i) {
    EXPECT_EQ(batch.targets[i], batch.ids[i] + 1);
    const bool ends = i % 8 == 7 || batch.ids[i + 1] != batch.ids[i] + 1;
    EXPECT_EQ(batch.ends[i] == i % 8 + 1, ends);
    joints += ends && i % 8 < 7 ? 1 : 0;
  }
  EXPECT_GT(joints, 10);
}

TEST_F(Epochs, AShardThatJoinsLeavesTheOtherSamplesWhole) {
  Counting("b.bin", 1000, 803);
  Counting("d.bin", 3000, 805);
  const Source glob = {{dir_.Path("*.bin")}};
  const Ids first = Read({glob}, {.seq_len = 8, .shuffle = true}, 100);
  Counting("c.bin", 2000, 807);
  const Ids rest = Read({glob}, {.seq_len = 8, .shuffle = true}, 198);
  EXPECT_EQ(Distinct(first + rest), 298 * 8);
  int whole = 0;
  for (size_t i = 0; i < rest.size(); i += 8) whole += rest[i + 7] == rest[i] + 7 ? 1 : 0;
  EXPECT_GE(whole, 195);
}

TEST_F(Epochs, AShardThatJoinsAtTheEndOfOneComesFirst) {
  const Source a = Counting("a.bin", 0, 81);
  Read({a}, {.seq_len = 4, .shuffle = true}, 20);
  const Source both = {{a.paths[0], Counting("b.bin", 1000, 80).paths[0]}};
  EXPECT_GE(std::ranges::min(Read({both}, {.seq_len = 4, .shuffle = true}, 20)), 80);
}

TEST_F(Epochs, LaunchesThatChangeNothingReadAsOneDoes) {
  const Source a = Counting("a.bin", 0, 100, 2);
  const Source b = Counting("b.bin", 1000, 70);
  Read({a, b}, {.seq_len = 3, .shuffle = true}, 20);
  const Source both = {{b.paths[0], a.paths[0]}};
  const Cursors start = cursors_;
  const Ids unbroken = Read({both}, {.seq_len = 5, .shuffle = true}, 140);
  cursors_ = start;
  Ids broken;
  for (int launch = 0; launch < 140; ++launch)
    broken = broken + Read({both}, {.seq_len = 5, .shuffle = true}, 1);
  EXPECT_EQ(broken, unbroken);
  EXPECT_EQ(cursors_.all.size(), 1);
}

TEST_F(Epochs, CopiesOfAFileHaveOrdersOfTheirOwn) {
  const Ids ids = Read({Counting("a.bin", 0, 4000), Counting("b.bin", 0, 4000)},
                       {.seq_len = 1, .shuffle = true}, 40);
  EXPECT_GE(Distinct(ids), 39);
}

// Files move between sources, leave and return, and the length and the shuffling change. Each
// launch reads no more of a source than it has unread.
TEST_F(Epochs, NoTokenRepeatsUnderRandomChanges) {
  constexpr int kFiles = 6;
  constexpr int kApart = 1000;
  int64_t read = 0;
  for (int seed = 0; seed < 60; ++seed) {
    std::mt19937 random(seed);
    const auto below = [&](int64_t n) { return static_cast<int>(random() % n); };
    cursors_ = {};
    known_ = {};
    std::vector<std::string> paths;
    std::vector<int64_t> unread;
    for (int file = 0; file < kFiles; ++file) {
      unread.push_back(300 + below(600));
      paths.push_back(
          Counting(Cat(file, ".bin"), file * kApart, static_cast<int>(unread[file])).paths[0]);
    }
    std::set<int32_t> seen;
    int64_t lost = 0;  // each change may leave a part of a sequence, and a source's tail, unread
    for (int launch = 0; launch < 8; ++launch) {
      const BlendOptions order = {.seq_len = 1 + below(12), .shuffle = below(4) > 0};
      std::vector<int> files(kFiles);
      std::iota(files.begin(), files.end(), 0);
      std::ranges::shuffle(files, random);
      std::vector<Source> sources(1 + below(2));
      std::vector<int64_t> room(sources.size());
      for (int i = 0; i < 2 + below(kFiles - 1); ++i) {
        sources[i % sources.size()].paths.push_back(paths[files[i]]);
        room[i % sources.size()] += unread[files[i]];
      }
      lost += 2 * order.seq_len;
      const int64_t sequences =
          (std::ranges::min(room) - lost) / order.seq_len / (1 + below(3)) - 2;
      if (sequences <= 0) continue;
      for (const int32_t id : Read(sources, order, sequences)) {
        ASSERT_TRUE(seen.insert(id).second) << "seed " << seed << ", launch " << launch;
        --unread[id / kApart];
      }
    }
    int64_t counted = 0;
    for (const auto& [source, tokens] : TokensBySource(cursors_)) counted += tokens;
    EXPECT_EQ(counted, std::ssize(seen));
    read += counted;
  }
  EXPECT_GT(read, 60 * 2000);  // of about 3,600 a draw
}

}  // namespace
}  // namespace lockstep::test
