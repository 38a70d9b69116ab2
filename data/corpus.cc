#include "data/corpus.h"

#include <algorithm>
#include <array>

#include "core/bytes.h"
#include "core/hash.h"
#include "core/random.h"
#include "data/file_list.h"

namespace lockstep {
namespace {

constexpr int64_t kReach = 1 << 20;
constexpr int64_t kPiece = 4096;

using Range = std::pair<int64_t, int64_t>;

// The nearest start of a document, from `token` on in the `direction` of +1 or -1. Without one
// within reach, the token itself.
StatusOr<int64_t> NearestStart(const TokenFile& file, OpenFiles& open, int64_t token, int direction,
                               const CorpusOptions& options) {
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
                               const CorpusOptions& options) {
  if (file.documents() > 1) return file.DocumentAround(open, token);
  if (options.eos.empty())
    return file.size() < kReach ? Range(0, file.size()) : Range(token, token);
  LS_ASSIGN(const int64_t begin, NearestStart(file, open, token, -1, options));
  LS_ASSIGN(const int64_t end, NearestStart(file, open, token + 1, +1, options));
  return Range(begin, end);
}

// Whether a file with no boundary inside is one document, and not a shard of unknown documents.
StatusOr<bool> IsOneDocument(const TokenFile& file, OpenFiles& open, const CorpusOptions& options) {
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

// The token at which data.split cuts a file, about `fraction` of the way through. That is the start
// of a document, unless none is within a million tokens. The cut depends on the file's contents, so
// it stays where it is as files come, go and move. A file is `alone` if its source has no other.
StatusOr<int64_t> CutBetweenDocuments(const TokenFile& file, double fraction, bool alone,
                                      const CorpusOptions& options) {
  const double exact = fraction * static_cast<double>(file.size());
  const auto token = static_cast<int64_t>(exact);
  if (fraction == 0 || token >= file.size()) return std::min(token, file.size());
  OpenFiles open;
  LS_ASSIGN(const Range document, DocumentAround(file, open, token, options));
  const auto [begin, end] = document;
  if (end - begin == file.size()) {
    LS_ASSIGN(const bool whole, IsOneDocument(file, open, options));
    if (alone || !whole) return token;
  }
  // The document falls on either side in proportion, so that many small files keep the shares.
  LS_ASSIGN(const double dither, Dither(file, open, options.vocab));
  return exact - static_cast<double>(begin) > dither * static_cast<double>(end - begin) ? end
                                                                                        : begin;
}

StatusOr<TokenFile> OpenForCorpus(const std::string& path, const CorpusOptions& options) {
  LS_ASSIGN(TokenFile file, TokenFile::Open(path, options.format, options.vocab));
  if (file.format() == DataFormat::kText && !options.accepts_text) {
    return BadInput(path,
                    " is text, but the model has its own tokenizer; turn the text into a "
                    "token file with `lockstep tokenize`");
  }
  if (options.finds_documents && options.eos.empty() && file.documents() == 0) {
    return BadInput("data.mask_documents needs data.eos, since neither the model nor ", path,
                    " tells where documents end");
  }
  return file;
}

}  // namespace

StatusOr<Corpus> Corpus::Open(const std::vector<std::string>& paths, CorpusOptions options) {
  Corpus corpus;
  const World* ranks = std::exchange(options.ranks, nullptr);
  corpus.options_ = std::move(options);
  if (paths == SyntheticData()[0].paths) return corpus;
  const auto survey = [&] { return Survey(paths, corpus.options_); };
  LS_ASSIGN(const std::string packed, ranks == nullptr ? survey() : ranks->FromRoot(survey));
  int64_t tokens = 0;
  for (std::string_view left = packed; !left.empty();) {
    corpus.files_.push_back(TokenFile::Unpack(left));
    const auto [first, end] = UnpackValue<std::array<int64_t, 2>>(left);
    corpus.firsts_.push_back(first);
    corpus.ends_.push_back(tokens += end - first);
  }
  return corpus;
}

StatusOr<std::string> Corpus::Survey(const std::vector<std::string>& paths,
                                     const CorpusOptions& options) {
  std::vector<TokenFile> files;
  for (const std::string& pattern : paths) {
    LS_ASSIGN(const auto matches, ListTokenFiles(ExpandHome(pattern)));
    for (const std::string& path : matches) {
      LS_ASSIGN(files.emplace_back(), OpenForCorpus(path, options));
    }
  }
  LS_TRY(CheckOneKind(files));
  const bool alone = files.size() == 1;
  std::string packed;
  for (const TokenFile& file : files) {
    LS_ASSIGN(const int64_t first, CutBetweenDocuments(file, options.from, alone, options));
    LS_ASSIGN(const int64_t end, CutBetweenDocuments(file, options.to, alone, options));
    packed += file.Pack() + PackValue(std::array{first, std::max(first, end)});
  }
  return packed;
}

std::pair<int64_t, int64_t> Corpus::Locate(int64_t token) const {
  const auto i = std::ranges::upper_bound(ends_, token) - ends_.begin();
  return {i, firsts_[i] + token - (ends_[i] - TokensOf(i))};
}

void Corpus::MarkAfterEos(int64_t begin, int64_t end, Passage& passage) const {
  for (int64_t i = begin + 1; i < end; ++i) {
    if (std::ranges::count(options_.eos, passage.ids[i - 1]) > 0) passage.starts[i] = 1;
  }
}

StatusOr<Passage> Corpus::Read(OpenFiles& open, int64_t first, int64_t count) const {
  Passage passage = {std::vector<int32_t>(count), std::vector<uint8_t>(count, 1),
                     std::vector<uint8_t>(count)};
  if (synthetic()) {
    for (int32_t& id : passage.ids) {
      const uint64_t word = Philox(options_.seed, first++, 0).word[0];
      id = static_cast<int32_t>(word * options_.vocab >> 32);
    }
    if (options_.finds_documents) MarkAfterEos(0, count, passage);
    return passage;
  }
  for (int64_t done = 0, own = 0; done < count; done += own) {
    const auto [index, at] = Locate(first + done);
    const TokenFile* file = &files_[index];
    own = std::min(count - done, ends_[index] - (first + done));
    LS_TRY(file->Read(open, at, std::span(passage.ids).subspan(done, own), options_.vocab));
    LS_TRY(file->ReadLossMask(open, at, std::span(passage.learnt).subspan(done, own)));
    if (!options_.finds_documents) continue;
    if (at == firsts_[index]) passage.starts[done] = 1;
    LS_TRY(file->MarkStarts(open, at, std::span(passage.starts).subspan(done, own)));
    if (options_.eos_everywhere || file->documents() < 2) MarkAfterEos(done, done + own, passage);
  }
  return passage;
}

}  // namespace lockstep
