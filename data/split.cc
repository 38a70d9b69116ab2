#include "data/split.h"

#include <algorithm>

#include "core/hash.h"

namespace lockstep {
namespace {

constexpr int64_t kReach = 1 << 20;
constexpr int64_t kPiece = 4096;

using Range = std::pair<int64_t, int64_t>;

// The nearest start of a document, from `token` on in the `direction` of +1 or -1. Without one
// within reach, the token itself.
StatusOr<int64_t> NearestStart(const TokenFile& file, OpenFiles& open, int64_t token, int direction,
                               const CutOptions& options) {
  std::vector<int32_t> ids;
  int64_t first = 0;
  for (int64_t at = token; std::abs(at - token) < kReach; at += direction) {
    if (at == 0 || at == file.size()) return at;
    if (at - 1 < first || at - 1 >= first + std::ssize(ids)) {
      first = (at - 1) / kPiece * kPiece;
      ids.resize(std::min(kPiece, file.size() - first));
      LS_TRY(file.Read(open, first, ids, options.vocab));
    }
    if (std::ranges::count(options.eos, ids[at - 1 - first]) > 0) return at;
  }
  return token;
}

StatusOr<Range> DocumentAround(const TokenFile& file, OpenFiles& open, int64_t token,
                               const CutOptions& options) {
  if (file.documents() > 1) return file.DocumentAround(open, token);
  if (options.eos.empty())
    return file.size() < kReach ? Range(0, file.size()) : Range(token, token);
  LS_ASSIGN(const int64_t begin, NearestStart(file, open, token, -1, options));
  LS_ASSIGN(const int64_t end, NearestStart(file, open, token + 1, +1, options));
  return Range(begin, end);
}

// Whether a file with no boundary inside is one document, and not a shard of unknown documents.
StatusOr<bool> IsOneDocument(const TokenFile& file, OpenFiles& open, const CutOptions& options) {
  if (file.format() == DataFormat::kText || file.documents() == 1) return true;
  int32_t last = 0;
  LS_TRY(file.Read(open, file.size() - 1, {&last, 1}, options.vocab));
  return std::ranges::count(options.eos, last) > 0;
}

// A number in [0, 1) that follows from the file's contents.
StatusOr<double> Dither(const TokenFile& file, OpenFiles& open, int64_t vocab) {
  std::vector<int32_t> ids(std::min<int64_t>(file.size(), 256));
  LS_TRY(file.Read(open, 0, ids, vocab));
  return static_cast<double>(Hash(Join(ids), file.size()) >> 11) * 0x1p-53;
}

}  // namespace

StatusOr<int64_t> CutBetweenDocuments(const TokenFile& file, double fraction,
                                      const CutOptions& options) {
  const double exact = fraction * static_cast<double>(file.size());
  const auto token = static_cast<int64_t>(exact);
  if (fraction == 0 || token >= file.size()) return std::min(token, file.size());
  OpenFiles open;
  LS_ASSIGN(const Range document, DocumentAround(file, open, token, options));
  const auto [begin, end] = document;
  if (end - begin == file.size()) {
    LS_ASSIGN(const bool whole, IsOneDocument(file, open, options));
    if (options.alone || !whole) return token;
  }
  // The document falls on either side in proportion, so that many small files keep the shares.
  LS_ASSIGN(const double dither, Dither(file, open, options.vocab));
  return exact - static_cast<double>(begin) > dither * static_cast<double>(end - begin) ? end
                                                                                        : begin;
}

}  // namespace lockstep
