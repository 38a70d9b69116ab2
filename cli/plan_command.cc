#include "cli/plan_command.h"

#include "config/read_settings.h"
#include "core/io/file.h"
#include "core/json.h"
#include "graph/program_text.h"
#include "plan/listing.h"
#include "plan/search.h"

namespace lockstep {
namespace {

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

}  // namespace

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

}  // namespace lockstep
