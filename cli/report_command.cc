#include "cli/subcommands.h"
#include "study/report/pages.h"

namespace lockstep {

void AddReport(CLI::App& app, int& code) {
  struct Arguments {
    Words paths;
    ResultsQuery query;
    std::string out;
  };
  const auto a = std::make_shared<Arguments>();
  CLI::App* sub = app.add_subcommand("report", "Writes one HTML page about runs, a sweep or a fit");
  sub->add_option("paths", a->paths, "The folders of runs, that of a sweep, or a CSV file")
      ->required()
      ->check(NotUrl);
  sub->add_option("-o,--out", a->out,
                  "The page to write; by default FOLDER/report.html, FILE.html, or for several "
                  "runs ./report.html")
      ->check(NotUrl);
  AddResultsOptions(*sub, a->query);
  sub->callback([a, &code] { code = PrintOrFail(WriteReport(a->paths, a->query, a->out)); });
}

}  // namespace lockstep
