#include <CLI/CLI.hpp>
#include <cstdio>

#include "core/device.h"
#include "core/log.h"
#include "launch/bench.h"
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

using Command = std::function<Status(const Settings&, const World&)>;

CLI::App* AddCommand(CLI::App& app, const char* name, const char* help, const Command& command,
                     int& code) {
  const auto words = std::make_shared<std::vector<std::string>>();
  CLI::App* sub = app.add_subcommand(name, help)->footer(SettingsHelp());
  sub->add_option("settings", *words, "[CONFIG.toml] [key=value ...]");
  sub->callback([words, command, &code] {
    code = OnAllRanks([&](const World& world) {
      LS_ASSIGN(const Settings settings, world.Agree(ReadSettings(*words)));
      return command(settings, world);
    });
  });
  return sub;
}

void AddBench(CLI::App& app, int& code) {
  const auto options = std::make_shared<BenchOptions>();
  const auto run = [options](const Settings& settings, const World& world) {
    return BenchCollectives(settings, *options, world);
  };
  CLI::App* bench = app.add_subcommand("bench", "Measures this cluster")->require_subcommand(1);
  CLI::App* sub = AddCommand(*bench, "collectives",
                             "Times each collective on each axis of the mesh", run, code);
  sub->add_option("--bytes", options->bytes, "Sizes with commas between, such as 64KB,16MB")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->transform(CLI::AsSizeValue(false))
      ->check(CLI::Range(int64_t{1}, int64_t{1} << 36));
  sub->add_option("--repeats", options->repeats, "Timed calls of each")
      ->check(CLI::Range(1, 1000000));
  sub->add_flag("--json", options->json, "Prints one JSON object for each row");
}

int Main(int argc, char** argv) {
  int code = 0;
  CLI::App app("Pretrains language models on MPI and NCCL.", "lockstep");
  app.set_version_flag("--version", Cat("lockstep ", LOCKSTEP_VERSION));
  AddCommand(app, "train", "Trains a model: alone, under mpirun or under srun", Train, code);
  AddCommand(app, "verify", "Trains a few steps at this layout beside one rank, and compares",
             Verify, code);
  AddBench(app, code);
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
