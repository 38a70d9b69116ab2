#include <CLI/CLI.hpp>
#include <cstdio>

#include "core/device.h"
#include "core/log.h"
#include "launch/read_settings.h"
#include "launch/reference.h"
#include "train/train.h"
#include "train/verify.h"

namespace lockstep {
namespace {

constexpr int kFailed = 1;
constexpr int kBadInput = 2;

// Runs `command` on every rank, which must all return the same status. One of them reports it.
int OnAllRanks(const std::function<Status(const World&)>& command) {
  const World world = World::Start();
  const Status status = command(world);
  if (status.ok()) return 0;
  if (world.is_root()) Log(std::string(status.message()));
  world.Sum(0);  // a launcher kills all ranks once one exits, so wait for the message
  return absl::IsInvalidArgument(status) ? kBadInput : kFailed;
}

using Command = Status(const Settings&, const World&);

void AddCommand(CLI::App& app, const char* name, const char* help, Command* command, int& code) {
  const auto words = std::make_shared<std::vector<std::string>>();
  CLI::App* sub = app.add_subcommand(name, help)->footer(SettingsHelp());
  sub->add_option("settings", *words, "[CONFIG.toml] [key=value ...]");
  sub->callback([words, command, &code] {
    code = OnAllRanks([&](const World& world) {
      LS_ASSIGN(const Settings settings, world.Agree(ReadSettings(*words)));
      return command(settings, world);
    });
  });
}

int Main(int argc, char** argv) {
  int code = 0;
  CLI::App app("Pretrains language models on MPI and NCCL.", "lockstep");
  app.set_version_flag("--version", Cat("lockstep ", LOCKSTEP_VERSION));
  AddCommand(app, "train", "Trains a model: alone, under mpirun or under srun", Train, code);
  AddCommand(app, "verify", "Trains a few steps at this layout beside one rank, and compares",
             Verify, code);
  app.add_subcommand("settings", "Prints the reference of all settings")->callback([] {
    std::fputs(SettingsPage().c_str(), stdout);
  });
  app.add_subcommand("gpus", "Prints how many GPUs this build can use here")->callback([] {
    std::printf("%d\n", VisibleGpus());
  });
  app.require_subcommand(0, 1);
  try {
    app.parse(argc, argv);
    if (app.get_subcommands().empty()) throw CLI::RequiredError("A command");
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() == 0) return app.exit(error);
    return OnAllRanks(
        [&](const World&) { return BadInput(error.what(), "; see lockstep --help"); });
  }
  return code;
}

}  // namespace
}  // namespace lockstep

int main(int argc, char** argv) {
  try {
    return lockstep::Main(argc, argv);
  } catch (const std::exception& error) {
    lockstep::Log(error.what());
    return lockstep::kFailed;
  }
}
