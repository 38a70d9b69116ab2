#include "data/blend.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <set>

#include "data/order.h"
#include "data/packing.h"

namespace lockstep {
namespace {

constexpr size_t kMostSources = 4096;

Status TooShort(const Blend::Part& part, int64_t seq_len) {
  return BadInput(part.name, " has ", part.corpus.size(),
                  " tokens, too few for one sample of data.seq_len=", seq_len,
                  " and its last target");
}

// A turn after the route, counted over all epochs. A route stands for one epoch, however many turns
// it took.
int64_t TurnOfRun(const Blend::Part& part, int64_t epoch, int64_t turn) {
  const int64_t routed = part.route.turns() > 0 ? part.windows - part.route.turns() : 0;
  return epoch * part.windows + routed + turn;
}

int64_t WindowAt(const Blend::Part& part, int64_t turn_of_run, int64_t windows) {
  return part.shuffle ? ShuffledSample(turn_of_run, windows, part.seed) : turn_of_run % windows;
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
    part.windows = WindowsIn(part.corpus.size(), options.seq_len, corpus.packs_documents);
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

StatusOr<std::vector<Pick>> Blend::Take(Cursors& cursors, int64_t count) const {
  OpenFiles open;
  return Take(cursors, count, [&](const WindowTurn& turn) { return Visit(turn, open); });
}

StatusOr<std::vector<Pick>> Blend::Take(Cursors& cursors, int64_t count,
                                        const Visitor& visit) const {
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
    LS_ASSIGN(pick.ranges, part.corpus.packs() ? Pack(pick.part, cursor, visit)
                                               : JoinUnread(pick.part, cursor, visit));
    cursor.tokens += pick.ranges.empty() ? seq_len_ : TokensIn(pick.ranges);
    if (pick.ranges.empty()) pick.turn = TurnOfRun(part, cursor.epoch, cursor.turn++);
  }
  return picks;
}

StatusOr<TokenRanges> Blend::Pack(int part, Cursor& c, const Visitor& visit) const {
  while (NeedsMorePieces(c.pending, seq_len_)) {
    // An epoch's last pieces go before the next epoch's first.
    const int64_t past_route = c.turn - parts_[part].route.turns();
    if (past_route >= 0 && past_route % parts_[part].windows == 0 && !c.pending.empty()) break;
    LS_ASSIGN(const TokenRanges pieces, visit({part, c.epoch, c.turn++}));
    c.pending.insert(c.pending.end(), pieces.begin(), pieces.end());
  }
  return TakeBestFit(c.pending, seq_len_);
}

StatusOr<TokenRanges> Blend::JoinUnread(int part, Cursor& c, const Visitor& visit) const {
  while (c.turn < parts_[part].route.turns()) {
    LS_ASSIGN(TokenRanges unread, visit({part, c.epoch, c.turn++}));
    // A whole window stays whole, unless that would take tokens out of the files' order.
    if (c.shuffle && TokensIn(unread) == seq_len_) return unread;
    for (const TokenRange& range : unread) Append(c.pending, range);
    if (TokensIn(c.pending) >= seq_len_) return TakeFirst(c.pending, seq_len_);
  }
  c.pending.clear();
  return TokenRanges();
}

TokenRanges Blend::RangesOf(const Pick& pick) const {
  if (!pick.ranges.empty()) return pick.ranges;
  const Part& part = parts_[pick.part];
  return {{WindowAt(part, pick.turn, part.windows) * seq_len_, seq_len_}};
}

StatusOr<TokenRanges> Blend::Visit(const WindowTurn& turn, OpenFiles& open) const {
  const Part& part = parts_[turn.part];
  const Route& route = part.route;
  const bool routed = turn.count < route.turns();
  const int64_t number =
      routed ? WindowAt(part, turn.epoch * route.turns() + turn.count, route.turns())
             : WindowAt(part, TurnOfRun(part, turn.epoch, turn.count), part.windows);
  TokenRange window = {number * seq_len_, seq_len_};
  window = routed ? route.WithoutGaps(window) : window.Meet({0, part.corpus.size()});
  const std::optional<DocumentRule> rule = part.corpus.packs();
  const TokenRange reach = {window.first, window.count + (rule ? seq_len_ : 0)};
  LS_ASSIGN(TokenRanges unread,
            routed ? route.Unread(reach, part.corpus, open) : TokenRanges{reach});
  if (!rule || unread.empty()) return unread;
  LS_ASSIGN(const auto edges, WindowEdges::Find(part.corpus, open, window, seq_len_, *rule));
  return edges.Pieces(unread, window);
}

bool Blend::Scans() const {
  return std::ranges::any_of(
      parts_, [](const Part& part) { return part.corpus.packs() || part.route.follows_packing(); });
}

std::vector<WindowTurn> Blend::LikelyScans(const Cursors& cursors, int64_t sequences) const {
  constexpr int64_t kSpare = 16;        // windows
  constexpr double kLeastYield = 0.01;  // of a window's tokens, which bounds the list
  std::map<int, int64_t> counts;        // of sequences, by part
  for (int64_t i = 0; i < sequences; ++i) ++counts[PartAt(cursors.sequences + i)];
  std::vector<WindowTurn> turns;
  for (const auto& [p, count] : counts) {
    const Route& route = parts_[p].route;
    const Cursor& c = cursors.all[cursors.active[p]];
    const bool routed = c.turn < route.turns();
    if (!c.packs && !(routed && route.follows_packing())) continue;
    // Nearly every window has a piece.
    const int64_t lacking = c.packs ? kPiecesToChooseFrom - std::ssize(c.pending) : 0;
    const int64_t windows = count + std::max<int64_t>(lacking, 0);
    const double yield = routed ? std::max(route.unread_share(), kLeastYield) : 1;
    int64_t end = c.turn + kSpare + std::llround(static_cast<double>(windows) / yield);
    end = std::min(end, c.packs ? c.turn + parts_[p].windows + count : route.turns());
    for (int64_t turn = c.turn; turn < end; ++turn) turns.push_back({p, c.epoch, turn});
  }
  return turns;
}

StatusOr<double> Blend::EstimateFill(int part) const {
  const Part& own = parts_[part];
  if (!own.corpus.packs()) return 1.0;
  // The sources share the sample, so that many of them do not slow a start.
  const double wanted = std::max(32.0, 4 * kPiecesToChooseFrom * own.share);
  OpenFiles open;
  TokenRanges pieces;
  int64_t turn = 0;
  while (turn < own.windows && static_cast<double>(pieces.size()) < wanted) {
    LS_ASSIGN(const TokenRanges more, Visit({part, 0, own.route.turns() + turn++}, open));
    pieces.insert(pieces.end(), more.begin(), more.end());
  }
  int64_t tokens = 0;
  int64_t places = 0;
  while (!pieces.empty()) {
    const int64_t taken = TokensIn(TakeBestFit(pieces, seq_len_));
    tokens += taken;
    // The last sequence of a sample would have found more pieces.
    places += pieces.empty() && turn < own.windows ? taken : seq_len_;
  }
  return static_cast<double>(tokens) / static_cast<double>(places);
}

}  // namespace lockstep
