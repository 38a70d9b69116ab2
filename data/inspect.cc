#include "data/inspect.h"

#include <algorithm>

#include "core/json.h"

namespace lockstep {
namespace {

using Facts = nlohmann::ordered_json;

constexpr int64_t kShownIds = 12;

Facts PlaceOf(const Blend::Part& part, int64_t token) {
  if (part.corpus.synthetic()) return {{"file", part.name}, {"token", token}};
  const auto [file, at] = part.corpus.Locate(token);
  return {{"file", part.corpus.files()[file].path()}, {"token", at}};
}

Facts SequenceOf(const Blend& blend, const Pick& pick, const std::string& source,
                 const Batch& batch, int64_t index) {
  const Blend::Part& part = blend.parts()[pick.part];
  const auto own = [&](const std::vector<int32_t>& all) {
    return std::vector(all.begin() + index * blend.seq_len(),
                       all.begin() + (index + 1) * blend.seq_len());
  };
  const std::vector<TokenRange> ranges = blend.RangesOf(pick);
  Facts facts = {{"source", source}};
  facts.update(PlaceOf(part, ranges[0].first));
  for (size_t i = 0; ranges.size() > 1 && i < ranges.size(); ++i)
    facts["pieces"].emplace_back(PlaceOf(part, ranges[i].first))["count"] = ranges[i].count;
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
  return Cat(sequence["file"].get<std::string>(), " from token ", sequence["token"],
             sequence.contains("pieces") ? Cat(", in ", sequence["pieces"].size(), " pieces") : "",
             ": ", std::ranges::count_if(targets, [](int32_t id) { return id >= 0; }), " targets",
             sequence.contains("document_ends")
                 ? Cat(", documents end at ", Join(sequence["document_ends"], " "))
                 : "",
             "; ids ", Join(shown, " "), " ...");
}

}  // namespace

StatusOr<std::string> InspectBatch(const Loader& loader, Cursors cursors, int64_t sequences,
                                   bool json) {
  const std::vector<Pick> picks = loader.blend().Take(cursors, sequences);
  LS_ASSIGN(const Batch batch, loader.ForOneRank().Read(picks));
  std::vector<std::string> lines;
  for (int64_t i = 0; i < sequences; ++i) {
    const std::string& source = cursors.all[cursors.active[picks[i].part]].source;
    const Facts sequence = SequenceOf(loader.blend(), picks[i], source, batch, i);
    lines.push_back(json ? Dump(sequence) : LineOf(sequence));
  }
  return Join(lines, "\n");
}

}  // namespace lockstep
