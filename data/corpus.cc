#include "data/corpus.h"

#include <glob.h>

#include <algorithm>

#include "core/hash.h"
#include "core/random.h"

namespace lockstep {
namespace {

StatusOr<std::vector<std::string>> Expand(const std::string& source) {
  if (Exists(source) || source.find_first_of("*?[") == std::string::npos) {
    return std::vector{source};
  }
  glob_t found{};
  glob(source.c_str(), GLOB_NOSORT, nullptr, &found);
  std::vector<std::string> paths(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  globfree(&found);
  if (paths.empty()) return BadInput("no file matches ", source);

  // A pattern may match both files of a Megatron pair.
  for (std::string& path : paths) {
    if (path.ends_with(".idx")) path.replace(path.size() - 3, 3, "bin");
  }
  std::ranges::sort(paths);
  paths.erase(std::unique(paths.begin(), paths.end()), paths.end());
  return paths;
}

}  // namespace

StatusOr<Corpus> Corpus::Open(const std::vector<std::string>& sources, CorpusOptions options) {
  if (sources.empty()) return BadInput("not set; give a token or text file, or `synthetic`");
  Corpus corpus;
  corpus.options_ = options;
  if (sources == std::vector<std::string>{"synthetic"}) return corpus;
  for (const std::string& source : sources) {
    LS_ASSIGN(const auto paths, Expand(ExpandHome(source)));
    for (const std::string& path : paths) LS_TRY(corpus.Add(path));
  }
  return corpus;
}

Status Corpus::Add(const std::string& path) {
  LS_ASSIGN(TokenFile file, TokenFile::Open(path, options_.format));
  if (file.is_text() && !options_.accepts_text) {
    return BadInput(path,
                    " is text, but the model has its own tokenizer; turn the text into a "
                    "token file with `lockstep tokenize`");
  }
  ends_.push_back((ends_.empty() ? 0 : ends_.back()) + file.size());
  files_.push_back(std::move(file));
  return OkStatus();
}

uint64_t Corpus::Fingerprint() const {
  uint64_t all = 0;
  for (const TokenFile& f : files_) all = Hash(Cat(f.file().Fingerprint(), " ", f.size()), all);
  return all;
}

Status Corpus::Read(int64_t first, std::span<int32_t> ids) const {
  if (synthetic()) {
    for (int32_t& id : ids) {
      const uint64_t word = Philox(options_.seed, first++, 0).word[0];
      id = static_cast<int32_t>(word * options_.vocab >> 32);
    }
    return OkStatus();
  }
  for (auto i = std::ranges::upper_bound(ends_, first) - ends_.begin(); !ids.empty(); ++i) {
    const int64_t count = std::min<int64_t>(std::ssize(ids), ends_[i] - first);
    LS_TRY(files_[i].Read(first - (ends_[i] - files_[i].size()), ids.first(count), options_.vocab));
    ids = ids.subspan(count);
    first += count;
  }
  return OkStatus();
}

}  // namespace lockstep
