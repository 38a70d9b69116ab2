#include "data/inspect.h"

#include <algorithm>
#include <limits>
#include <set>

#include "config/read_settings.h"
#include "core/json.h"
#include "data/file_list.h"
#include "data/formats/formats.h"

namespace lockstep {
namespace {

using Facts = nlohmann::ordered_json;

constexpr int64_t kShownIds = 12;
constexpr int64_t kAnyId = std::numeric_limits<int32_t>::max();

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
  const TokenRanges ranges = blend.RangesOf(pick);
  Facts facts = {{"source", source}};
  facts.update(PlaceOf(part, ranges[0].first));
  for (size_t i = 0; ranges.size() > 1 && i < ranges.size(); ++i)
    facts["pieces"].emplace_back(PlaceOf(part, ranges[i].first))["count"] = ranges[i].count;
  if (part.corpus.packs()) facts["padding"] = blend.seq_len() - TokensIn(ranges);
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
             sequence.contains("padding") ? Cat(", ", sequence["padding"], " of padding") : "",
             sequence.contains("document_ends")
                 ? Cat(", documents end at ", Join(sequence["document_ends"], " "))
                 : "",
             "; ids ", Join(shown, " "), " ...");
}

StatusOr<std::vector<TokenFile>> OpenAll(std::vector<std::string> words) {
  const auto sets_format = [](const std::string& word) { return word.starts_with("data.format="); };
  DataFormat format = DataFormat::kAuto;
  if (const auto word = std::ranges::find_if(words, sets_format); word != words.end()) {
    LS_ASSIGN(const Settings settings, ReadSettings({*word}));
    format = settings.data.format;
    words.erase(word);
  }
  if (words.empty()) return BadInput("inspect needs a token file");
  if (words == SyntheticData()[0].paths) return BadInput("synthetic data has no files");
  // A glob that the shell has expanded names companions too, and both files of a Megatron pair.
  if (!std::ranges::all_of(words, IsCompanion)) std::erase_if(words, IsCompanion);
  std::set<std::string> seen;
  std::vector<TokenFile> files;
  for (const std::string& word : words) {
    LS_ASSIGN(const auto paths, ListTokenFiles(ExpandHome(word)));
    for (const std::string& path : paths) {
      LS_ASSIGN(TokenFile file, TokenFile::Open(path, format, /*vocab=*/0));
      if (seen.insert(file.path()).second) files.push_back(std::move(file));
    }
  }
  LS_TRY(CheckOneKind(files));
  return files;
}

StatusOr<Facts> HeaderFacts(const std::vector<TokenFile>& files) {
  OpenFiles open;
  int64_t tokens = 0;
  int64_t documents = 0;
  std::vector<int32_t> first_ids;
  for (const TokenFile& file : files) {
    tokens += file.size();
    documents += file.documents();
    std::vector<int32_t> ids(std::min(kShownIds - std::ssize(first_ids), file.size()));
    if (!ids.empty()) LS_TRY(file.Read(open, 0, ids, kAnyId));
    first_ids.insert(first_ids.end(), ids.begin(), ids.end());
  }
  Facts facts = {{"files", files.size()},
                 {"format", ValueOf({.data = {.format = files[0].format()}}, "data.format")},
                 {"id_bytes", files[0].width()},
                 {"tokens", tokens}};
  if (documents > 0) facts["documents"] = documents;
  facts["first_ids"] = first_ids;
  return facts;
}

StatusOr<Facts> ContentFacts(const std::vector<TokenFile>& files) {
  constexpr int64_t kPiece = 1 << 20;
  OpenFiles open;
  int32_t largest = 0;
  int64_t masked = 0;
  for (const TokenFile& file : files) {
    for (int64_t at = 0; at < file.size(); at += kPiece) {
      std::vector<int32_t> ids(std::min(kPiece, file.size() - at));
      std::vector<uint8_t> learnt(ids.size());
      LS_TRY(file.Read(open, at, ids, kAnyId));
      LS_TRY(file.ReadLossMask(open, at, learnt));
      largest = std::max(largest, std::ranges::max(ids));
      masked += std::ranges::count(learnt, 0);
    }
  }
  return Facts{{"largest_id", largest}, {"without_loss", masked}};
}

}  // namespace

StatusOr<std::string> InspectBatch(const Loader& loader, Cursors cursors, int64_t sequences,
                                   bool json) {
  LS_ASSIGN(const std::vector<Pick> picks, loader.blend().Take(cursors, sequences));
  LS_ASSIGN(const Batch batch, loader.ForOneRank().Read(picks));
  std::vector<std::string> lines;
  for (int64_t i = 0; i < sequences; ++i) {
    const std::string& source = cursors.all[cursors.active[picks[i].part]].source;
    const Facts sequence = SequenceOf(loader.blend(), picks[i], source, batch, i);
    lines.push_back(json ? Dump(sequence) : LineOf(sequence));
  }
  return Join(lines, "\n");
}

StatusOr<std::string> InspectTokens(const std::vector<std::string>& words, bool quick, bool json) {
  LS_ASSIGN(const std::vector<TokenFile> files, OpenAll(words));
  LS_ASSIGN(Facts facts, HeaderFacts(files));
  if (!quick) {
    LS_ASSIGN(const Facts contents, ContentFacts(files));
    facts.update(contents);
  }
  if (json) return Dump(facts);
  std::vector<std::string> lines;
  for (const auto& [name, value] : facts.items()) {
    lines.push_back(Cat(name, std::string(14 - name.size(), ' '),
                        value.is_string() ? value.get<std::string>() : Join(value, " ")));
  }
  return Join(lines, "\n");
}

}  // namespace lockstep
