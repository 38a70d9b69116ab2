#include <cmath>

#include "cli/subcommands.h"
#include "study/fit/csv.h"
#include "study/fit/listing.h"

namespace lockstep {
namespace {

struct FitOptions {
  FitQuestions questions;
  Words flops;
  Words predict;
  std::string days;
  bool json = false;
};

StatusOr<double> QuantityOf(const char* option, const std::string& word) {
  const double value = ParseQuantity(word).value_or(0);
  if (value > 0 && std::isfinite(value)) return value;
  return BadInput(option, ": `", word, "` is not a number above 0");
}

StatusOr<std::string> FitCommand(const FitOptions& options) {
  FitQuestions questions = options.questions;
  for (const std::string& word : options.flops) {
    LS_ASSIGN(questions.budgets.emplace_back(), QuantityOf("--flops", word));
  }
  for (const std::string& word : options.predict) {
    const size_t comma = word.find(',');
    if (std::ranges::count(word, ',') != 1)
      return BadInput("--predict takes parameters and tokens, such as 7B,140B, and not ", word);
    LS_ASSIGN(const double parameters, QuantityOf("--predict", word.substr(0, comma)));
    LS_ASSIGN(const double tokens, QuantityOf("--predict", word.substr(comma + 1)));
    questions.runs.emplace_back(parameters, tokens);
  }
  if (questions.gpus > 0) {
    LS_ASSIGN(const double days, QuantityOf("--days", options.days));
    questions.seconds = 86400 * days;
  }
  LS_ASSIGN(const FitAnswers answers, FitAnswers::To(questions));
  return options.json ? FitJson(answers) : FitText(answers);
}

}  // namespace

CLI::Option* AddResultsOptions(CLI::App& sub, ResultsQuery& query) {
  AddRepeated(sub, "--where", query.where, "Takes only the rows with COLUMN=VALUE; may repeat");
  return AddList(sub, "--columns", query.columns,
                 "The columns to read in place of parameters,tokens,loss");
}

void AddFit(CLI::App& app, int& code) {
  const auto o = std::make_shared<FitOptions>();
  FitQuestions& asked = o->questions;
  CLI::App* sub =
      app.add_subcommand("fit", "Fits a scaling law, and finds the best size, tokens and rate");
  sub->add_option("results", asked.path, "A sweep's folder, or a CSV file")
      ->required()
      ->check(NotUrl);
  sub->add_flag("--json", o->json, "Prints one JSON object");
  AddList(*sub, "--flops", o->flops, "Budgets to find the best size for, such as 1e21,1e22");
  AddRepeated(*sub, "--predict", o->predict,
              "Parameters and tokens to predict the loss of, such as 7B,140B; may repeat");
  CLI::Option* columns = AddResultsOptions(*sub, asked.query);
  CLI::Option* gpus =
      sub->add_option("--gpus", asked.gpus, "Finds the best model for so many GPUs of plan.cluster")
          ->check(CLI::Range(1, 1 << 20))
          ->excludes(columns);
  gpus->needs(sub->add_option("--days", o->days, "The time that those GPUs have")->needs(gpus));
  sub->add_option("settings", asked.settings,
                  "[CONFIG.toml] [key=value ...]; by default the sweep's own recipe")
      ->check(NotUrl)
      ->needs(gpus);
  sub->callback([o, &code] { code = PrintOrFail(FitCommand(*o)); });
}

}  // namespace lockstep
