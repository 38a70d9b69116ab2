#include "data/inspect.h"

#include <algorithm>

#include "core/json.h"

namespace lockstep {
namespace {

using Facts = nlohmann::ordered_json;

constexpr int64_t kShownIds = 12;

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
