#pragma once

#include <CLI/CLI.hpp>

#include "cli/exit_status.h"
#include "cli/settings_doc.h"
#include "config/read_settings.h"
#include "core/url.h"
#include "launch/process.h"

// The commands' options. Each command leaves its exit status in `code`.
namespace lockstep {

using Command = std::function<Status(const Settings&, const World&)>;

// Validates an argument that is a path, or may be one.
inline std::string NotUrl(const std::string& word) {
  return std::string(CheckNotUrl(word).message());
}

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

// Adds the commands that measure, plan or launch. `foreign` are the words after `--`.
void AddClusterCommands(CLI::App& app, const Words& foreign, int& code);

}  // namespace lockstep
