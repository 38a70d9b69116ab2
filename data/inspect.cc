#include "data/inspect.h"

#include <algorithm>
#include <limits>

#include "core/json.h"
#include "core/schema.h"

namespace lockstep {
namespace {

using Facts = nlohmann::ordered_json;

constexpr int64_t kShownIds = 12;
constexpr int64_t kAnyId = std::numeric_limits<int32_t>::max();

StatusOr<Facts> FactsOf(const Corpus& corpus, bool quick) {
  const TokenFile& first = corpus.files()[0];
  Facts facts = {{"files", corpus.files().size()},
                 {"format", ValueOf({.data = {.format = first.format()}}, "data.format")},
                 {"id_bytes", first.width()},
                 {"tokens", corpus.size()}};
  for (const TokenFile& file : corpus.files()) {
    if (const auto& index = file.index())
      facts["documents"] = facts.value("documents", int64_t{0}) + index->documents();
  }
  OpenFiles open;
  LS_ASSIGN(const Passage start, corpus.Read(open, 0, std::min(kShownIds, corpus.size())));
  facts["first_ids"] = start.ids;
  if (quick) return facts;

  constexpr int64_t kPiece = 1 << 20;
  int32_t largest = 0;
  int64_t masked = 0;
  for (int64_t at = 0; at < corpus.size(); at += kPiece) {
    LS_ASSIGN(const Passage piece, corpus.Read(open, at, std::min(kPiece, corpus.size() - at)));
    largest = std::max(largest, std::ranges::max(piece.ids));
    masked += std::ranges::count(piece.learnt, 0);
  }
  facts.update({{"largest_id", largest}, {"without_loss", masked}});
  return facts;
}

Facts SequenceOf(const Blend& blend, const Pick& pick, const Batch& batch, int64_t index) {
  const Blend::Part& part = blend.parts()[pick.part];
  const auto own = [&](const std::vector<int32_t>& all) {
    return std::vector(all.begin() + index * blend.seq_len(),
                       all.begin() + (index + 1) * blend.seq_len());
  };
  Facts facts = {{"source", part.name}, {"file", part.name}, {"token", blend.FirstToken(pick)}};
  if (!part.corpus.synthetic()) {
    const auto [file, at] = part.corpus.Locate(blend.FirstToken(pick));
    facts.update({{"file", file->path()}, {"token", at}});
  }
  facts.update({{"ids", own(batch.ids)}, {"targets", own(batch.targets)}});
  if (batch.ends.empty()) return facts;
  std::vector<int32_t> ends = own(batch.ends);
  ends.erase(std::unique(ends.begin(), ends.end()), ends.end());
  facts["document_ends"] = ends;
  return facts;
}

std::string LineOf(const Facts& sequence) {
  const std::vector<int32_t> ids = sequence["ids"];
  const std::vector<int32_t> targets = sequence["targets"];
  const auto shown = std::span(ids).first(std::min(kShownIds, std::ssize(ids)));
  return Cat(sequence["file"].get<std::string>(), " from token ", sequence["token"], ": ",
             std::ranges::count_if(targets, [](int32_t id) { return id >= 0; }), " targets",
             sequence.contains("document_ends")
                 ? Cat(", documents end at ", Join(sequence["document_ends"], " "))
                 : "",
             "; ids ", Join(shown, " "), " ...");
}

}  // namespace

StatusOr<std::string> InspectTokens(const std::vector<std::string>& paths, bool quick, bool json) {
  LS_ASSIGN(const Corpus corpus, Corpus::Open(paths, {.vocab = kAnyId}));
  if (corpus.synthetic()) return BadInput("synthetic data has no files");
  LS_ASSIGN(const Facts facts, FactsOf(corpus, quick));
  if (json) return Dump(facts);
  std::vector<std::string> lines;
  for (const auto& [name, value] : facts.items()) {
    lines.push_back(Cat(name, std::string(14 - name.size(), ' '),
                        value.is_string() ? value.get<std::string>() : Join(value, " ")));
  }
  return Join(lines, "\n");
}

StatusOr<std::string> InspectBatch(Loader& loader, Cursors cursors, int64_t sequences, bool json) {
  Cursors copy = cursors;
  const std::vector<Pick> picks = loader.blend().Take(copy, sequences);
  LS_ASSIGN(const Batch batch, loader.Next(cursors, sequences));
  std::vector<std::string> lines;
  for (int64_t i = 0; i < sequences; ++i) {
    const Facts sequence = SequenceOf(loader.blend(), picks[i], batch, i);
    lines.push_back(json ? Dump(sequence) : LineOf(sequence));
  }
  return Join(lines, "\n");
}

}  // namespace lockstep
