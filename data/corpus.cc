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
  const bool needs_ends = options.finds_documents || options.packs_documents;
  if (needs_ends && options.eos.empty() && file.documents() == 0) {
    return BadInput(options.packs_documents ? "data.pack=documents" : "data.mask_documents",
                    " needs data.eos, since neither the model nor ", path,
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

std::optional<DocumentRule> Corpus::packs() const {
  if (!options_.packs_documents) return std::nullopt;
  return DocumentRule{options_.eos, options_.eos_everywhere};
}

int64_t Corpus::InOneFile(int64_t first, int64_t most) const {
  return synthetic() ? most : std::min(most, ends_[Locate(first).first] - first);
}

Status Corpus::ReadIds(OpenFiles& open, int64_t first, std::span<int32_t> ids,
                       int64_t vocab) const {
  if (!synthetic()) {
    const auto [file, at] = Locate(first);
    return files_[file].Read(open, at, ids, vocab);
  }
  for (int32_t& id : ids) {
    const uint64_t word = Philox(options_.seed, first++, 0).word[0];
    id = static_cast<int32_t>(word * options_.vocab >> 32);
  }
  return OkStatus();
}

Status Corpus::MarkStarts(OpenFiles& open, int64_t first, std::span<const int32_t> ids,
                          const DocumentRule& rule, std::span<uint8_t> starts) const {
  if (!synthetic()) {
    const auto [file, at] = Locate(first);
    if (at == firsts_[file]) starts[0] = 1;
    LS_TRY(files_[file].MarkStarts(open, at, starts));
    if (!rule.everywhere && files_[file].documents() > 1) return OkStatus();
  }
  std::vector<int32_t> read;
  if (ids.empty()) {
    read.resize(starts.size());
    LS_TRY(ReadIds(open, first, read, /*vocab=*/0));
    ids = read;
  }
  for (size_t i = 1; i < ids.size(); ++i) {
    if (std::ranges::count(rule.eos, ids[i - 1]) > 0) starts[i] = 1;
  }
  return OkStatus();
}

StatusOr<Passage> Corpus::Read(OpenFiles& open, int64_t first, int64_t count) const {
  Passage passage = {std::vector<int32_t>(count), std::vector<uint8_t>(count, 1),
                     std::vector<uint8_t>(count)};
  for (int64_t done = 0, own = 0; done < count; done += own) {
    own = InOneFile(first + done, count - done);
    const auto ids = std::span(passage.ids).subspan(done, own);
    LS_TRY(ReadIds(open, first + done, ids, options_.vocab));
    if (!synthetic()) {
      const auto [file, at] = Locate(first + done);
      LS_TRY(files_[file].ReadLossMask(open, at, std::span(passage.learnt).subspan(done, own)));
    }
    if (!options_.finds_documents || options_.packs_documents) continue;
    LS_TRY(MarkStarts(open, first + done, ids, {options_.eos, options_.eos_everywhere},
                      std::span(passage.starts).subspan(done, own)));
  }
  return passage;
}

StatusOr<std::vector<int64_t>> Corpus::Starts(OpenFiles& open, TokenRange range,
                                              const DocumentRule& rule) const {
  range = range.Meet({0, size()});
  std::vector<int64_t> starts;
  if (synthetic() && range.first == 0) starts.push_back(0);
  for (int64_t at = range.first; at < range.end();) {
    std::vector<uint8_t> flags(InOneFile(at, range.end() - at));
    LS_TRY(MarkStarts(open, at, {}, rule, flags));
    for (const uint8_t flag : flags) {
      if (flag != 0) starts.push_back(at);
      ++at;
    }
  }
  if (range.end() == size()) starts.push_back(size());
  return starts;
}

}  // namespace lockstep
