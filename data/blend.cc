#include "data/blend.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "data/order.h"

namespace lockstep {
namespace {

constexpr size_t kMostSources = 4096;

Status TooShort(const Blend::Part& part, int64_t seq_len) {
  return BadInput(part.name, " has ", part.corpus.size(),
                  " tokens, too few for one sample of data.seq_len=", seq_len,
                  " and its last target");
}

}  // namespace

StatusOr<Blend> Blend::Open(const std::vector<Source>& sources, const CorpusOptions& corpus,
                            const BlendOptions& options) {
  if (sources.empty()) return BadInput("not set; give a token or text file, or `synthetic`");
  if (sources.size() > kMostSources)
    return BadInput("a blend may have ", kMostSources, " sources, not ", sources.size());
  Blend blend;
  blend.seq_len_ = options.seq_len;
  std::set<std::string> names;
  double total = 0;
  for (const auto& [paths, weight] : sources) {
    Part part = {.name = Join(paths), .seed = options.seed};
    if (!names.insert(part.name).second)
      return BadInput(part.name, " is listed twice; give it one weight");
    LS_ASSIGN(part.corpus, Corpus::Open(paths, corpus));
    part.samples = std::max<int64_t>(part.corpus.size() - 1, 0) / options.seq_len;
    if (part.samples == 0 && !options.drops_short_sources) return TooShort(part, options.seq_len);
    part.share = part.samples == 0 ? 0 : weight;
    part.shuffle = options.shuffle && !part.corpus.synthetic();
    blend.bounds_.push_back(total += part.share);
    blend.parts_.push_back(std::move(part));
  }
  if (total == 0) {
    const auto part = std::ranges::find(blend.parts_, 0, &Part::samples);
    return part == blend.parts_.end() ? BadInput("all weights are 0")
                                      : TooShort(*part, options.seq_len);
  }
  for (Part& part : blend.parts_) part.share /= total;
  for (double& bound : blend.bounds_) bound /= total;
  return blend;
}

std::vector<TokenFile> Blend::Files() const {
  std::vector<TokenFile> files;
  for (const Part& part : parts_)
    files.insert(files.end(), part.corpus.files().begin(), part.corpus.files().end());
  return files;
}

void Blend::Follow(const Cursors& cursors, const std::vector<KnownFile>& known) {
  std::vector<Route> routes = Route::OfEach(cursors, known);
  for (size_t p = 0; p < parts_.size(); ++p) {
    parts_[p].seed = cursors.all[cursors.active[p]].seed;
    parts_[p].route = std::move(routes[p]);
  }
}

// The multiples of the golden ratio fill [0, 1) as evenly as any can. So every stretch of a run has
// the shares to within a few samples, and needs no memory of the stretches before.
int Blend::PartAt(int64_t index) const {
  constexpr uint64_t kGolden = 0x9E3779B97F4A7C15;
  const double at = static_cast<double>(static_cast<uint64_t>(index) * kGolden >> 11) * 0x1p-53;
  return static_cast<int>(std::ranges::upper_bound(bounds_, at) - bounds_.begin());
}

std::vector<Pick> Blend::Take(Cursors& cursors, int64_t count) const {
  if (cursors.all.empty()) {
    cursors.all.resize(parts_.size());
    cursors.active.resize(parts_.size());
    std::iota(cursors.active.begin(), cursors.active.end(), 0);
  }
  std::vector<Pick> picks(count);
  for (Pick& pick : picks) {
    pick.index = cursors.sequences++;
    pick.part = PartAt(pick.index);
    const Part& part = parts_[pick.part];
    Cursor& cursor = cursors.all[cursors.active[pick.part]];
    cursor.tokens += seq_len_;
    pick.ranges = part.route.Next(cursor);
    if (!pick.ranges.empty()) continue;
    // A route stands for one epoch, however many turns it took.
    const int64_t routed = part.route.turns() > 0 ? part.samples - part.route.turns() : 0;
    pick.turn = cursor.epoch * part.samples + routed + cursor.turn++;
  }
  return picks;
}

std::vector<TokenRange> Blend::RangesOf(const Pick& pick) const {
  if (!pick.ranges.empty()) return pick.ranges;
  const Part& part = parts_[pick.part];
  const int64_t sample =
      part.shuffle ? ShuffledSample(pick.turn, part.samples, part.seed) : pick.turn % part.samples;
  return {{sample * seq_len_, seq_len_}};
}

}  // namespace lockstep
