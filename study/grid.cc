#include "study/grid.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <set>

#include "config/read_settings.h"
#include "core/hash.h"

namespace lockstep {
namespace {

using Words = std::vector<std::string>;

constexpr size_t kMaxPoints = 10000;
constexpr size_t kLongestWord = 80;  // of a label

// Splits at separators outside brackets and quotes. A quote within a word, as in bob's.txt, is a
// letter.
StatusOr<Words> SplitOutsideQuotes(const std::string& text, std::string_view separators) {
  const auto among = [](char c, std::string_view set) {
    return set.find(c) != std::string_view::npos;
  };
  Words words = {""};
  int depth = 0;
  char quote = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (quote == 0 && depth == 0 && among(c, separators)) {
      words.emplace_back();
      continue;
    }
    words.back() += c;
    if (quote == '"' && c == '\\' && i + 1 < text.size()) {
      words.back() += text[++i];
    } else if (quote != 0) {
      if (c == quote) quote = 0;
    } else if (among(c, "\"'") && (i == 0 || among(text[i - 1], "=,[({ \t\r\n"))) {
      quote = c;
    } else {
      depth = std::max(depth + (among(c, "[({") ? 1 : 0) - (among(c, "])}") ? 1 : 0), 0);
    }
  }
  if (quote != 0 || depth > 0)
    return BadInput("`", text.substr(0, 200), "` has a quote or a bracket that is not closed");
  return words;
}

StatusOr<Words> WordsOfLayout(const std::string& layout) {
  LS_ASSIGN(Words words, SplitOutsideQuotes(layout, " \t\r\n"));
  std::erase(words, "");
  for (std::string& word : words) {  // as for a shell, the quotes may hold the key too
    if ((word[0] == '"' || word[0] == '\'') && word.back() == word[0])
      word = word.substr(1, word.size() - 2);
  }
  return words;
}

StatusOr<Words> Alternatives(const std::string& word) {
  const size_t equals = word.find('=');
  if (equals == std::string::npos)
    return BadInput("--vary: `", word, "` is not key=value,value...");
  LS_ASSIGN(Words words, SplitOutsideQuotes(word.substr(equals + 1), ","));
  for (std::string& value : words)
    value = Cat(word.substr(0, equals + 1), absl::StripAsciiWhitespace(value));
  return words;
}

StatusOr<std::vector<Words>> Combinations(const Grid& grid) {
  std::vector<Words> all;
  all.reserve(grid.variants.size());
  for (const std::string& variant : grid.variants) {
    LS_ASSIGN(all.emplace_back(), WordsOfLayout(variant));
  }
  if (all.empty()) all.emplace_back();
  for (const std::string& word : grid.varied) {
    LS_ASSIGN(const Words values, Alternatives(word));
    if (all.size() * values.size() * grid.ranks.size() > kMaxPoints)
      return BadInput("a sweep has at most ", kMaxPoints, " points");
    std::vector<Words> more;
    for (const Words& words : all) {
      for (const std::string& value : values) more.emplace_back(words).push_back(value);
    }
    all = std::move(more);
  }
  return all;
}

// A hash of all that decides a point's results, and of nothing that a later version may add.
std::string Fingerprint(Settings settings, const std::string& more) {
  settings.run.dir.clear();
  return absl::StrFormat("%010x", Hash(Join(Differences({}, settings), "\n") + more) >> 24);
}

// The settings that are not defaults, shortened for a label.
Words ShortWords(Settings settings, int64_t batch) {
  settings.run.dir = RunSettings().dir;
  settings.data.global_batch = batch;
  Words words = Differences({}, settings);
  for (std::string& word : words) {
    std::erase(word, '"');
    if (word.size() > kLongestWord) word = word.substr(0, kLongestWord) + "...";
  }
  return words;
}

}  // namespace

StatusOr<std::vector<Grid::Cell>> Grid::Cells() const {
  LS_ASSIGN(const Settings base, ReadSettings(settings));
  LS_ASSIGN(const std::vector<Words> combinations, Combinations(*this));
  const std::set<int> counts(ranks.begin(), ranks.end());
  std::vector<Cell> cells;
  for (const Words& own : combinations) {
    LS_ASSIGN(Settings s, WithOverrides(base, own));
    if (!simulated) s.plan.gpus = 0;
    int64_t batch = s.data.global_batch;
    if (batch == 0) batch = s.data.micro_batch * (weak ? *counts.begin() : *counts.rbegin());
    const std::string settings_id = Fingerprint(s, Cat(weak, simulated));
    // The counts of ranks may have decided the batch, and points compare only at the same one.
    const double scale = static_cast<double>(batch) / (weak ? *counts.begin() : 1);
    const PointRecord record = {.series = Cat(settings_id, "-", scale),
                                .label = own.empty() ? s.model.from : Join(own, " "),
                                .weak = weak,
                                .simulated = simulated,
                                .settings = ShortWords(s, batch)};
    for (const int count : counts) {
      if (weak && batch * count % *counts.begin() != 0)
        return BadInput("--weak: a batch of ", batch, " on ", *counts.begin(),
                        " ranks is no whole number on ", count);
      Words last = {Cat("data.global_batch=", weak ? batch * count / *counts.begin() : batch)};
      if (simulated) last.push_back(Cat("plan.gpus=", count));
      Cell& cell = cells.emplace_back(Cell{.settings_id = settings_id,
                                           .fixed_batch = !weak && s.data.global_batch > 0,
                                           .record = record});
      LS_ASSIGN(cell.settings, WithOverrides(s, last));
      cell.id = Cat("r", count, "-", Fingerprint(cell.settings, settings_id));
      cell.record.ranks = count;
    }
  }
  return cells;
}

}  // namespace lockstep
