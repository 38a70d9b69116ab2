#include "train/bookmarks.h"

#include <algorithm>
#include <fstream>

namespace lockstep {
namespace {

// A path may hold bytes that JSON cannot.
std::string KeyOf(const Cursor& cursor) { return AsUtf8(cursor.source); }

// Null if the line has none.
Json MarkOf(const Json& line) {
  for (const char* key : {"setup", "earlier_setup"}) {
    if (line.contains(key) && line[key].contains("start")) return line[key]["start"];
  }
  if (!line.contains("rolled_back") || !line["rolled_back"].contains("cursors")) return nullptr;
  return {{"step", line.value("step", Json())}, {"cursors", line["rolled_back"]["cursors"]}};
}

}  // namespace

Json ToJson(const Cursors& cursors) {
  Json places = Json::object();
  for (const Cursor& cursor : cursors) places[KeyOf(cursor)] = cursor.tokens;
  return places;
}

void MoveTo(const Json& places, Cursors& cursors) {
  for (const auto& [source, tokens] : places.items()) {
    if (!tokens.is_number_unsigned()) continue;
    auto own = std::ranges::find(cursors, source, KeyOf);
    if (own == cursors.end()) own = cursors.insert(own, {source});
    own->tokens = tokens;
  }
}

Progress BookmarkBefore(const std::string& run_dir, int64_t step) {
  Progress last;
  std::ifstream metrics(run_dir + "/metrics.jsonl");
  // A rollback wins over a launch from the same step, which takes up the rollback's cursors.
  bool rolled_back = false;
  for (std::string text; std::getline(metrics, text);) {
    const StatusOr<Json> line = ParseJsonObject(text, run_dir);
    const Json mark = line.ok() ? MarkOf(*line) : nullptr;
    const double at = NumberAt(mark, "step");
    const auto so_far = static_cast<double>(last.step);
    const bool is_rollback = line.ok() && line->contains("rolled_back");
    const bool is_later = at > so_far || (at == so_far && (is_rollback || !rolled_back));
    if (!is_later || at >= static_cast<double>(step)) continue;
    rolled_back = is_rollback;
    last = {.step = static_cast<int64_t>(at)};
    MoveTo(mark.value("cursors", Json()), last.cursors);
  }
  return last;
}

}  // namespace lockstep
