#include "data/ledger.h"

#include <algorithm>
#include <filesystem>
#include <map>
#include <unordered_map>

namespace lockstep {
namespace {

namespace fs = std::filesystem;

// The most bytes that a launch reads to checksum new files, and to compare files whose time has
// changed with the checksums of `tokenize`. Past the latter, blocks are compared as they are read.
constexpr int64_t kMostToSum = int64_t{256} << 20;
constexpr int64_t kMostToCompare = int64_t{4} << 30;

// A file as this launch uses it. Synthetic data is one without a TokenFile.
struct Use {
  const TokenFile* file = nullptr;
  KnownFile now;
  int64_t index = -1;  // in the list
};

Status InBoth(const std::string& train, const std::string& valid) {
  return BadInput(train, " is in data.train, and ",
                  train == valid ? "also" : Cat("has the same tokens as ", valid),
                  " in data.valid, so the run would train on its validation data; leave it out of "
                  "data.train, or hold out a part of the data with data.split");
}

Status AddUses(const Blend& blend, bool training, std::vector<Use>& uses) {
  std::unordered_map<std::string, const TokenFile*> by_real_path;
  for (const Blend::Part& part : blend.parts()) {
    if (part.corpus.synthetic() && training)
      uses.push_back({.now = {.path = part.name, .tokens = part.corpus.size()}});
    for (int64_t i = 0; const TokenFile& file : part.corpus.files()) {
      std::error_code ignored;
      const auto [first, is_new] = by_real_path.emplace(fs::canonical(file.path(), ignored), &file);
      if (!is_new) {
        return BadInput(training ? "data.train" : "data.valid", " lists the same file twice, as ",
                        first->second->path(), " and as ", file.path(),
                        "; name it once, and give it a source and a weight of its own to read "
                        "more of it");
      }
      LS_ASSIGN(KnownFile now, KnownFile::Of(file, /*whole=*/false));
      if (training) now.tokens = part.corpus.TokensOf(i++);
      uses.push_back({&file, std::move(now)});
    }
  }
  return OkStatus();
}

class Ledger {
 public:
  explicit Ledger(std::vector<KnownFile>& known) : known_(known), claimed_(known.size()) {
    for (int64_t i = 0; i < std::ssize(known); ++i) {
      by_path_[known[i].path] = i;
      by_ends_.emplace(known[i].ends, i);
    }
  }

  // Files that kept their names come first, so that a copy does not take the place of its original.
  Status Enter(std::vector<Use>& uses) {
    for (Use& use : uses) LS_TRY(FindByName(use));
    for (Use& use : uses) LS_TRY(FindByContents(use));
    for (Use& use : uses) LS_TRY(use.index < 0 ? CheckNew(use) : CheckSameUse(use));
    // An entry whose name another file has taken keeps none.
    for (const Use& use : uses) {
      if (const auto old = by_path_.find(use.now.path); old != by_path_.end())
        known_[old->second].path.clear();
    }
    for (Use& use : uses) {
      if (use.index < 0) {
        use.index = std::ssize(known_);
        known_.emplace_back();
      }
      known_[use.index] = use.now;
    }
    return OkStatus();
  }

  std::vector<std::string> Warnings() const {
    if (unchecked_.empty()) return {};
    return {Cat("warning: ", unchecked_[0],
                unchecked_.size() > 1 ? Cat(" and ", unchecked_.size() - 1, " more") : "",
                ": the time has changed, and without checksums from `lockstep tokenize` only the "
                "size and both ends could be compared; those are the same")};
  }

 private:
  static bool Spend(int64_t& budget, const Use& use) {
    if (use.file == nullptr || use.now.stamp.bytes > budget) return false;
    budget -= use.now.stamp.bytes;
    return true;
  }

  static Status ReadWhole(Use& use) {
    if (use.now.checksum != 0) return OkStatus();
    LS_ASSIGN(const KnownFile whole, KnownFile::Of(*use.file, /*whole=*/true));
    use.now.checksum = whole.checksum;
    return OkStatus();
  }

  // Gives the use this entry, if it is the same file.
  Status Try(Use& use, int64_t index) {
    const KnownFile& then = known_[index];
    if (claimed_[index] || !then.Matches(use.now)) return OkStatus();
    if (then.ends == 0) {
      if (Spend(to_sum_, use)) LS_TRY(ReadWhole(use));
    } else if (use.now.stamp == then.stamp && use.now.path == then.path) {
      use.now.checksum = then.checksum;
    } else if (then.checksum != 0) {
      LS_TRY(ReadWhole(use));
    } else if (use.file != nullptr && use.now.stamp != then.stamp) {
      if (!Exists(SumsOf(use.file->path()))) {
        unchecked_.push_back(use.now.path);
      } else if (Spend(to_compare_, use)) {
        LS_TRY(KnownFile::Of(*use.file, /*whole=*/true).status());
      }
    }
    if (!then.Matches(use.now)) return OkStatus();
    claimed_[index] = true;
    use.index = index;
    return OkStatus();
  }

  Status FindByName(Use& use) {
    const auto found = by_path_.find(use.now.path);
    return found == by_path_.end() ? OkStatus() : Try(use, found->second);
  }

  Status FindByContents(Use& use) {
    auto [at, end] = by_ends_.equal_range(use.now.ends);
    while (use.index < 0 && at != end) {
      LS_TRY(Try(use, at->second));
      const KnownFile& then = known_[at->second];
      // A file that has moved keeps its own name, and one that is merely alike has another.
      if (!claimed_[at->second] &&
          fs::path(then.path).filename() == fs::path(use.now.path).filename() && !Exists(then.path))
        return then.HasChanged(use.now);
      at = claimed_[at->second] ? by_ends_.erase(at) : std::next(at);
    }
    return OkStatus();
  }

  Status CheckNew(Use& use) {
    const auto old = by_path_.find(use.now.path);
    if (old != by_path_.end() && !claimed_[old->second])
      return known_[old->second].HasChanged(use.now);
    return Spend(to_sum_, use) ? ReadWhole(use) : OkStatus();
  }

  Status CheckSameUse(const Use& use) const {
    const KnownFile& then = known_[use.index];
    if (use.now.tokens == then.tokens) return OkStatus();
    const char* otherwise =
        ", or start from the weights alone in another run.dir, with checkpoint.from and "
        "checkpoint.with_optimizer=false";
    if (use.now.tokens > then.tokens) {
      return BadInput("data.train has tokens of ", use.now.path,
                      " that this run has held out for validation; leave the file out of "
                      "data.train, or keep data.split and data.eos as they were",
                      otherwise);
    }
    return BadInput("this run has had in data.train tokens of ", use.now.path,
                    " that data.valid or data.split would now hold out; validate on other files",
                    otherwise);
  }

  std::vector<KnownFile>& known_;
  std::vector<bool> claimed_;
  std::unordered_map<std::string, int64_t> by_path_;
  std::multimap<uint64_t, int64_t> by_ends_;
  int64_t to_sum_ = kMostToSum;
  int64_t to_compare_ = kMostToCompare;
  std::vector<std::string> unchecked_;
};

// Files that are alike in size and at both ends are told apart by their checksums, unless they are
// large.
Status CheckApart(std::span<const Use> train, std::span<const Use> valid) {
  std::unordered_multimap<uint64_t, const Use*> by_ends;
  for (const Use& use : valid) by_ends.emplace(use.now.ends, &use);
  for (const Use& use : train) {
    if (use.file == nullptr) continue;
    for (auto [at, end] = by_ends.equal_range(use.now.ends); at != end; ++at) {
      const Use& other = *at->second;
      if (use.now.stamp.bytes == other.now.stamp.bytes && use.now.stamp.bytes <= kMostToSum) {
        LS_ASSIGN(const KnownFile one, KnownFile::Of(*use.file, /*whole=*/true));
        LS_ASSIGN(const KnownFile two, KnownFile::Of(*other.file, /*whole=*/true));
        if (!one.Matches(two)) continue;
      }
      return InBoth(use.now.path, other.now.path);
    }
  }
  return OkStatus();
}

}  // namespace

StatusOr<Admission> Admit(const Blend& train, const Blend* valid, std::vector<KnownFile>& known) {
  std::vector<Use> uses;
  LS_TRY(AddUses(train, /*training=*/true, uses));
  const size_t trained = uses.size();
  if (valid != nullptr) LS_TRY(AddUses(*valid, /*training=*/false, uses));
  LS_TRY(CheckApart(std::span(uses).first(trained), std::span(uses).subspan(trained)));
  Ledger ledger(known);
  LS_TRY(ledger.Enter(uses));

  Admission admission = {.warnings = ledger.Warnings()};
  auto use = uses.begin();
  for (const Blend::Part& part : train.parts()) {
    WantedSource source = {part.name,    {},        train.seq_len(),
                           part.shuffle, part.seed, part.corpus.packs()};
    source.files.resize(std::max<size_t>(part.corpus.files().size(), 1));
    for (int64_t& file : source.files) file = (use++)->index;
    admission.sources.push_back(std::move(source));
  }
  return admission;
}

}  // namespace lockstep
