#include "data/route.h"

#include <algorithm>
#include <utility>

#include "data/order.h"

namespace lockstep {
namespace {

void Append(std::vector<TokenRange>& ranges, const TokenRange& next) {
  if (next.count == 0) return;
  if (ranges.empty() || ranges.back().first + ranges.back().count != next.first)
    ranges.push_back({next.first, 0});
  ranges.back().count += next.count;
}

int64_t TokensIn(const std::vector<TokenRange>& ranges) {
  int64_t sum = 0;
  for (const TokenRange& range : ranges) sum += range.count;
  return sum;
}

// Takes `count` tokens off the front.
std::vector<TokenRange> TakeFirst(std::vector<TokenRange>& ranges, int64_t count) {
  std::vector<TokenRange> taken;
  std::vector<TokenRange> rest;
  for (const TokenRange& range : ranges) {
    const int64_t own = std::min(count, range.count);
    Append(taken, {range.first, own});
    Append(rest, {range.first + own, range.count - own});
    count -= own;
  }
  ranges = std::move(rest);
  return taken;
}

}  // namespace

bool Route::Visits::Include(int64_t window) const {
  if (window >= windows) return false;
  return turn == windows || (shuffle ? TurnOfSample(window, epoch, windows, seed) : window) < turn;
}

std::vector<Route> Route::OfEach(const Cursors& cursors, const std::vector<KnownFile>& known) {
  std::vector<int64_t> place(cursors.all.size(), -1);  // among the active
  for (int64_t i = 0; i < std::ssize(cursors.active); ++i) place[cursors.active[i]] = i;
  std::vector<Route> routes(cursors.active.size());
  std::vector<std::vector<Visits>> visits(known.size());
  for (size_t i = 0; i < cursors.all.size(); ++i) {
    const Cursor& c = cursors.all[i];
    const FileLayout layout = FileLayout::Expand(c.layout, known);
    const int64_t windows = layout.Windows(c.seq_len);
    if (place[i] < 0) {
      for (const auto& [file, start] : layout.files)
        visits[file].push_back({start, c.seq_len, windows, c.shuffle, c.seed, c.epoch, c.turn});
      continue;
    }
    Route route;
    int64_t tokens = 0;
    for (const auto& [file, start] : layout.files) {
      route.stops_.push_back({start, {tokens, known[file].tokens}, std::move(visits[file])});
      tokens += known[file].tokens;
    }
    route.turns_ = windows;
    const auto was_visited = [](const Stop& stop) { return !stop.earlier.empty(); };
    if (tokens < layout.size || std::ranges::any_of(route.stops_, was_visited))
      routes[place[i]] = std::move(route);
  }
  return routes;
}

std::vector<TokenRange> Route::Unread(int64_t begin, int64_t end) const {
  std::vector<TokenRange> ranges;
  auto stop = std::ranges::upper_bound(stops_, begin, {}, &Stop::start);
  if (stop != stops_.begin()) --stop;
  for (; stop != stops_.end() && stop->start < end; ++stop) {
    const int64_t last = std::min(end - stop->start, stop->tokens.count);
    for (int64_t at = std::max<int64_t>(begin - stop->start, 0), next = 0; at < last; at = next) {
      next = last;
      bool visited = false;
      for (const Visits& v : stop->earlier) {
        next = std::min(next, at + v.seq_len - (v.start + at) % v.seq_len);
        visited = visited || v.Include((v.start + at) / v.seq_len);
      }
      if (!visited) Append(ranges, {stop->tokens.first + at, next - at});
    }
  }
  return ranges;
}

std::vector<TokenRange> Route::Next(Cursor& c) const {
  while (c.turn < turns_) {
    const int64_t window =
        c.shuffle ? ShuffledSample(c.epoch * turns_ + c.turn, turns_, c.seed) : c.turn;
    ++c.turn;
    std::vector<TokenRange> unread = Unread(window * c.seq_len, (window + 1) * c.seq_len);
    // A whole window stays whole, unless that would take tokens out of the files' order.
    if (c.shuffle && TokensIn(unread) == c.seq_len) return unread;
    for (const TokenRange& range : unread) Append(c.pending, range);
    if (TokensIn(c.pending) >= c.seq_len) return TakeFirst(c.pending, c.seq_len);
  }
  c.pending.clear();
  return {};
}

}  // namespace lockstep
