#include <absl/strings/escaping.h>

#include <algorithm>
#include <array>

#include "core/io/disk.h"
#include "core/io/file.h"
#include "core/json.h"
#include "data/file_layout.h"
#include "train/history/history.h"

namespace lockstep {
namespace {

constexpr int kFormat = 4;
constexpr std::array<std::string_view, 4> kCauses = {"start", "branch", "resume", "rollback"};

std::string PathIn(const std::string& run_dir) { return run_dir + "/history.json"; }

// A path may hold any bytes, and JSON only UTF-8.
std::string Escaped(const std::string& path) { return absl::CEscape(path); }
std::string Unescaped(const Json& json) {
  std::string path;
  if (!absl::CUnescape(json.get<std::string>(), &path)) throw std::runtime_error("a bad escape");
  return path;
}

}  // namespace

// nlohmann::json finds these by their names.
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(TokenRange, first, count)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(DocumentRule, eos, everywhere)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(FileRange, gap, first, count)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ScheduleAnchor, step, rate, height)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SaveMarks, last, usable, sound)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Platform, build, device)

// NOLINTBEGIN(misc-use-internal-linkage,misc-use-anonymous-namespace)
void to_json(Json& json, const Cursor& c) {
  json = {{"source", Escaped(c.source)},
          {"tokens", c.tokens},
          {"layout", c.layout},
          {"seq_len", c.seq_len},
          {"shuffle", c.shuffle},
          {"seed", c.seed},
          {"epoch", c.epoch},
          {"turn", c.turn},
          {"pending", c.pending}};
  if (c.packs) json["packs"] = *c.packs;
}
void from_json(const Json& json, Cursor& c) {
  c = {Unescaped(json.at("source")),
       json.at("tokens"),
       json.at("layout"),
       json.at("seq_len"),
       json.at("shuffle"),
       json.at("seed"),
       json.at("epoch"),
       json.at("turn"),
       json.at("pending")};
  if (json.contains("packs")) c.packs = json["packs"].get<DocumentRule>();
}

void to_json(Json& json, const LossTrend& t) {
  json = {{"since", t.since},     {"recent", t.recent}, {"best", t.best},
          {"ceiling", t.ceiling}, {"risen", t.risen},   {"norms", t.norms}};
}
void from_json(const Json& json, LossTrend& t) {
  t = {json.at("since"),   json.at("recent"), json.at("best"),
       json.at("ceiling"), json.at("risen"),  json.value("norms", Json::array())};
}

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Cursors, sequences, all, active)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Position, step, tokens, cursors, losses)

// A run may have many files, so each is a row.
void to_json(Json& json, const KnownFile& f) {
  json = {Escaped(f.path), f.tokens, f.stamp.bytes, f.stamp.times, f.ends, f.checksum};
}
void from_json(const Json& json, KnownFile& f) {
  f = {Unescaped(json.at(0)), json.at(1), {json.at(2), json.at(3)}, json.at(4), json.at(5)};
}

void to_json(Json& json, const RunOrigin& o) {
  json = {{"from", Escaped(o.from)},
          {"checkpoint", Escaped(o.checkpoint)},
          {"checkpoint_id", o.checkpoint_id},
          {"longest_sequence", o.longest_sequence}};
  if (o.weights) json["weights"] = *o.weights;
}
void from_json(const Json& json, RunOrigin& o) {
  o = {std::nullopt, Unescaped(json.at("from")), Unescaped(json.at("checkpoint")),
       json.at("checkpoint_id"), json.at("longest_sequence")};
  if (json.contains("weights")) o.weights = json["weights"].get<uint64_t>();
}

void to_json(Json& json, const Stage& s) {
  json = {{"step", s.step},
          {"cause", kCauses[s.cause]},
          {"settings", s.settings},
          {"new_data", s.new_data},
          {"anchor", s.anchor}};
  if (s.cursors) json["cursors"] = *s.cursors;
}
void from_json(const Json& json, Stage& s) {
  const auto* cause = std::ranges::find(kCauses, json.at("cause").get<std::string>());
  if (cause == kCauses.end()) throw std::runtime_error("a stage has an unknown cause");
  s = {json.at("step"),     static_cast<Stage::Cause>(cause - kCauses.begin()),
       json.at("settings"), std::nullopt,
       json.at("new_data"), json.at("anchor")};
  if (json.contains("cursors")) s.cursors = json["cursors"].get<Cursors>();
}
// NOLINTEND(misc-use-internal-linkage,misc-use-anonymous-namespace)

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RunHistory, origin, files, stages, now, saves)

namespace {

// Readers index and divide by these numbers.
bool MakesSense(const Cursors& cursors, const std::vector<KnownFile>& files) {
  const auto range_fits = [&](const FileRange& r) {
    return std::min({r.gap, r.first, r.count}) >= 0 && r.count <= std::ssize(files) - r.first;
  };
  const auto pieces_fit = [&](const Cursor& c) {
    int64_t tokens = 0;
    for (const PlacedFile& placed : FileLayout::Expand(c.layout, files).files)
      tokens += files[placed.file].tokens;
    return std::ranges::all_of(c.pending, [&](const TokenRange& r) {
      return r.first >= 0 && r.count > 0 &&
             (!c.packs || (r.count <= c.seq_len && r.first <= tokens - r.count));
    });
  };
  const auto cursor_fits = [&](const Cursor& c) {
    return c.seq_len > 0 && c.epoch >= 0 && c.turn >= 0 &&
           std::ranges::all_of(c.layout, range_fits) && pieces_fit(c);
  };
  return std::ranges::all_of(cursors.all, cursor_fits) &&
         std::ranges::all_of(cursors.active,
                             [&](int64_t i) { return i >= 0 && i < std::ssize(cursors.all); });
}

bool MakesSense(const RunHistory& h) {
  return !h.stages.empty() && std::ranges::is_sorted(h.stages, {}, &Stage::step) &&
         std::ranges::all_of(h.files, [](const KnownFile& f) { return f.tokens >= 0; }) &&
         MakesSense(h.now.cursors, h.files) && std::ranges::all_of(h.stages, [&](const Stage& s) {
           return s.cursors ? MakesSense(*s.cursors, h.files) : s.cause != Stage::kRollback;
         });
}

}  // namespace

std::string RunHistory::ToJson() const {
  Json json = *this;
  json["format"] = kFormat;
  if (platform) json["platform"] = *platform;
  return Dump(json);
}

StatusOr<RunHistory> RunHistory::Parse(std::string_view text, const std::string& source) {
  LS_ASSIGN(const Json json, ParseJsonObject(text, source));
  if (NumberAt(json, "format") > kFormat) {
    return BadInput(source, " has a history of format ", json["format"],
                    ", and this Lockstep reads up to ", kFormat, "; use a newer one");
  }
  try {
    auto history = json.get<RunHistory>();
    if (json.contains("platform")) history.platform = json["platform"].get<Platform>();
    if (MakesSense(history)) return history;
  } catch (const std::exception& error) {
    return Damaged(source, " is not a run's history: ", error.what());
  }
  return Damaged(source, " contradicts itself");
}

StatusOr<std::optional<RunHistory>> RunHistory::Read(const std::string& run_dir) {
  if (!Exists(PathIn(run_dir))) return std::nullopt;
  const StatusOr<std::string> text = ReadBytes(PathIn(run_dir));
  StatusOr<RunHistory> history = text.ok() ? Parse(*text, PathIn(run_dir)) : text.status();
  if (history.ok()) return *std::move(history);
  return BadInput(history.status().message(),
                  "; if you move that file away, the run goes by its newest checkpoint's copy");
}

Status RunHistory::Write(const std::string& run_dir) const {
  return WriteText(PathIn(run_dir), ToJson() + "\n");
}

}  // namespace lockstep
