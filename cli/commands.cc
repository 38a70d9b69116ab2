#include "cli/commands.h"

#include <fcntl.h>
#include <unistd.h>

#include <sstream>

#include "checkpoint/average.h"
#include "checkpoint/export.h"
#include "cli/subcommands.h"
#include "cli/tokenize/text_tool.h"
#include "cli/tokenize/tokenizer.h"
#include "cli/track/track.h"
#include "core/device/device.h"
#include "core/log.h"
#include "train/stop.h"
#include "train/train.h"
#include "train/verify/verify.h"

namespace lockstep {
namespace {

void AddExport(CLI::App& app, int& code) {
  struct Arguments {
    std::string from;
    std::string to;
    std::string dtype = "fp32";
    ExportOptions options;
  };
  const auto a = std::make_shared<Arguments>();
  const std::map<std::string, StoredTensor::Type> types = {
      {"fp32", StoredTensor::kF32}, {"bf16", StoredTensor::kBf16}, {"fp16", StoredTensor::kF16}};
  CLI::App* sub = app.add_subcommand("export", "Writes a Hugging Face folder");
  sub->add_option("from", a->from, "A checkpoint, or a run for its newest")
      ->required()
      ->check(NotUrl);
  sub->add_option("to", a->to, "The folder to write")->required()->check(NotUrl);
  sub->add_option("--dtype", a->dtype, "The weights' type; fp32 by default")
      ->check(CLI::IsMember(types));
  sub->add_option("--shard-size", a->options.shard_bytes, "The largest file; 5GB by default")
      ->transform(CLI::AsSizeValue(false));
  sub->add_flag("--adapter", a->options.adapter,
                "Writes a LoRA run's adapters as peft's folder, in place of the merged model");
  sub->add_option("--base", a->options.base, "The folder of a LoRA run's base, if it has moved")
      ->check(NotUrl)
      ->check(CLI::ExistingDirectory);
  sub->callback([a, types, &code] {
    a->options.type = types.at(a->dtype);
    const auto source = Export(a->from, a->to, a->options);
    code = PrintOrFail(source.ok() ? Cat("exported ", *source, " to ", a->to) : source);
  });
}

void AddAverage(CLI::App& app, int& code) {
  const auto out = std::make_shared<std::string>();
  const auto sources = std::make_shared<Words>();
  CLI::App* sub = app.add_subcommand("average", "Writes a checkpoint of mean weights");
  sub->add_option("out", *out, "The folder to write")->required()->check(NotUrl);
  sub->add_option("checkpoints", *sources, "Checkpoints of one model, or runs for their newest")
      ->required()
      ->check(NotUrl);
  sub->callback([out, sources, &code] {
    const auto folders = Average(*sources, *out);
    code = PrintOrFail(folders.ok() ? Cat("wrote the mean of ", Join(*folders), " to ", *out)
                                    : StatusOr<std::string>(folders.status()));
  });
}

// The follower outlives the ranks' work, so that none of them waits for a tracker in a collective.
void AddTrain(CLI::App& app, int& code) {
  const auto follower = std::make_shared<Follower>();
  const auto train = [follower](const Settings& settings, const World& world) {
    if (world.is_root()) follower->Start(settings);
    const auto find_encoder = [](const Model& /*model*/, const ModelFiles& tokenizer) {
      return Tokenizer(tokenizer).Encoder();
    };
    return Train(settings, find_encoder, world);
  };
  AddCommand(app, "train", "Trains a model: alone, under mpirun or under srun", train, code);
}

void AddTrack(CLI::App& app, int& code) {
  struct Arguments {
    std::string run;
    Words settings;
    bool follow = false;
  };
  const auto a = std::make_shared<Arguments>();
  CLI::App* sub =
      app.add_subcommand("track", "Sends a run's metrics to Weights & Biases or MLflow");
  sub->add_option("run", a->run, "The run's folder")->required()->check(NotUrl);
  sub->add_option("settings", a->settings,
                  "[log.wandb=PROJECT] [log.mlflow=URI]; by default the run's own");
  sub->add_flag("--follow", a->follow, "Goes on sending until the run is done");
  sub->callback([a, &code] { code = Finish(BecomeFollower(a->run, a->settings, a->follow)); });
}

bool Launches(const std::string& command) {
  return command == "supervise" || command == "submit" || command == "sweep";
}

// Removes and returns the words after `--`, for the commands that pass them to another program.
Words TakeForeignWords(int& argc, char** argv) {
  const Words words(argv, argv + argc);
  const auto dashes = std::ranges::find(words, "--");
  if (dashes == words.end() || !Launches(words[1])) return {};
  argc = static_cast<int>(dashes - words.begin());
  return {dashes + 1, words.end()};
}

void PrintLines(std::string_view text) { Print(text.substr(0, text.find_last_not_of('\n') + 1)); }

// The next file to be opened would take a closed stream's descriptor, and get all that is printed.
// Writes to a read-only /dev/null fail as those to a closed stream do.
void HoldClosedStreams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", O_RDONLY);
  }
}

int Main(int argc, char** argv) {
  HoldClosedStreams();
  if (argc > 1 && std::string_view(argv[1]) == "train") {
    ListenForStop();
    KeepSignalsFromKernels();
  }
  if (argc > 1 && std::string_view(argv[1]) == "tokenize")
    return Finish(BecomeTextTool({argv + 1, argv + argc}));
  const Words foreign = TakeForeignWords(argc, argv);
  int code = 0;
  CLI::App app("Pretrains language models on MPI and NCCL.", "lockstep");
  app.set_version_flag("--version", Cat("lockstep ", LOCKSTEP_VERSION));
  app.add_subcommand("tokenize",
                     "Turns text, JSON Lines or Parquet into a token file");  // for --help
  AddTrain(app, code);
  AddCommand(app, "verify", "Checks this layout and precision against one rank in fp32", Verify,
             code);
  AddEval(app, code);
  AddSample(app, code);
  AddInspect(app, code);
  AddExport(app, code);
  AddAverage(app, code);
  AddTrack(app, code);
  AddClusterCommands(app, foreign, code);
  app.add_subcommand("settings", "Prints the reference of all settings")->callback([] {
    PrintLines(SettingsPage());
  });
  app.add_subcommand("gpus", "Prints how many GPUs this build can use here")->callback([] {
    Print(Cat(VisibleGpus()));
  });
  app.require_subcommand(0, 1);
  try {
    app.parse(argc, argv);
    if (app.get_subcommands().empty()) throw CLI::RequiredError("A command");
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() == 0) {  // --help or --version
      std::ostringstream text;
      app.exit(error, text);
      PrintLines(text.str());
      return CheckOutput(0);
    }
    const Status refusal = BadInput(error.what(), "; see lockstep --help");
    if (argc > 1 && Launches(argv[1])) return PrintOrFail(refusal);
    return OnAllRanks(RunSettings().timeout_s, [&](const World&) { return Status(refusal); });
  }
  // A training outlives its terminal, and its results are in its folder.
  return app.got_subcommand("train") || app.got_subcommand("supervise") ? code : CheckOutput(code);
}

}  // namespace

int RunCommandLine(int argc, char** argv) {
  try {
    return Main(argc, argv);
  } catch (const std::exception& error) {
    return Finish(Failure(error.what()));
  }
}

}  // namespace lockstep
