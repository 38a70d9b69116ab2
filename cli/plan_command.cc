#include "cli/subcommands.h"
#include "config/read_settings.h"
#include "core/io/file.h"
#include "core/json.h"
#include "graph/program_text.h"
#include "plan/listing.h"
#include "plan/search.h"

namespace lockstep {
namespace {

struct PlanOptions {
  Words settings;
  bool json = false;
  bool search = false;
  int program = -1;  // a rank
  std::string trace;
};

StatusOr<std::string> Search(const Settings& settings, bool as_json) {
  LS_ASSIGN(const ClusterSpec spec, ClusterOf(settings));
  LS_ASSIGN(const Model model, ResolveModel(settings.model));
  LS_ASSIGN(const Hardware hardware, HardwareOf(spec, settings));
  LS_ASSIGN(const auto plans, SearchLayouts(settings, model, hardware, spec));
  if (!as_json) return SearchText(plans, settings);
  nlohmann::ordered_json list;
  for (const Plan& plan : plans) {
    list.push_back(PlanJson(plan));
    list.back()["overrides"] = OverridesOf(plan, settings);
  }
  return Dump(list);
}

StatusOr<std::string> PlanCommand(const PlanOptions& options) {
  LS_ASSIGN(const Settings settings, ReadSettings(options.settings));
  if (options.search) return Search(settings, options.json);
  LS_ASSIGN(const Plan plan,
            PlanOf(settings, options.trace.empty() ? Detail::kExact : Detail::kWithSpans));
  if (!options.trace.empty()) {
    const Status written = WriteText(ExpandHome(options.trace), PlanTrace(plan));
    if (!written.ok()) return BadInput("--trace: ", written.message());
  }
  if (options.program < 0) return options.json ? Dump(PlanJson(plan)) : PlanText(plan);
  if (options.program < plan.job.mesh.ranks())
    return ProgramText(Compile(plan.job, options.program).program);
  return BadInput("--program ", options.program, " is not among the ", plan.job.mesh.ranks(),
                  " ranks; see plan.gpus");
}

}  // namespace

void AddPlan(CLI::App& app, int& code) {
  const auto o = std::make_shared<PlanOptions>();
  CLI::App* sub = app.add_subcommand("plan", "Simulates a job's memory and step time on a cluster")
                      ->footer(SettingsHelp());
  sub->add_option("settings", o->settings, "[CONFIG.toml] [key=value ...]");
  CLI::Option* json =
      sub->add_flag("--json", o->json, "Prints one JSON object, or for a search a list of them");
  CLI::Option* search = sub->add_flag("--search", o->search, "Ranks the layouts that fit");
  sub->add_option("--program", o->program, "Prints this rank's instructions")
      ->check(CLI::NonNegativeNumber)
      ->excludes(json, search);
  sub->add_option("--trace", o->trace, "Writes the simulated step to this file, for Perfetto")
      ->check(NotUrl)
      ->excludes(search);
  sub->callback([o, &code] { code = PrintOrFail(PlanCommand(*o)); });
}

}  // namespace lockstep
