#include "study/grid.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <set>

#include "config/phases.h"
#include "config/read_settings.h"
#include "core/hash.h"
#include "model/sizes.h"
#include "parallel/layout/layout.h"
#include "study/cooldowns.h"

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
  const size_t points_of_each = grid.ranks.size() * std::max<size_t>(grid.sizes.size(), 1) *
                                (1 + grid.cooldowns.size() + grid.tokens_per_parameter.size());
  const auto check_count = [&](size_t combinations) {
    return combinations * points_of_each <= kMaxPoints
               ? OkStatus()
               : BadInput("a sweep has at most ", kMaxPoints, " points");
  };
  LS_TRY(check_count(all.size()));
  for (const std::string& word : grid.varied) {
    LS_ASSIGN(const Words values, Alternatives(word));
    LS_TRY(check_count(all.size() * values.size()));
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
  settings.run.dir = settings.log.wandb = settings.log.mlflow = "";
  return absl::StrFormat("%010x", Hash(Join(Differences({}, settings), "\n") + more) >> 24);
}

// The settings that are not defaults, shortened for a label.
Words ShortWords(Settings settings, int64_t batch) {
  settings.run.dir = RunSettings().dir;
  settings.log.wandb = settings.log.mlflow = "";
  settings.data.global_batch = batch;
  Words words = Differences({}, settings);
  for (std::string& word : words) {
    std::erase(word, '"');
    if (word.size() > kLongestWord) word = word.substr(0, kLongestWord) + "...";
  }
  return words;
}

// What the points of all counts of ranks and all lengths have in common.
struct GridVariant {
  std::string Label() const {
    const std::string words = Join(own, " ");
    if (size.empty()) return own.empty() ? settings.model.from : words;
    return own.empty() ? size : Cat(size, " ", words);
  }

  Settings settings;
  Words own;         // from --layout and --vary
  std::string size;  // in a ladder, such as 20.3M
  Words dimensions;  // that the size has set
  ParameterCounts parameters;
};

// Variants of one model, as for several seeds, share what takes building its Graph.
std::string ModelWords(const GridVariant& variant) {
  return Join(Differences({}, {.model = variant.settings.model}), "\n");
}

// All layouts get the same shapes, so that they train the same models.
ShapeSplits SplitsOf(const std::vector<GridVariant>& variants) {
  ShapeSplits splits;
  for (const GridVariant& variant : variants) {
    const ParallelSettings& p = variant.settings.parallel;
    if (p.automatic) continue;
    splits.heads.insert(p.tensor);
    if (p.context_mode != ContextMode::kRing) splits.heads.insert(p.tensor * p.context);
    splits.ffn = std::lcm(splits.ffn, p.tensor);
    splits.expert_ffn = std::lcm(splits.expert_ffn, p.expert_tensor);
    if (p.pipeline > 1) splits.chunks = std::max(splits.chunks, p.pipeline * ChunksOfAStage(p));
  }
  return splits;
}

// The words that give the model each size.
StatusOr<std::vector<Words>> ShapesOf(const ModelSettings& model, const std::set<double>& sizes,
                                      const ShapeSplits& splits) {
  std::vector<Words> shapes;
  for (const double size : sizes) {
    const std::string option = "--sizes " + HumanCount(size);
    LS_ASSIGN(const ModelSettings scaled, Within(option, ScaleToSize(model, size, splits)));
    Words shape = Differences({.model = model}, {.model = scaled});
    if (!shapes.empty() && shapes.back() == shape)
      return BadInput(option, " gives the same shape as the size below it; leave one of them out");
    shapes.push_back(std::move(shape));
  }
  return shapes;
}

StatusOr<std::vector<GridVariant>> AtEachSize(const std::vector<GridVariant>& variants,
                                              const std::set<double>& sizes) {
  const ShapeSplits splits = SplitsOf(variants);
  std::map<std::string, std::vector<Words>> shapes;
  std::vector<GridVariant> sized;
  for (const GridVariant& variant : variants) {
    if (!variant.settings.checkpoint.from.empty())
      return BadInput("--sizes makes new models, which cannot start from checkpoint.from");
    std::vector<Words>& own = shapes[ModelWords(variant)];
    if (own.empty()) {
      LS_ASSIGN(own, ShapesOf(variant.settings.model, sizes, splits));
    }
    for (const Words& shape : own) {
      GridVariant& scaled =
          sized.emplace_back(GridVariant{.own = variant.own, .dimensions = shape});
      LS_ASSIGN(scaled.settings, WithOverrides(variant.settings, shape));
    }
  }
  return sized;
}

// A fit compares the losses of all runs, so they must be of one held-out sample.
Status CheckValidatesAlike(const Settings& s) {
  if (!s.data.Validates())
    return BadInput("a ladder compares validation losses; set data.valid or data.split");
  return s.eval.batches.value_or(0) == 0 ? OkStatus()
                                         : BadInput(
                                               "the sample of eval.batches depends on the batch; "
                                               "in a ladder, set eval.sequences");
}

StatusOr<std::vector<GridVariant>> VariantsOf(const Grid& grid) {
  LS_ASSIGN(const Settings base, ReadSettings(grid.settings));
  LS_ASSIGN(const std::vector<Words> combinations, Combinations(grid));
  std::vector<GridVariant> variants;
  for (const Words& own : combinations) {
    LS_ASSIGN(Settings s, WithOverrides(base, own));
    if (!grid.simulated) s.plan.gpus = 0;
    if (!grid.simulated && grid.IsLadder()) LS_TRY(CheckValidatesAlike(s));
    variants.push_back({std::move(s), own});
  }
  if (!grid.sizes.empty()) {
    LS_ASSIGN(variants, AtEachSize(variants, {grid.sizes.begin(), grid.sizes.end()}));
  }
  std::map<std::string, ParameterCounts> counted;
  for (GridVariant& variant : variants) {
    ParameterCounts& counts = counted[ModelWords(variant)];
    if (counts.all == 0) {
      LS_ASSIGN(const Model model, ResolveModel(variant.settings.model));
      counts = ParameterCounts::Of(model);
    }
    variant.parameters = counts;
    if (!grid.sizes.empty()) variant.size = HumanCount(static_cast<double>(counts.all));
  }
  return variants;
}

PointRecord RecordOf(const Grid& grid, const GridVariant& variant) {
  PointRecord record = {
      .label = variant.Label(),
      .weak = grid.weak,
      .simulated = grid.simulated,
      .parameters = static_cast<double>(variant.parameters.all),
      .non_embedding_parameters = static_cast<double>(variant.parameters.non_embedding),
      .active_parameters = static_cast<double>(variant.parameters.active)};
  for (const Words* words : {&variant.own, &variant.dimensions}) {
    for (const std::string& word : *words) {
      const std::string key = word.substr(0, word.find('='));
      std::erase(record.varied[key] = ValueOf(variant.settings, key), '"');
    }
  }
  return record;
}

// `role` tells a trunk or a cooldown from a separate run of the same settings.
StatusOr<Grid::Cell> CellOf(const Grid& grid, const GridVariant& variant, int count,
                            const char* role = "") {
  const Settings& s = variant.settings;
  const auto [fewest, most] = std::ranges::minmax(grid.ranks);
  int64_t batch = s.data.global_batch;
  if (batch == 0) batch = s.data.micro_batch * (grid.weak ? fewest : most);
  if (grid.weak && batch * count % fewest != 0)
    return BadInput("--weak: a batch of ", batch, " on ", fewest, " ranks is no whole number on ",
                    count);
  Grid::Cell cell = {.settings_id = Fingerprint(s, Cat(grid.weak, grid.simulated, role)),
                     .fixed_batch = !grid.weak && s.data.global_batch > 0,
                     .record = RecordOf(grid, variant)};
  // The counts of ranks may have decided the batch, and points compare only at the same one.
  cell.record.series =
      Cat(cell.settings_id, "-", static_cast<double>(batch) / (grid.weak ? fewest : 1));
  cell.record.settings = ShortWords(s, batch);
  cell.record.ranks = count;
  Words last = {Cat("data.global_batch=", grid.weak ? batch * count / fewest : batch)};
  if (grid.simulated) last.push_back(Cat("plan.gpus=", count));
  LS_ASSIGN(cell.settings, WithOverrides(s, last));
  cell.id = Cat("r", count, "-", Fingerprint(cell.settings, cell.settings_id));
  return cell;
}

// The ends of the runs' labels, by their last steps.
StatusOr<std::map<int64_t, std::string>> LengthsOf(const Grid& grid, const Grid::Cell& run) {
  std::map<int64_t, std::string> lengths;
  for (const int64_t steps : grid.cooldowns) lengths[steps] = Cat(" to step ", steps);
  for (const double ratio : grid.tokens_per_parameter) {
    const std::string option = Cat("--tokens-per-parameter ", ratio);
    const std::string tokens =
        absl::StrFormat("run.tokens=%.0f", std::ceil(ratio * run.record.parameters));
    LS_ASSIGN(const Settings settings, Within(option, WithOverrides(run.settings, {tokens})));
    LS_ASSIGN(const std::vector<Stretch> stretches, StretchesOf(settings));
    if (!lengths.try_emplace(stretches.back().last, Cat(" at ", ratio, " tokens/parameter")).second)
      return BadInput(option, " gives ", run.record.label, " the same ", stretches.back().last,
                      " steps as another budget; leave it out, or lower data.global_batch");
  }
  return lengths;
}

// Adds the variant's cooldowns to their trunk, which variants of another decay share.
Status AddCooldowns(const Grid& grid, const GridVariant& variant, const Grid::Cell& run,
                    std::vector<Grid::Cell>& trunks) {
  LS_ASSIGN(const auto lengths, LengthsOf(grid, run));
  for (const auto& [steps, length] : lengths) {
    GridVariant own = variant;
    LS_ASSIGN(own.settings, Within(variant.Label(), CooldownSettings(variant.settings, steps)));
    LS_ASSIGN(Grid::Cell cooldown, CellOf(grid, own, run.record.ranks, "cooldown"));
    cooldown.record.label += length;
    cooldown.record.last_step = steps;

    LS_ASSIGN(own.settings, SharedWithTrunk(own.settings));
    std::erase_if(own.own, IsOfCooldownAlone);
    LS_ASSIGN(Grid::Cell trunk, CellOf(grid, own, run.record.ranks, "trunk"));
    trunk.record.label += " trunk";
    trunk.record.role = PointRecord::kTrunk;
    cooldown.record.role = PointRecord::kCooldown;
    auto shared = std::ranges::find(trunks, trunk.id, &Grid::Cell::id);
    if (shared == trunks.end()) shared = trunks.insert(shared, std::move(trunk));
    if (std::ranges::count(shared->cooldowns, cooldown.id, &Grid::Cell::id) == 0)
      shared->cooldowns.push_back(std::move(cooldown));
  }
  return OkStatus();
}

Status CheckTrunkCanSaveAll(const Grid::Cell& trunk) {
  std::set<int64_t> saves;
  for (const Grid::Cell& cooldown : trunk.cooldowns)
    saves.insert(std::max<int64_t>(LastStableStep(cooldown.settings), 1));
  return TrunkSettings(trunk.settings, {saves.begin(), saves.end()}).status();
}

}  // namespace

StatusOr<std::vector<Grid::Cell>> Grid::Cells() const {
  LS_ASSIGN(const std::vector<GridVariant> all, VariantsOf(*this));
  std::vector<Cell> cells;
  for (const GridVariant& variant : all) {
    for (const int count : std::set<int>(ranks.begin(), ranks.end())) {
      LS_ASSIGN(Cell run, CellOf(*this, variant, count));
      if (HasCooldowns()) {
        LS_TRY(AddCooldowns(*this, variant, run, cells));
      } else {
        cells.push_back(std::move(run));
      }
    }
  }
  for (const Cell& cell : cells) {
    if (!cell.cooldowns.empty()) LS_TRY(CheckTrunkCanSaveAll(cell));
  }
  return cells;
}

}  // namespace lockstep
