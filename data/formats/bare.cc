#include <algorithm>

#include "data/formats/formats.h"

// Ids with no header. Read at the wrong width, 32-bit ids are valid 16-bit ones and would train
// unnoticed, so a width that only a convention gives is checked against the file's bytes.
namespace lockstep {
namespace {

constexpr int64_t kMost16BitIds = 1 << 16;
constexpr std::string_view kChoices =
    "set data.format=uint32 if its ids have 32 bits, or data.format=uint16 if they have 16";

// The width of the ids from `start` on: 2, 4 or 8 bytes, or 0 if all fit. Bytes are read as pairs
// of 16-bit halves, which are alike in 16-bit ids. In wider ids the upper half is below 16, as no
// vocabulary has 2^20 tokens, and in 64-bit ids every second pair is 0.
int64_t WidthAt(const MappedFile& file, int64_t start) {
  const int64_t pairs = std::min(file.size() - start, kHeadBytes) / 4;
  const auto halves_from = [&](int64_t offset, uint16_t least, int64_t stride = 4) {
    int64_t count = 0;
    for (int64_t at = offset; at < 4 * pairs; at += stride)
      count += file.At<uint16_t>(start + at) >= least;
    return count;
  };
  constexpr int64_t kLower = 0;
  constexpr int64_t kUpper = 2;
  constexpr int64_t kEnough = 8;  // halves, for a difference not to be chance
  const int64_t large_uppers = halves_from(kUpper, 16);
  if (10 * large_uppers > pairs) return 2;
  const bool wide = halves_from(kLower, 16) >= kEnough * (large_uppers + 1) ||
                    (halves_from(kUpper, 1) == 0 && halves_from(kLower, 1) >= kEnough);
  if (!wide) return 0;
  return halves_from(4, 1, /*stride=*/8) == 0 ? 8 : 4;
}

// The width that a file's start shows, or if that is padding, its middle or its end.
StatusOr<int64_t> EvidentWidth(const MappedFile& file) {
  LS_TRY(CheckNotText(file));
  const int64_t last = std::max<int64_t>(file.size() - kHeadBytes, 0);
  for (const int64_t start : {int64_t{0}, last / 2, last}) {
    const int64_t width = WidthAt(file, start / 8 * 8);
    if (width == 8) {
      return BadInput(file.path(),
                      " looks like bare 64-bit ids, which no format has; save them with "
                      "numpy.save, or as 32-bit ids with data.format=uint32");
    }
    if (width != 0) return width;
  }
  return 0;
}

}  // namespace

StatusOr<TokenLayout> BareLayout(const MappedFile& file, int64_t width) {
  if (file.size() % width != 0)
    return file.CutShort(Cat("bare ", 8 * width, "-bit ids take a multiple of ", width));
  return TokenLayout{.count = file.size() / width, .width = width};
}

Status CheckNanoGptWidth(const MappedFile& file, int64_t vocab) {
  LS_ASSIGN(const int64_t width, EvidentWidth(file));
  if (width == 2 || (width == 0 && vocab <= kMost16BitIds)) return OkStatus();
  return BadInput(file.path(), " has neither a header nor an index to tell its ids' width, and ",
                  width == 4 ? "they look like 32-bit ids"
                             : Cat("the vocabulary of ", vocab, " is past 16 bits"),
                  "; ", kChoices);
}

StatusOr<TokenLayout> NarrowestLayout(const MappedFile& file, int64_t vocab) {
  LS_ASSIGN(const int64_t width, EvidentWidth(file));
  if (width != 0) return BareLayout(file, width);
  if (vocab != 0) return BareLayout(file, vocab <= kMost16BitIds ? 2 : 4);
  return BadInput(file.path(), " has neither a header nor an index to tell its ids' width; ",
                  kChoices);
}

}  // namespace lockstep
