#include "train/history/old_sources.h"

#include <absl/strings/str_split.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <set>

#include "core/json.h"
#include "train/inputs.h"

namespace lockstep {
namespace {

using Paths = std::vector<std::string>;

constexpr int64_t kMostOpens = 50000;  // to find the files that a source had before others joined

std::string NameOf(const Source& source) { return AsUtf8(Join(source.paths)); }

// What each of today's sources may have been, by fingerprint: all its files, or all but the newest.
std::multimap<uint64_t, Paths> EarlierForms(const Job& then, const std::vector<Source>& now) {
  const auto is_older = [](const std::string& a, const std::string& b) {
    std::error_code ignored;
    return std::filesystem::last_write_time(a, ignored) <
           std::filesystem::last_write_time(b, ignored);
  };
  std::multimap<uint64_t, Paths> forms;
  int64_t opens = 0;
  for (const Source& source : now) {
    for (Paths paths = source.paths; !paths.empty();) {
      const StatusOr<Blend> blend = OpenBlend(then, {{paths}});
      if (!blend.ok()) break;
      const Corpus& corpus = blend->parts()[0].corpus;
      forms.emplace(corpus.fingerprint(), std::exchange(paths, {}));
      for (const TokenFile& file : corpus.files()) paths.push_back(file.path());
      opens += std::ssize(paths);
      if (paths.empty() || opens > kMostOpens) break;
      paths.erase(std::ranges::max_element(paths, is_older));
    }
  }
  return forms;
}

}  // namespace

StatusOr<Blend> OpenBlend(Job job, std::vector<Source> sources) {
  job.settings.data.train = std::move(sources);
  LS_ASSIGN(const Loader loader, OpenLoader(job, 0, /*training=*/true));
  return loader.blend();
}

StatusOr<OldSources> FindOldSources(const std::vector<TokensRead>& cursors, const Job& then,
                                    const std::vector<Source>& now) {
  std::map<std::string, uint64_t> fingerprints;
  for (const TokensRead& cursor : cursors) fingerprints[cursor.source] = cursor.fingerprint;
  std::set<std::string> named_now;
  for (const Source& source : now) named_now.insert(NameOf(source));
  std::optional<std::multimap<uint64_t, Paths>> forms;

  OldSources found;
  const auto find = [&](const std::string& name, Paths paths) {
    const uint64_t fingerprint = fingerprints.extract(name).mapped();
    const StatusOr<Blend> blend = OpenBlend(then, {{paths}});
    if (!blend.ok() || blend->parts()[0].corpus.fingerprint() != fingerprint) {
      if (!forms) forms = EarlierForms(then, now);
      const auto form = forms->extract(fingerprint);
      if (!form && !named_now.contains(name)) return OkStatus();
      if (!form) {
        return Damaged(name,
                       " is not what the checkpoint was trained on, so nothing tells which of its "
                       "tokens were read; take one step with its files as they were, after which "
                       "files may join or leave, or name them otherwise to read them as new data");
      }
      paths = form.mapped();
    }
    found.sources.push_back({std::move(paths)});
    found.names.push_back(name);
    return OkStatus();
  };
  for (const Source& source : then.settings.data.train) {
    if (fingerprints.contains(NameOf(source))) LS_TRY(find(NameOf(source), source.paths));
  }
  found.in_blend = found.sources.size();
  while (!fingerprints.empty()) {
    const std::string name = fingerprints.begin()->first;
    LS_TRY(find(name, absl::StrSplit(name, ", ")));
  }
  return found;
}

}  // namespace lockstep
