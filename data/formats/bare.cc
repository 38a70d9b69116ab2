#include <algorithm>

#include "data/formats/formats.h"

// Ids with no header. Read at the wrong width, 32-bit ids are valid 16-bit ones and would train
// unnoticed, so a width that only a convention gives is checked against the file's start.
namespace lockstep {
namespace {

constexpr int64_t kMost16BitIds = 1 << 16;
constexpr std::string_view kChoices =
    "set data.format=uint32 if its ids have 32 bits, or data.format=uint16 if they have 16";

// 2 or 4 bytes, or 0 if the file's start fits both. It is read as pairs of 16-bit halves. In 16-bit
// ids, the two are alike. In 32-bit ids the upper is below 16, as no vocabulary has 2^20 tokens.
int64_t EvidentWidth(const MappedFile& file) {
  const int64_t pairs = std::min(file.size(), kHeadBytes) / 4;
  const auto halves_from = [&](int64_t offset, uint16_t least) {
    int64_t count = 0;
    for (int64_t i = 0; i < pairs; ++i) count += file.At<uint16_t>(4 * i + offset) >= least;
    return count;
  };
  constexpr int64_t kLower = 0;
  constexpr int64_t kUpper = 2;
  constexpr int64_t kEnough = 8;  // halves, for a difference not to be chance
  const int64_t large_uppers = halves_from(kUpper, 16);
  if (10 * large_uppers > pairs) return 2;
  if (halves_from(kLower, 16) >= kEnough * (large_uppers + 1)) return 4;
  return halves_from(kUpper, 1) == 0 && halves_from(kLower, 1) >= kEnough ? 4 : 0;
}

}  // namespace

StatusOr<TokenLayout> BareLayout(const MappedFile& file, int64_t width) {
  if (file.size() % width != 0)
    return file.CutShort(Cat("bare ", 8 * width, "-bit ids take a multiple of ", width));
  return TokenLayout{.count = file.size() / width, .width = width};
}

Status CheckNanoGptWidth(const MappedFile& file, int64_t vocab) {
  const int64_t width = EvidentWidth(file);
  if (width == 2 || (width == 0 && vocab <= kMost16BitIds)) return OkStatus();
  return BadInput(file.path(), " has neither a header nor an index to tell its ids' width, and ",
                  width == 4 ? "they look like 32-bit ids"
                             : Cat("the vocabulary of ", vocab, " is past 16 bits"),
                  "; ", kChoices);
}

StatusOr<TokenLayout> NarrowestLayout(const MappedFile& file, int64_t vocab) {
  if (const int64_t width = EvidentWidth(file); width != 0) return BareLayout(file, width);
  if (vocab != 0) return BareLayout(file, vocab <= kMost16BitIds ? 2 : 4);
  return BadInput(file.path(), " has neither a header nor an index to tell its ids' width; ",
                  kChoices);
}

}  // namespace lockstep
