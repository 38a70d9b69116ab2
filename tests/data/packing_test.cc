// data.pack=documents.
#include "data/packing.h"

#include <set>

#include "tests/data/loading.h"
#include "tests/support/dice.h"

namespace lockstep::test {
namespace {

constexpr int kFileIds = 10'000;

class Packed : public Loading {
 protected:
  // A Megatron pair of documents of random lengths, whose ids count from `number` · kFileIds.
  std::string Documents(int number, int tokens, int longest, Dice& dice) {
    std::vector<int32_t> lengths;
    for (int at = 0; at < tokens; at += lengths.back()) {
      lengths.push_back(std::min(dice.Between(1, dice.OneIn(8) ? longest : 9), tokens - at));
      starts_.insert({number * kFileIds + at, number * kFileIds + at + lengths.back()});
    }
    std::vector<int64_t> firsts(lengths.size() + 1);
    std::iota(firsts.begin(), firsts.end(), 0);
    dir_.Write(Cat(number, ".idx"), MegatronIndexOf(8, 2, lengths, firsts));
    return Counting(Cat(number, ".bin"), number * kFileIds, tokens).paths[0];
  }

  Loader Launch(const std::vector<Source>& sources, const BlendOptions& order,
                const CorpusOptions& corpus = {.packs_documents = true}) {
    Loader loader = Open(sources, order, {.mask_documents = true}, corpus);
    LS_CHECK(TakeUp(loader).ok());
    return loader;
  }

  // The ids of the next sequences, without padding.
  Ids Next(Loader& loader, int64_t sequences) {
    Ids ids = Must(loader.Next(cursors_, sequences)).ids;
    std::erase(ids, kPaddingId);
    return ids;
  }

  // Reads until all of `unread` has come, and expects nothing else before.
  void ExpectJust(std::set<int32_t> unread, Loader loader) {
    while (!unread.empty()) {
      for (const int32_t id : Next(loader, 1)) ASSERT_EQ(unread.erase(id), 1) << id;
    }
  }

  static std::set<int32_t> IdsOf(int files, int tokens) {
    std::set<int32_t> ids;
    for (int i = 0; i < files * tokens; ++i) ids.insert(i / tokens * kFileIds + i % tokens);
    return ids;
  }

  void Reset() {
    cursors_ = {};
    known_ = {};
    starts_ = {};
  }

  std::set<int32_t> starts_;  // the ids with which documents start, and one past each file
};

TEST(BestFit, TakesTheOldestPieceAndThenTheLongestThatFit) {
  TokenRanges pieces = {{0, 3}, {10, 2}, {20, 8}, {30, 6}, {40, 6}, {50, 1}, {60, 1}};
  EXPECT_EQ(TakeBestFit(pieces, 10), (TokenRanges{{0, 3}, {30, 6}, {50, 1}}));
  EXPECT_EQ(pieces, (TokenRanges{{10, 2}, {20, 8}, {40, 6}, {60, 1}}));
}

TEST_F(Packed, EachEpochHasEveryTokenOnceAndCutsNoDocumentThatFits) {
  for (int seed = 0; seed < 12; ++seed) {
    SCOPED_TRACE(seed);
    Reset();
    Dice dice(seed);
    const int length = dice.Between(1, 24);
    const int tokens = dice.OneOf({40, 300, 2400});
    const Source source = {{Documents(0, tokens, 60, dice), Documents(1, tokens, 60, dice)}};
    // Half of the runs find the same ends by their ids, in files without an index.
    CorpusOptions corpus = {.packs_documents = true};
    for (int file = 0; seed % 2 == 1 && tokens < 1000 && file < 2; ++file) {
      std::filesystem::remove(dir_.Path(Cat(file, ".idx")));
      for (const int32_t start : starts_) corpus.eos.push_back(start - 1);
    }
    Loader loader = Launch({source}, {.seq_len = length, .shuffle = !dice.OneIn(3)}, corpus);
    for (int epoch = 1; epoch <= 2; ++epoch) {
      for (std::set<int32_t> unread = IdsOf(2, tokens); !unread.empty();) {
        const Batch batch = Must(loader.Next(cursors_, 1));
        for (int at = 0; at < length; at = batch.ends[at]) {
          const int32_t first = batch.ids[at];
          const int count = batch.ends[at] - at;
          if (first == kPaddingId) {
            EXPECT_EQ(Ids(batch.targets.begin() + at, batch.targets.end()), Ids(count, -1));
            continue;
          }
          const auto next = starts_.upper_bound(first);
          const int whole = *next - *std::prev(next);
          ASSERT_TRUE(whole > length ? first + count <= *next : count == whole) << first;
          for (int i = 0; i < count; ++i) {
            ASSERT_EQ(batch.ids[at + i], first + i);
            ASSERT_EQ(unread.erase(first + i), 1);
            if ((first + i + 1) % kFileIds < tokens) {
              ASSERT_EQ(batch.targets[at + i], first + i + 1);
            }
          }
        }
      }
      EXPECT_EQ(cursors_.all[0].tokens, epoch * 2 * tokens);
    }
  }
}

TEST_F(Packed, LittleIsPaddingAndFewPiecesWait) {
  Dice dice(0);
  Loader loader = Launch({{{Documents(0, 60'000, 150, dice)}}}, {.seq_len = 64, .shuffle = true});
  EXPECT_GT(Next(loader, 500).size(), 0.999 * 500 * 64);
  EXPECT_LT(cursors_.all[0].pending.size(), kPiecesToChooseFrom + 64);
}

TEST_F(Packed, LaunchesThatChangeNothingReadAsOneDoes) {
  Dice dice(1);
  const Source a = {{Documents(0, 300, 40, dice)}, 2};
  const Source b = {{Documents(1, 200, 40, dice)}};
  Loader loader = Launch({a, b}, {.seq_len = 11, .shuffle = true});
  Next(loader, 9);
  const auto launch = [&](int64_t sequences) {
    loader = Launch({{{b.paths[0], a.paths[0]}}}, {.seq_len = 16, .shuffle = true});
    return Next(loader, sequences);
  };
  const Cursors start = cursors_;
  const Ids unbroken = launch(90);
  cursors_ = start;
  Ids broken;
  for (int i = 0; i < 90; ++i) std::ranges::copy(launch(1), std::back_inserter(broken));
  EXPECT_EQ(broken, unbroken);
}

// Files move between sources, and the length, the shuffling, the ends of documents and the packing
// change. A stream loses a few tokens at a change, so only without one must the epoch be complete.
TEST_F(Packed, NoTokenRepeatsOrIsLostUnderRandomChanges) {
  constexpr int kFiles = 4;
  constexpr int kTokens = 2500;
  for (int seed = 0; seed < 16 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Reset();
    Dice dice(seed);
    std::vector<std::string> paths(kFiles);
    for (int file = 0; file < kFiles; ++file) paths[file] = Documents(file, kTokens, 50, dice);
    std::set<int32_t> unread = IdsOf(kFiles, kTokens);
    const bool with_streams = seed % 2 == 1;
    for (int launch = 0; launch < 6; ++launch) {
      std::ranges::rotate(paths, paths.begin() + dice.Between(0, kFiles - 1));
      std::vector<Source> sources = {{{paths[0], paths[1], paths[2]}}};
      if (dice.OneIn(2)) sources = {{{paths[1], paths[0]}}, {{paths[2], paths[3]}}};
      CorpusOptions corpus = {.packs_documents = !with_streams || dice.OneIn(2)};
      for (int i = dice.OneOf({0, 0, 40}); i > 0; --i) corpus.eos.push_back(dice.Between(0, 2000));
      corpus.eos_everywhere = !corpus.eos.empty();
      const int length = dice.OneOf({3, 8, 8, 13, 30});
      Loader loader = Launch(sources, {.seq_len = length, .shuffle = !dice.OneIn(4)}, corpus);
      for (const int32_t id : Next(loader, 700 / length)) ASSERT_EQ(unread.erase(id), 1) << id;
    }
    Loader last = Launch({{paths}}, {.seq_len = 20, .shuffle = true});
    while (with_streams && unread.size() > 200) {
      for (const int32_t id : Next(last, 1)) ASSERT_EQ(unread.erase(id), 1) << id;
    }
    if (!with_streams) ExpectJust(unread, std::move(last));
  }
}

TEST_F(Packed, PiecesStillWaitAfterAnotherFileHasLeftForItsNextEpoch) {
  Dice dice(2);
  const std::vector paths = {Documents(1, 900, 30, dice), Documents(0, 900, 30, dice)};
  const BlendOptions order = {.seq_len = 16, .shuffle = true};
  std::set<int32_t> unread = IdsOf(1, 900);
  Loader loader = Launch({{paths}}, order);
  for (const int32_t id : Next(loader, 40)) unread.erase(id);
  loader = Launch({{{paths[0]}}}, order);
  Next(loader, 80);
  ExpectJust(unread, Launch({{{paths[1]}}}, order));
}

}  // namespace
}  // namespace lockstep::test
