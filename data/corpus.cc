#include "data/corpus.h"

#include <algorithm>

#include "core/hash.h"
#include "core/random.h"
#include "data/file_list.h"
#include "data/split.h"

namespace lockstep {

StatusOr<Corpus> Corpus::Open(const std::vector<std::string>& paths, CorpusOptions options) {
  Corpus corpus;
  corpus.options_ = std::move(options);
  if (paths == SyntheticData()[0].paths) return corpus;
  for (const std::string& pattern : paths) {
    LS_ASSIGN(const auto matches, ListTokenFiles(ExpandHome(pattern)));
    for (const std::string& path : matches) LS_TRY(corpus.Add(path));
  }
  LS_TRY(CheckOneKind(corpus.files_));
  LS_TRY(corpus.Cut());
  LS_TRY(corpus.TakeFingerprint());
  return corpus;
}

Status Corpus::Add(const std::string& path) {
  LS_ASSIGN(TokenFile file, TokenFile::Open(path, options_.format, options_.vocab));
  if (file.format() == DataFormat::kText && !options_.accepts_text) {
    return BadInput(path,
                    " is text, but the model has its own tokenizer; turn the text into a "
                    "token file with `lockstep tokenize`");
  }
  if (options_.finds_documents && options_.eos.empty() && file.documents() == 0) {
    return BadInput("data.mask_documents needs data.eos, since neither the model nor ", path,
                    " tells where documents end");
  }
  files_.push_back(std::move(file));
  return OkStatus();
}

Status Corpus::Cut() {
  const CutOptions cut = {options_.vocab, options_.eos, files_.size() == 1};
  for (const TokenFile& file : files_) {
    LS_ASSIGN(const int64_t first, CutBetweenDocuments(file, options_.from, cut));
    LS_ASSIGN(const int64_t end, CutBetweenDocuments(file, options_.to, cut));
    firsts_.push_back(first);
    ends_.push_back((ends_.empty() ? 0 : ends_.back()) + std::max(first, end) - first);
  }
  return OkStatus();
}

// Hashes every file's size, and the contents of at most 64 of the files.
Status Corpus::TakeFingerprint() {
  const int64_t stride = CeilDiv(std::ssize(files_), 64);
  for (int64_t i = 0; i < std::ssize(files_); ++i) {
    uint64_t contents = 0;
    if (i % stride == 0) {
      LS_ASSIGN(const MappedFile file, MappedFile::Open(files_[i].path()));
      contents = file.Fingerprint();
    }
    fingerprint_ = Hash(Cat(contents, " ", files_[i].size()), fingerprint_);
  }
  return OkStatus();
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
