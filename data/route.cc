#include "data/route.h"

#include <algorithm>
#include <utility>

#include "data/order.h"
#include "data/packing.h"

namespace lockstep {

bool Route::Visits::Include(int64_t window) const {
  if (window >= windows) return false;
  return turn == windows || (shuffle ? TurnOfSample(window, epoch, windows, seed) : window) < turn;
}

StatusOr<TokenRanges> Route::Visits::Left(const TokenRange& tokens, const TokenRange& file,
                                          const Corpus& corpus, OpenFiles& open) const {
  // A window's last document may reach into the next window.
  const int64_t from = std::max(tokens.first - (packs ? seq_len : 0), file.first);
  const int64_t origin = file.first - start;
  TokenRanges left;
  for (int64_t w = (from - origin) / seq_len; origin + w * seq_len < tokens.end(); ++w) {
    if (!Include(w)) Append(left, file.Meet({origin + w * seq_len, seq_len}));
  }
  if (!packs) return left;

  const auto moved = [&](int64_t edge) -> StatusOr<int64_t> {
    if (edge <= from || edge >= tokens.end()) return edge;
    LS_ASSIGN(const auto edges, WindowEdges::Find(corpus, open, {edge, 0}, seq_len, *packs));
    return edges.Moved(edge);
  };
  for (TokenRange& range : left) {
    LS_ASSIGN(const int64_t first, moved(range.first));
    LS_ASSIGN(const int64_t end, moved(range.end()));
    range = TokenRange::Between(first, end);
  }
  auto piece = std::ranges::upper_bound(unpacked, tokens.first - file.first, {}, &TokenRange::end);
  for (; piece != unpacked.end() && file.first + piece->first < tokens.end(); ++piece)
    left.push_back({file.first + piece->first, piece->count});
  std::ranges::sort(left, {}, &TokenRange::first);
  return left;
}

void Route::Record(const Cursor& c, const std::vector<KnownFile>& known,
                   std::vector<std::vector<Visits>>& visits) {
  const FileLayout layout = FileLayout::Expand(c.layout, known);
  TokenRanges pieces = c.packs ? c.pending : TokenRanges();
  std::ranges::sort(pieces, {}, &TokenRange::first);
  auto piece = pieces.begin();
  for (int64_t before = 0; const auto& [file, start] : layout.files) {
    Visits& v = visits[file].emplace_back(
        Visits{start, c.seq_len, layout.Windows(c), c.shuffle, c.seed, c.epoch, c.turn, c.packs});
    for (; piece != pieces.end() && piece->first < before + known[file].tokens; ++piece)
      v.unpacked.push_back({piece->first - before, piece->count});
    before += known[file].tokens;
  }
}

Route Route::Of(const Cursor& cursor, const std::vector<KnownFile>& known,
                std::vector<std::vector<Visits>>& visits) {
  const FileLayout layout = FileLayout::Expand(cursor.layout, known);
  Route route;
  route.turns_ = layout.Windows(cursor);
  int64_t tokens = 0;
  double unread = 0;
  for (const auto& [file, start] : layout.files) {
    auto left = static_cast<double>(known[file].tokens);
    for (const Visits& v : visits[file]) {
      left *=
          v.turn < v.windows ? 1 - static_cast<double>(v.turn) / static_cast<double>(v.windows) : 0;
      if (v.packs) route.follows_packing_ = true;
    }
    unread += left;
    route.stops_.push_back({start, {tokens, known[file].tokens}, std::move(visits[file])});
    tokens += known[file].tokens;
  }
  route.unread_share_ = unread / static_cast<double>(layout.size);
  const auto was_visited = [](const Stop& stop) { return !stop.earlier.empty(); };
  if (tokens == layout.size && std::ranges::none_of(route.stops_, was_visited)) return {};
  return route;
}

std::vector<Route> Route::OfEach(const Cursors& cursors, const std::vector<KnownFile>& known) {
  std::vector<int64_t> place(cursors.all.size(), -1);  // among the active
  for (int64_t i = 0; i < std::ssize(cursors.active); ++i) place[cursors.active[i]] = i;
  std::vector<Route> routes(cursors.active.size());
  std::vector<std::vector<Visits>> visits(known.size());
  for (size_t i = 0; i < cursors.all.size(); ++i) {
    if (place[i] < 0) Record(cursors.all[i], known, visits);
    if (place[i] >= 0) routes[place[i]] = Of(cursors.all[i], known, visits);
  }
  return routes;
}

TokenRange Route::WithoutGaps(const TokenRange& range) const {
  const auto tokens_before = [&](int64_t place) -> int64_t {
    const auto next = std::ranges::upper_bound(stops_, place, {}, &Stop::start);
    if (next == stops_.begin()) return 0;
    const Stop& stop = *std::prev(next);
    return stop.tokens.first + std::min(place - stop.start, stop.tokens.count);
  };
  return TokenRange::Between(tokens_before(range.first), tokens_before(range.end()));
}

StatusOr<TokenRanges> Route::Unread(const TokenRange& tokens, const Corpus& corpus,
                                    OpenFiles& open) const {
  TokenRanges unread;
  auto stop = std::ranges::upper_bound(stops_, tokens.first, {},
                                       [](const Stop& s) { return s.tokens.end(); });
  for (; stop != stops_.end() && stop->tokens.first < tokens.end(); ++stop) {
    const TokenRange own = tokens.Meet(stop->tokens);
    TokenRanges ranges = {own};
    for (auto v = stop->earlier.begin(); v != stop->earlier.end() && !ranges.empty(); ++v) {
      LS_ASSIGN(const TokenRanges left, v->Left(own, stop->tokens, corpus, open));
      ranges = Intersection(ranges, left);
    }
    for (const TokenRange& range : ranges) Append(unread, range);
  }
  return unread;
}

}  // namespace lockstep
