#include "study/fit/csv.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <utility>

namespace lockstep {
namespace {

constexpr int kMostRowsAboveHeader = 100;

// Cuts text into the rows of RFC 4180, and takes any line ending.
class RowReader {
 public:
  RowReader(std::string_view text, char delimiter) : rest_(text), delimiter_(delimiter) {}

  bool done() const { return rest_.empty(); }

  StatusOr<CsvTable::Row> Next() {
    CsvTable::Row row = {line_};
    do {
      if (row.cells.size() == CsvTable::kMostCells)
        return BadInput("line ", row.line, " has over ", CsvTable::kMostCells, " cells");
      while (Take(' ')) continue;
      std::string cell;
      if (Take('"') && !TakeQuoted(cell))
        return BadInput("line ", row.line, " has a quote that is not closed");
      cell += TakeUntil(std::string{delimiter_, '\r', '\n'});
      absl::StrReplaceAll({{"\u00A0", " "}, {"\u202F", " "}}, &cell);  // no-break spaces
      absl::StripAsciiWhitespace(&cell);
      row.cells.push_back(std::move(cell));
    } while (Take(delimiter_));
    Take('\r');
    Take('\n');
    ++line_;
    return row;
  }

 private:
  bool Take(char c) {
    const bool found = rest_.starts_with(c);
    if (found) rest_.remove_prefix(1);
    return found;
  }

  std::string_view TakeUntil(std::string_view ends) {
    const std::string_view taken = rest_.substr(0, rest_.find_first_of(ends));
    rest_.remove_prefix(taken.size());
    return taken;
  }

  // Reads on from an opening quote, and tells whether it is closed.
  bool TakeQuoted(std::string& cell) {
    for (cell = TakeUntil("\""); Take('"'); cell += TakeUntil("\"")) {
      if (!Take('"')) {
        line_ += static_cast<int>(std::ranges::count(cell, '\n'));
        return true;
      }
      cell += '"';
    }
    return false;
  }

  std::string_view rest_;
  char delimiter_;
  int line_ = 1;
};

Status ReadRows(RowReader reader, CsvTable& table) {
  const size_t columns = table.header.size();
  while (!reader.done()) {
    LS_ASSIGN(CsvTable::Row row, reader.Next());
    if (row.cells == table.header) continue;  // of a file that was appended
    while (!row.cells.empty() && row.cells.back().empty()) row.cells.pop_back();
    if (row.cells.empty() || row.cells[0].starts_with('#')) continue;
    if (row.cells.size() > columns) {
      return BadInput("line ", row.line, " has ", row.cells.size(), " cells, and the header ",
                      columns, "; put quotes around a cell that holds the delimiter");
    }
    if ((table.rows.size() + 1) * columns > CsvTable::kMostCells)
      return BadInput("the table has over ", CsvTable::kMostCells, " cells");
    row.cells.resize(columns);
    table.rows.push_back(std::move(row));
  }
  return OkStatus();
}

// The digits without the marks that set thousands apart, unless those stand elsewhere.
std::string WithoutThousandsMarks(const std::string& digits) {
  const std::vector<std::string> groups = absl::StrSplit(digits, absl::ByAnyChar(", '_"));
  const bool regular = !groups[0].empty() && groups[0].size() <= 3 && groups[0][0] != '0' &&
                       std::all_of(groups.begin() + 1, groups.end(),
                                   [](const std::string& group) { return group.size() == 3; });
  return regular ? Join(groups, "") : digits;
}

}  // namespace

StatusOr<CsvTable> CsvTable::Parse(std::string_view text, const std::vector<std::string>& required,
                                   const std::string& source) {
  std::vector<std::string> fewest_missing = required;
  for (const char delimiter : {',', ';', '\t', '|'}) {
    RowReader reader(text, delimiter);
    for (int above = 0; above <= kMostRowsAboveHeader && !reader.done(); ++above) {
      StatusOr<Row> row = reader.Next();
      if (!row.ok()) break;
      CsvTable table = {std::move(row->cells)};
      std::vector<std::string> missing = required;
      std::erase_if(missing, [&](const std::string& name) { return table.Column(name); });
      if (missing.size() < fewest_missing.size()) fewest_missing = missing;
      if (!missing.empty()) continue;
      for (const std::string& name : required) {
        const auto is_named = [&](const auto& own) { return absl::EqualsIgnoreCase(own, name); };
        if (std::ranges::count_if(table.header, is_named) > 1)
          return BadInput(source, " has two columns named ", name);
      }
      LS_TRY(Within(source, ReadRows(reader, table)));
      return table;
    }
  }
  return BadInput(source, " has no column named ", Join(fewest_missing, " or "));
}

std::optional<size_t> CsvTable::Column(std::string_view name) const {
  const auto found = std::ranges::find_if(header, [&](const std::string& own) {
    return absl::EqualsIgnoreCase(own, {name.data(), name.size()});
  });
  if (found == header.end()) return std::nullopt;
  return found - header.begin();
}

std::optional<double> ParseQuantity(std::string_view text, bool decimal_comma) {
  std::string number(text);
  if (decimal_comma) absl::StrReplaceAll({{",", "."}, {".", ","}}, &number);
  double unit = 1;
  for (const auto& [suffix, factor] :
       {std::pair{"k", 1e3}, {"M", 1e6}, {"B", 1e9}, {"G", 1e9}, {"T", 1e12}}) {
    if (unit > 1 || !absl::EndsWithIgnoreCase(number, suffix)) continue;
    unit = factor;
    number.pop_back();
    absl::StripTrailingAsciiWhitespace(&number);
  }
  const size_t whole = std::min(number.find('.'), number.size());
  number.replace(0, whole, WithoutThousandsMarks(number.substr(0, whole)));
  double value = 0;
  if (!absl::SimpleAtod(number, &value)) return std::nullopt;
  return value * unit;
}

}  // namespace lockstep
