#include "study/fit/results.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>

#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <tuple>
#include <utility>

#include "core/io/file.h"
#include "study/fit/csv.h"

namespace lockstep {
namespace {

constexpr double kLargestValue = 1e30;  // so that no product of values overflows
constexpr size_t kLongestQuote = 40;

// Whether a cell is empty, or holds one of the words by which programs say so.
bool IsBlank(const std::string& cell) {
  constexpr std::array kWords = {"",     "-",    "–",   "—",    "na",  "n/a",     "#n/a",
                                 "null", "none", "nan", "-nan", "inf", "infinity"};
  return std::ranges::count(kWords, absl::AsciiStrToLower(cell)) > 0;
}

// Whether a column is a key whose values a fit must not mix.
bool SetsRunsApart(const std::string& column) {
  constexpr std::array kSections = {"model.", "data.", "optimizer.", "run."};
  constexpr std::array kHarmless = {"optimizer.lr", "run.seed", "run.dir", "data.micro_batch"};
  const std::string key = absl::AsciiStrToLower(column);
  return std::ranges::count(kHarmless, key) == 0 &&
         std::ranges::any_of(kSections, [&](const char* name) { return key.starts_with(name); });
}

class ResultsReader {
 public:
  ResultsReader(const CsvTable& table, const ResultsQuery& query) : table_(table), query_(query) {
    // No loss is in the thousands, so a comma in one shows how all of the file's numbers are meant.
    decimal_comma_ = std::ranges::any_of(table.rows, [&](const CsvTable::Row& row) {
      const std::string loss = CellOf(row, query.columns[2]);
      return IsDone(row) && absl::StrContains(loss, ',');
    });
  }

  StatusOr<RunResults> Read() {
    RunResults results;
    for (const CsvTable::Row& row : table_.rows) {
      if (!IsChosen(row)) continue;
      if (!IsDone(row) || IsBlank(CellOf(row, query_.columns[2]))) {
        ++results.without_loss;
        continue;
      }
      if (results.runs.size() == RunResults::kMostRuns)
        return BadInput("a fit takes at most ", RunResults::kMostRuns, " runs");
      LS_ASSIGN(const RunResult run, RunOf(row));
      LS_TRY(CheckComparable(run, row));
      if (!RepeatsAtAnotherLayout(run, row)) results.runs.push_back(run);
    }
    return results;
  }

 private:
  std::string CellOf(const CsvTable::Row& row, std::string_view name) const {
    const std::optional<size_t> column = table_.Column(name);
    return column ? row.cells[*column] : "";
  }

  bool IsDone(const CsvTable::Row& row) const {
    return !table_.Column("status") || absl::EqualsIgnoreCase(CellOf(row, "status"), "done");
  }

  bool IsChosen(const CsvTable::Row& row) const {
    return std::ranges::all_of(query_.where, [&](const std::string& condition) {
      const size_t equals = condition.find('=');
      const std::string cell = CellOf(row, condition.substr(0, equals));
      const std::string wanted = condition.substr(equals + 1);
      const std::optional<double> number = ParseQuantity(wanted);
      return cell == wanted || (number && number == ParseQuantity(cell, decimal_comma_));
    });
  }

  Status ReadNumber(const CsvTable::Row& row, const std::string& name, double& value) const {
    const std::string cell = CellOf(row, name);
    value = ParseQuantity(cell, decimal_comma_).value_or(NAN);
    if (value > 1 / kLargestValue && value < kLargestValue) return OkStatus();
    return BadInput("line ", row.line, ": ", name, " is \"", cell.substr(0, kLongestQuote),
                    "\", and must be a number above 0, with a decimal ",
                    decimal_comma_ ? "comma as in the file's losses" : "point");
  }

  StatusOr<RunResult> RunOf(const CsvTable::Row& row) const {
    RunResult run = {.point = CellOf(row, "point")};
    LS_TRY(ReadNumber(row, query_.columns[0], run.parameters));
    LS_TRY(ReadNumber(row, query_.columns[1], run.tokens));
    LS_TRY(ReadNumber(row, query_.columns[2], run.loss));
    for (const auto& [name, value] : {std::pair{"optimizer.lr", &run.lr},
                                      {"model.hidden", &run.width},
                                      {"active_parameters", &run.active_parameters}}) {
      const std::string cell = CellOf(row, name);
      if (!IsBlank(cell) && cell != "0") LS_TRY(ReadNumber(row, name, *value));
    }
    return run;
  }

  Status CheckComparable(const RunResult& run, const CsvTable::Row& row) {
    const CsvTable::Row& first =
        *first_rows_.try_emplace({run.parameters, run.tokens}, &row).first->second;
    for (size_t i = 0; i < row.cells.size(); ++i) {
      if (row.cells[i] == first.cells[i] || !SetsRunsApart(table_.header[i])) continue;
      return BadInput("lines ", first.line, " and ", row.line,
                      " have the same size and tokens, but differ in ", table_.header[i],
                      "; choose one kind, as with --where ", table_.header[i], "=", row.cells[i]);
    }
    return OkStatus();
  }

  // The layout never changes the training, so such a run would only feign a replicate.
  bool RepeatsAtAnotherLayout(const RunResult& run, const CsvTable::Row& row) {
    const std::string layout = Cat(CellOf(row, "ranks"), "\n", CellOf(row, "layout"));
    const std::tuple training(run.parameters, run.tokens, CellOf(row, "optimizer.lr"),
                              CellOf(row, "run.seed"));
    return first_layouts_.try_emplace(training, layout).first->second != layout;
  }

  const CsvTable& table_;
  const ResultsQuery& query_;
  bool decimal_comma_ = false;
  std::map<std::pair<double, double>, const CsvTable::Row*> first_rows_;  // by size and tokens
  std::map<std::tuple<double, double, std::string, std::string>, std::string> first_layouts_;
};

}  // namespace

StatusOr<RunResults> RunResults::Read(const std::string& path, const ResultsQuery& query) {
  const std::string file = IsFolder(path) ? path + "/results.csv" : path;
  LS_ASSIGN(const std::string text, ReadText(file, CsvTable::kMostBytes));
  return Parse(text, query, file);
}

StatusOr<RunResults> RunResults::Parse(std::string_view csv, const ResultsQuery& query,
                                       const std::string& source) {
  if (query.columns.size() != 3)
    return BadInput("--columns takes three names: those for the parameters, tokens and loss");
  std::vector<std::string> required = query.columns;
  for (const std::string& condition : query.where) {
    if (!absl::StrContains(condition, '='))
      return BadInput("--where takes COLUMN=VALUE, and not ", condition);
    required.push_back(condition.substr(0, condition.find('=')));
  }
  LS_ASSIGN(const CsvTable table, CsvTable::Parse(csv, required, source));
  return Within(source, ResultsReader(table, query).Read());
}

}  // namespace lockstep
