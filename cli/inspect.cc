#include "checkpoint/inspect.h"

#include <absl/strings/match.h>

#include "checkpoint/checkpoint_dir.h"
#include "cli/step_batch.h"
#include "cli/subcommands.h"
#include "core/io/file.h"
#include "data/file_list.h"
#include "data/inspect.h"
#include "train/history/inherit.h"
#include "train/resume.h"

namespace lockstep {
namespace {

struct InspectRequest {
  Words words;
  int64_t step = 0;
  bool quick = false;
  bool json = false;
};

StatusOr<std::string> InspectRecipe(const Words& words) {
  LS_ASSIGN(const Settings asked, ReadRunSettings(words));
  Job job;
  LS_ASSIGN(job.settings, SettingsOfNextLaunch(asked));
  if (job.settings.data.global_batch == 0)
    return BadInput("a recipe's tokens depend on data.global_batch; set it");
  LS_ASSIGN(job.model, ResolveModel(job.settings.model));
  LS_ASSIGN(const std::vector<Stretch> stretches, StretchesOf(job.settings));
  if (job.settings.run.tokens) job.settings.run.steps = stretches.back().last;
  LS_ASSIGN(const Inputs inputs, Inputs::Open(job));
  LS_ASSIGN(const ResumePoint point, PreviewResumePoint(job, inputs));
  return point.forecast.Table();
}

StatusOr<std::string> Inspect(const InspectRequest& r) {
  if (r.step > 0) return InspectStep(r.words, r.step, r.json);
  const std::string& path = r.words[0];
  if (absl::EndsWithIgnoreCase(path, ".toml"))
    return r.json ? BadInput("a recipe's table has no --json") : InspectRecipe(r.words);
  if (!IsFolderOrIndex(path) || IsFolderOfTokens(ExpandHome(path)))
    return InspectTokens(r.words, r.quick, r.json);
  if (r.words.size() > 1) return BadInput("inspect takes one checkpoint, or settings with --step");
  return InspectCheckpoint(path, {r.quick, r.json});
}

}  // namespace

void AddInspect(CLI::App& app, int& code) {
  const auto r = std::make_shared<InspectRequest>();
  CLI::App* sub = app.add_subcommand(
      "inspect", "Checks and describes a checkpoint or token files, or shows a step's batch");
  sub->add_option("what", r->words,
                  "A checkpoint, a run for its newest, token files, or CONFIG.toml for its tokens "
                  "by source; with --step, [RUN | "
                  "CONFIG.toml] [key=value ...]")
      ->required()
      ->check(NotUrl);
  CLI::Option* quick = sub->add_flag("--quick", r->quick, "Does not read the tensors or the ids");
  sub->add_option("--step", r->step, "Shows this step's sequences")
      ->check(CLI::Range(1, 1 << 30))
      ->excludes(quick);
  sub->add_flag("--json", r->json, "Prints one JSON object, or one for each sequence");
  sub->callback([r, &code] { code = PrintOrFail(Inspect(*r)); });
}

}  // namespace lockstep
