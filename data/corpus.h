#pragma once

#include <span>
#include <string>
#include <vector>

#include "data/token_file.h"

namespace lockstep {

struct CorpusOptions {
  DataFormat format = DataFormat::kAuto;
  int64_t vocab = 0;
  bool accepts_text = true;
  uint64_t seed = 0;  // of synthetic ids
};

// One run of tokens: files end to end, or synthetic ids.
class Corpus {
 public:
  // Each source is a path or a glob, whose matches come in byte order; or `synthetic`, alone.
  static StatusOr<Corpus> Open(const std::vector<std::string>& sources, CorpusOptions options);

  bool synthetic() const { return files_.empty(); }
  int64_t size() const { return synthetic() ? int64_t{1} << 56 : ends_.back(); }
  uint64_t Fingerprint() const;

  Status Read(int64_t first, std::span<int32_t> ids) const;

 private:
  Status Add(const std::string& path);

  CorpusOptions options_;
  std::vector<TokenFile> files_;
  std::vector<int64_t> ends_;  // the tokens up to the end of each file
};

}  // namespace lockstep
