#include <absl/strings/str_format.h>

#include "cli/subcommands.h"
#include "config/phases.h"
#include "config/read_settings.h"
#include "core/io/file.h"
#include "core/json.h"
#include "dist/cluster.h"
#include "graph/program_text.h"
#include "plan/listing.h"
#include "plan/search.h"
#include "train/measure.h"

namespace lockstep {
namespace {

struct PlanOptions {
  Words settings;
  bool json = false;
  bool search = false;
  bool measure = false;
  int stage = -1;    // the only one to measure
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

Status WriteTrace(const PlanOptions& options, const std::string& trace) {
  if (options.trace.empty()) return OkStatus();
  const Status written = WriteText(ExpandHome(options.trace), trace);
  return written.ok() ? OkStatus() : BadInput("--trace: ", written.message());
}

StatusOr<std::string> Measure(const Plan& plan, const PlanOptions& options) {
  const int stages = plan.job.mesh.pipeline;
  if (options.stage >= stages)
    return BadInput("--stage ", options.stage, " is not among the ", stages, " stages");
  if (!options.trace.empty() && stages > 1 && options.stage < 0)
    return BadInput("--trace with --measure takes one stage; choose it with --stage");
  const World world = World::Start();
  if (world.size() > 1) return BadInput("--measure runs one rank's work; start it without mpirun");
  const Settings local = {.run = plan.job.settings.run};
  LS_ASSIGN(const Cluster cluster, Cluster::Join(local, world));
  nlohmann::ordered_json json = PlanJson(plan);
  json["measured_on"] = cluster.device->name();
  std::string text = Cat(PlanText(plan), "\n\nEach stage by itself, on ", cluster.device->name(),
                         " with stand-ins for its peers:\nstage  simulated s  measured s");
  for (int stage = 0; stage < stages; ++stage) {
    if (options.stage >= 0 && stage != options.stage) continue;
    LS_ASSIGN(const StageTimes times,
              MeasureStage(plan, stage, !options.trace.empty(), *cluster.device, world));
    LS_TRY(WriteTrace(options, times.trace));
    json["stages"][stage].update(
        {{"alone_s", times.simulated_s}, {"measured_s", times.measured_s}});
    text += absl::StrFormat("\n%5d  %11.4g  %10.4g  %+.1f%%", stage, times.simulated_s,
                            times.measured_s, 100 * (times.measured_s / times.simulated_s - 1));
  }
  return options.json ? Dump(json) : text;
}

// `first` is the plan of the settings as they are, over all steps.
StatusOr<std::vector<Plan>> PlanEachPhase(Settings settings, const Plan& first) {
  settings.data.global_batch = first.job.settings.data.global_batch;
  LS_ASSIGN(const std::vector<Stretch> stretches, StretchesOf(settings));
  std::vector<Plan> plans;
  for (const Stretch& stretch : stretches) {
    StatusOr<Plan> plan = plans.empty() ? first : PlanOf(stretch.settings);
    LS_TRY(stretch.Within(plan.status()));
    plan->job.settings.run.steps = stretch.last;
    plans.push_back(*std::move(plan));
  }
  return plans;
}

StatusOr<std::string> PlanCommand(const PlanOptions& options) {
  LS_ASSIGN(const Settings settings, ReadSettings(options.settings));
  if (options.search) return Search(settings, options.json);
  LS_ASSIGN(const Plan plan,
            PlanOf(settings, options.trace.empty() ? Detail::kExact : Detail::kWithSpans));
  if (options.measure) return Measure(plan, options);
  if (!options.trace.empty()) LS_TRY(WriteTrace(options, PlanTrace(plan)));
  if (options.program < 0) {
    LS_ASSIGN(const std::vector<Plan> plans, PlanEachPhase(settings, plan));
    return options.json ? Dump(PhasesJson(plans)) : PhasesText(plans);
  }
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
  CLI::Option* measure =
      sub->add_flag("--measure", o->measure,
                    "Also runs each stage's Program here, with stand-ins for its communication")
          ->excludes(search);
  sub->add_option("--stage", o->stage, "Measures only this stage")
      ->check(CLI::NonNegativeNumber)
      ->needs(measure);
  sub->add_option("--program", o->program, "Prints this rank's instructions")
      ->check(CLI::NonNegativeNumber)
      ->excludes(json, search, measure);
  sub->add_option("--trace", o->trace, "Writes the simulated step to this file, for Perfetto")
      ->check(NotUrl)
      ->excludes(search);
  sub->callback([o, &code] { code = PrintOrFail(PlanCommand(*o)); });
}

}  // namespace lockstep
