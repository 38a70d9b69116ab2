#pragma once

#include <CLI/CLI.hpp>

#include "cli/exit_status.h"
#include "cli/saved_settings.h"
#include "cli/settings_doc.h"
#include "config/read_settings.h"
#include "core/io/file.h"
#include "launch/process.h"
#include "study/fit/results.h"

// The commands' options. Each command leaves its exit status in `code`.
namespace lockstep {

using Command = std::function<Status(const Settings&, const World&)>;

// The command that calls `run` with the options, as parsing has left them.
template <class Run, class Options>
Command WithOptions(Run run, const std::shared_ptr<Options>& options) {
  return
      [=](const Settings& settings, const World& world) { return run(settings, *options, world); };
}

// Validates an argument that is a path, or may be one.
inline std::string NotUrl(const std::string& word) {
  return std::string(CheckNotUrl(word).message());
}

// Adds an option that may repeat, and takes one word each time.
template <class T>
CLI::Option* AddRepeated(CLI::App& sub, const char* name, std::vector<T>& values,
                         const char* help) {
  return sub.add_option(name, values, help)->allow_extra_args(false);
}

// The same, for a word with commas between its values.
template <class T>
CLI::Option* AddList(CLI::App& sub, const char* name, std::vector<T>& values, const char* help) {
  return AddRepeated(sub, name, values, help)->delimiter(',');
}

// Adds --where and --columns, and returns the latter.
CLI::Option* AddResultsOptions(CLI::App& sub, ResultsQuery& query);

// Adds a command that takes settings, and runs on all ranks.
inline CLI::App* AddCommand(CLI::App& app, const char* name, const char* help,
                            const Command& command, int& code,
                            StatusOr<Settings> (*read)(const Words&) = ReadSettings) {
  const auto words = std::make_shared<std::vector<std::string>>();
  CLI::App* sub = app.add_subcommand(name, help)->footer(SettingsHelp());
  sub->add_option("settings", *words, "[CONFIG.toml] [key=value ...]")->check(NotUrl);
  sub->callback([words, command, read, &code] {
    const StatusOr<Settings> settings = read(*words);
    code = OnAllRanks(settings.value_or(Settings()).run.timeout_s, [&](const World& world) {
      LS_TRY(world.Agree(settings.status()));
      return command(*settings, world);
    });
  });
  return sub;
}

// AddCommand for one that may read its settings and weights from a run, a checkpoint or a model.
inline CLI::App* AddSavedCommand(CLI::App& app, const char* name, const char* help,
                                 const Command& command, int& code) {
  CLI::App* sub = AddCommand(app, name, help, command, code, ReadSavedSettings);
  sub->get_option("settings")
      ->description("[RUN | CHECKPOINT | MODEL | CONFIG.toml] [key=value ...]");
  return sub;
}

void AddEval(CLI::App& app, int& code);
void AddSample(CLI::App& app, int& code);
void AddInspect(CLI::App& app, int& code);
void AddPlan(CLI::App& app, int& code);
void AddFit(CLI::App& app, int& code);
void AddReport(CLI::App& app, int& code);
void AddDoctor(CLI::App& app, int& code);

// Adds the commands that measure, plan or launch. `foreign` are the words after `--`.
void AddClusterCommands(CLI::App& app, const Words& foreign, int& code);

}  // namespace lockstep
