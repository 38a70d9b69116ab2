#include "data/blend.h"

#include <algorithm>
#include <unordered_map>

#include "core/portable.h"
#include "data/order.h"

namespace lockstep {
namespace {

constexpr size_t kMostSources = 4096;

}  // namespace

StatusOr<Blend> Blend::Open(const std::vector<Source>& sources, const CorpusOptions& corpus,
                            const BlendOptions& options) {
  if (sources.empty()) return BadInput("not set; give a token or text file, or `synthetic`");
  if (sources.size() > kMostSources)
    return BadInput("a blend may have ", kMostSources, " sources, not ", sources.size());
  Blend blend;
  blend.options_ = options;
  double total = 0;
  for (const auto& [paths, weight] : sources) {
    Part part = {Join(paths), weight};
    if (std::ranges::count(blend.parts_, part.name, &Part::name) > 0)
      return BadInput(part.name, " is listed twice; give it one weight");
    LS_ASSIGN(part.corpus, Corpus::Open(paths, corpus));
    part.samples = (part.corpus.size() - 1) / options.seq_len;
    if (part.samples <= 0) {
      return BadInput(part.name, " has ", part.corpus.size(),
                      " tokens, too few for one sample of data.seq_len=", options.seq_len,
                      " and its last target");
    }
    blend.parts_.push_back(std::move(part));
    blend.bounds_.push_back(total += weight);
  }
  if (total == 0) return BadInput("all weights are 0");
  for (Part& part : blend.parts_) part.share /= total;
  for (double& bound : blend.bounds_) bound /= total;
  return blend;
}

int64_t Blend::samples() const {
  int64_t sum = 0;
  for (const Part& part : parts_) sum += part.share > 0 ? part.samples : 0;
  return sum;
}

std::vector<std::string> Blend::Adopt(Cursors& cursors) const {
  const bool goes_on = !cursors.empty();
  std::vector<std::string> notes;
  for (const Part& part : parts_) {
    const uint64_t fingerprint = part.corpus.fingerprint();
    const auto has_moved = [&](const Cursor& c) {
      return c.fingerprint == fingerprint && std::ranges::count(parts_, c.source, &Part::name) == 0;
    };
    auto own = std::ranges::find(cursors, part.name, &Cursor::source);
    if (own == cursors.end()) own = std::ranges::find_if(cursors, has_moved);
    if (own == cursors.end()) {
      own = cursors.insert(own, {part.name, fingerprint});
      if (goes_on)
        notes.push_back(Cat(part.name, " is new to this run, and is read from its start"));
    }
    if (own->fingerprint != fingerprint) {
      notes.push_back(Cat("warning: ", part.name,
                          " is not what the checkpoint was trained on; reading goes on ",
                          own->tokens, " tokens in"));
    }
    *own = {part.name, fingerprint, own->tokens};
  }
  return notes;
}

// The multiples of the golden ratio fill [0, 1) as evenly as any can. So every stretch of a run has
// the shares to within a few samples, and needs no memory of the stretches before.
int Blend::PartAt(int64_t index) const {
  constexpr uint64_t kGolden = 0x9E3779B97F4A7C15;
  const double at = static_cast<double>(static_cast<uint64_t>(index) * kGolden >> 11) * 0x1p-53;
  return static_cast<int>(std::ranges::upper_bound(bounds_, at) - bounds_.begin());
}

std::vector<Pick> Blend::Take(Cursors& cursors, int64_t count) const {
  if (cursors.empty()) Adopt(cursors);
  std::unordered_map<std::string_view, Cursor*> by_name;
  for (Cursor& cursor : cursors) by_name.emplace(cursor.source, &cursor);
  std::vector<Cursor*> own;
  own.reserve(parts_.size());
  for (const Part& part : parts_) own.push_back(by_name.at(part.name));
  const auto turn_of = [&](const Cursor& c) { return CeilDiv(c.tokens, options_.seq_len); };
  const auto gives = [&](int p) {
    return parts_[p].share > 0 && (options_.repeats || turn_of(*own[p]) < parts_[p].samples);
  };

  int64_t index = 0;
  for (const Cursor& cursor : cursors) index += turn_of(cursor);
  std::vector<Pick> picks(count);
  const auto parts = static_cast<int>(parts_.size());
  for (Pick& pick : picks) {
    int p = PartAt(index);
    for (int tried = 1; tried < parts && !gives(p); ++tried) p = (p + 1) % parts;
    pick = {index++, gives(p) ? p : -1, turn_of(*own[p])};
    if (pick.part >= 0) own[p]->tokens = (pick.turn + 1) * options_.seq_len;
  }
  return picks;
}

int64_t Blend::FirstToken(const Pick& pick) const {
  const Part& part = parts_[pick.part];
  const bool shuffled = options_.shuffle && !part.corpus.synthetic();
  return options_.seq_len * (shuffled ? ShuffledSample(pick.turn, part.samples, options_.seed)
                                      : pick.turn % part.samples);
}

}  // namespace lockstep
