#include "data/corpus.h"
#include "tests/data/token_files.h"
#include "tests/support/fuzzing.h"

namespace lockstep::test {
namespace {

Status ReadInPieces(const std::string& path) {
  LS_ASSIGN(const Corpus corpus,
            Corpus::Open({path}, {.vocab = 1 << 20, .finds_documents = true, .eos = {0}}));
  EXPECT_LE(corpus.size(), std::filesystem::file_size(path));
  OpenFiles files;
  for (int64_t at = 0; at < corpus.size(); at += 100) {
    const int64_t first = at + at / 100 % 7;
    LS_ASSIGN(const Passage piece,
              corpus.Read(files, first, std::clamp<int64_t>(corpus.size() - first, 0, 9)));
    EXPECT_THAT(piece.ids, testing::Each(testing::AllOf(testing::Ge(0), testing::Lt(1 << 20))));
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
      return ReadInPieces(dir_.Write("llmc.bin", Mutated(LlmcHeader(20240801, 7, 300) + ids)));
    dir_.Write("a.mask", which == 1 ? Mutated(mask) : mask);
    dir_.Write("a.idx", which > 2 ? Mutated(index) : index);
    return ReadInPieces(dir_.Write("a.bin", which == 2 ? Mutated(ids) : ids));
  });
}

}  // namespace
}  // namespace lockstep::test
