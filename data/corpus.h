#pragma once

#include <string>
#include <vector>

#include "data/cursor.h"
#include "data/token_file.h"
#include "dist/world.h"

namespace lockstep {

struct CorpusOptions {
  DataFormat format = DataFormat::kAuto;
  int64_t vocab = 0;
  bool accepts_text = true;
  uint64_t seed = 0;             // of synthetic ids
  bool finds_documents = false;  // in each passage that is read
  bool packs_documents = false;  // then a passage is one document, and none are looked for
  std::vector<int64_t> eos;      // ids that end a document
  bool eos_everywhere = false;   // and not only in files whose index does not tell
  // The part of each file that the corpus has, as fractions of it.
  double from = 0;
  double to = 1;
  // With ranks, opening is collective: their root alone reads the headers, and tells the others.
  const World* ranks = nullptr;
};

// A run of tokens, with two flags for each.
struct Passage {
  std::vector<int32_t> ids;
  std::vector<uint8_t> learnt;
  std::vector<uint8_t> starts;  // a document, if those are found
};

// One run of tokens: files end to end, or synthetic ids.
class Corpus {
 public:
  // Each of `paths` is a path or a glob, whose matches come in byte order; or `synthetic`, alone.
  static StatusOr<Corpus> Open(const std::vector<std::string>& paths, CorpusOptions options);

  bool synthetic() const { return files_.empty(); }
  int64_t size() const { return synthetic() ? int64_t{1} << 56 : ends_.back(); }
  const std::vector<TokenFile>& files() const { return files_; }
  // The rule for its documents, if they are packed.
  std::optional<DocumentRule> packs() const;
  // How many tokens the corpus has of a file.
  int64_t TokensOf(int64_t file) const { return ends_[file] - (file == 0 ? 0 : ends_[file - 1]); }

  // The file that holds a token, and the token's index in that file.
  std::pair<int64_t, int64_t> Locate(int64_t token) const;
  StatusOr<Passage> Read(OpenFiles& open, int64_t first, int64_t count) const;
  // The tokens of a range at which documents start, of which its first may be missing. The corpus's
  // end counts as one. The range may reach past both ends, and its ids are not checked.
  StatusOr<std::vector<int64_t>> Starts(OpenFiles& open, TokenRange range,
                                        const DocumentRule& rule) const;

 private:
  // Each file, packed with the first and the end of the tokens that the corpus has of it.
  static StatusOr<std::string> Survey(const std::vector<std::string>& paths,
                                      const CorpusOptions& options);
  // How many tokens from `first` on lie in one file, up to `most`.
  int64_t InOneFile(int64_t first, int64_t most) const;
  // Reads tokens that lie in one file.
  Status ReadIds(OpenFiles& open, int64_t first, std::span<int32_t> ids, int64_t vocab) const;
  // Flags the starts of documents among such tokens. If `ids` is empty, they are read as needed.
  Status MarkStarts(OpenFiles& open, int64_t first, std::span<const int32_t> ids,
                    const DocumentRule& rule, std::span<uint8_t> starts) const;

  CorpusOptions options_;
  std::vector<TokenFile> files_;
  std::vector<int64_t> firsts_;  // the token of each file at which the corpus's part starts
  std::vector<int64_t> ends_;    // the tokens up to the end of each file's part
};

}  // namespace lockstep
