#include "train/forecast.h"

#include <absl/strings/str_format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "data/ledger.h"

namespace lockstep {
namespace {

// Admits a later phase's files to `known`, as its launch will.
Status CheckPhaseData(const Job& job, const Inputs& inputs, const ModelFiles& tokenizer,
                      std::vector<KnownFile>& known) {
  const Blend* valid = job.settings.data.valid.empty() ? nullptr : &inputs.valid->blend();
  LS_TRY(Admit(inputs.train.blend(), valid, known).status());
  const Manifest earlier = {.files = tokenizer};
  return ChooseTokenizer(job, inputs, "of the phase before", &earlier, /*resumed=*/true).status();
}

}  // namespace

StatusOr<Forecast> Forecast::Of(const Job& job, const Inputs& inputs, const RunHistory& history,
                                const ModelFiles& tokenizer) {
  Job later = job;
  later.settings.run.outset = {history.now.step, history.now.tokens};
  LS_ASSIGN(const std::vector<Stretch> stretches, StretchesOf(later.settings));
  Forecast forecast;
  LS_TRY(forecast.Add(stretches[0], inputs.train.blend(), history.now.cursors));
  std::vector<KnownFile> known = history.files;
  for (const Stretch& stretch : std::span(stretches).subspan(1)) {
    later.settings = stretch.settings;
    const StatusOr<Inputs> then = Inputs::Open(later);
    LS_TRY(
        stretch.Within(then.ok() ? CheckPhaseData(later, *then, tokenizer, known) : then.status()));
    LS_TRY(stretch.Within(forecast.Add(stretch, then->train.blend(), history.now.cursors)));
  }
  return forecast;
}

Status Forecast::Add(const Stretch& stretch, const Blend& blend, const Cursors& cursors) {
  const bool is_first = headings_.empty();
  headings_.push_back(Cat("steps ", stretch.first(), "-", stretch.last));
  for (int i = 0; const Blend::Part& part : blend.parts()) {
    auto row = std::ranges::find(rows_, part.name, &Row::source);
    if (row == rows_.end()) {
      const auto earlier = is_first ? cursors.all.begin() + cursors.active[i]
                                    : std::ranges::find(cursors.all, part.name, &Cursor::source);
      row = rows_.insert(
          row, {part.name, part.corpus.synthetic() ? NAN : static_cast<double>(part.corpus.size()),
                earlier == cursors.all.end() ? 0 : static_cast<double>(earlier->tokens)});
    }
    row->tokens.resize(headings_.size());
    LS_ASSIGN(const double fill, blend.EstimateFill(i++));
    row->tokens.back() = part.share * fill * stretch.tokens();
  }
  for (Row& row : rows_) row.tokens.resize(headings_.size());
  return OkStatus();
}

double Forecast::Row::total() const {
  return std::accumulate(tokens.begin(), tokens.end(), before);
}

double Forecast::EpochsOf(const std::string& source) const {
  const Row& row = *std::ranges::find(rows_, source, &Row::source);
  return row.total() / row.size;
}

std::string Forecast::Table() const {
  std::string table = "so far";
  for (const std::string& heading : headings_) table += "  " + heading;
  table += "  in all    epochs  source";
  for (const Row& row : rows_) {
    table += absl::StrFormat("\n%6s", HumanCount(row.before));
    for (size_t i = 0; i < headings_.size(); ++i)
      table += absl::StrFormat("  %*s", static_cast<int>(headings_[i].size()),
                               HumanCount(row.tokens[i]));
    const std::string epochs =
        std::isnan(row.size) ? "" : absl::StrFormat("%.3g", row.total() / row.size);
    table += absl::StrFormat("  %6s  %8s  %s", HumanCount(row.total()), epochs, row.source);
  }
  return table;
}

}  // namespace lockstep
