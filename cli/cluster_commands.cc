#include <absl/strings/numbers.h>

#include <cmath>

#include "cli/bench/bench.h"
#include "cli/subcommands.h"
#include "launch/probe.h"
#include "launch/submit.h"
#include "launch/supervise.h"
#include "launch/sweep.h"
#include "study/run_status.h"
#include "train/stop.h"

namespace lockstep {
namespace {

void AddCount(CLI::App& sub, const char* name, int& value, int least, int most, const char* help) {
  sub.add_option(name, value, help)->check(CLI::Range(least, most));
}

void AddBench(CLI::App& app, int& code) {
  const auto options = std::make_shared<BenchOptions>();
  CLI::App* bench = app.add_subcommand("bench", "Measures this cluster")->require_subcommand(1);
  CLI::App* sub =
      AddCommand(*bench, "collectives", "Times each collective on each axis of the mesh",
                 WithOptions(BenchCollectives, options), code);
  AddList(*sub, "--bytes", options->bytes, "Sizes with commas between, such as 64KB,16MB")
      ->transform(CLI::AsSizeValue(false))
      ->check(CLI::Range(int64_t{1}, int64_t{1} << 36));
  AddCount(*sub, "--repeats", options->repeats, 1, 1000000, "Timed calls of each collective");
  sub->add_flag("--json", options->json, "Prints one JSON object for each row");

  sub = AddCommand(*bench, "kernels", "Times each kernel at a model's shapes, against its roofline",
                   WithOptions(BenchKernels, options), code);
  AddCount(*sub, "--repeats", options->repeats, 1, 1000, "Timed steps");

  sub = AddCommand(*bench, "machine", "Measures the cluster that plans call `local`",
                   WithOptions(BenchMachine, options), code);
  sub->add_option("--out", options->out, "Writes the cluster to this file, and not as `local`")
      ->check(NotUrl);
  AddCount(*sub, "--repeats", options->repeats, 1, 1000, "Timed steps");
}

// For a supervisor, or for a job that passes them on to its own.
void AddRestartOptions(CLI::App& sub, auto& o, const char* spares_help) {
  AddCount(sub, "--restarts", o.restarts, 0, 1000000,
           "The most restarts without a new checkpoint; 3 by default");
  AddCount(sub, "--spares", o.spares, 0, 1 << 16, spares_help);
  AddCount(sub, "--min-ranks", o.min_ranks, 1, 1 << 24,
           "Gives up rather than restart on fewer ranks");
}

void AddSupervise(CLI::App& app, const Words& launcher, int& code) {
  const auto o = std::make_shared<SuperviseOptions>(SuperviseOptions{.launcher = launcher});
  CLI::App* sub = app.add_subcommand(
      "supervise", "Launches a run, and restarts it on the hosts that survive a failure");
  sub->footer(
      "Words after -- are the launcher: mpirun or srun, with options other than hosts and ranks.");
  sub->add_option("settings", o->settings, "[CONFIG.toml] [key=value ...]");
  AddList(*sub, "--hosts", o->hosts, "Hosts and their ranks, as in a:8,b:8; by default Slurm's");
  AddRestartOptions(*sub, *o, "Holds the last so many hosts in reserve");
  sub->add_flag("--requeue", o->requeue,
                "Requeues the Slurm job when the run stops with steps left");
  sub->callback([o, &code] {
    ListenForStop();
    code = Finish(Supervise(*o));
  });
}

// Only the supervisor runs it, so the help leaves it out.
void AddProbe(CLI::App& app, int& code) {
  const auto probe = std::make_shared<Probe>();
  CLI::App* sub = app.add_subcommand("probe")->group("");
  sub->add_option("--gpus", probe->gpus);
  sub->add_option("--folder", probe->folder);
  sub->callback([probe, &code] { code = Finish(probe->Run()); });
}

void AddStatus(CLI::App& app, int& code) {
  const auto o = std::make_shared<std::pair<std::string, bool>>();
  CLI::App* sub = app.add_subcommand(
      "status", "Tells whether a run lives, how far it is, and when it will end");
  sub->add_option("run", o->first, "A run's folder")->required()->check(NotUrl);
  sub->add_flag("--json", o->second, "Prints one JSON object");
  sub->callback([o, &code] { code = PrintOrFail(RunStatus(o->first, o->second)); });
}

void AddSlurmOptions(CLI::App& sub, SubmitOptions& o) {
  AddCount(sub, "--gpus-per-node", o.gpus_per_node, 0, 1 << 12,
           "GPUs on each node; none by default");
  AddCount(sub, "--ranks-per-node", o.ranks_per_node, 1, 1 << 12,
           "Ranks on each node; by default one for each GPU, or else one");
  AddCount(sub, "--cpus-per-rank", o.cpus_per_rank, 1, 1 << 12,
           "Cores for each rank; by default, whole nodes");
  sub.add_option("-t,--time", o.time, "The time limit of one allocation, such as 4:00:00");
  sub.add_option("-p,--partition", o.partition, "The Slurm partition");
  sub.add_option("-A,--account", o.account, "The Slurm account");
  sub.add_option("-J,--name", o.name, "The job's name; by default that of run.dir");
  AddCount(sub, "--warning", o.warning_s, 1, 65535,
           "Seconds before the limit to stop and save; by default 300, or a quarter of it");
  AddRestartOptions(sub, o, "Further nodes, which replace those that fail");
  sub.add_option("--mpi", o.mpi,
                 "What srun's --mpi gets; by default pmix for Open MPI, and pmi2 for MPICH");
}

void AddSubmit(CLI::App& app, const Words& extra, int& code) {
  const auto o = std::make_shared<SubmitOptions>(SubmitOptions{.extra = extra});
  CLI::App* sub =
      app.add_subcommand("submit", "Checks a job, and queues it with Slurm until it is done");
  sub->footer("Words after -- become #SBATCH lines, such as --qos=high.");
  sub->add_option("settings", o->settings, "[CONFIG.toml] [key=value ...]");
  AddCount(*sub, "-N,--nodes", o->nodes, 1, 1 << 16, "Nodes; 1 by default");
  AddSlurmOptions(*sub, *o);
  sub->add_flag("--dry-run", o->dry_run, "Prints the script, and writes nothing");
  sub->callback([o, &code] {
    const StatusOr<Submission> submission = Submit(*o);
    code = submission.ok() ? PrintOrFail(submission->text) : Finish(submission.status());
  });
}

// CLI::PositiveNumber lets NaN pass.
std::string AboveZero(const std::string& word) {
  double number = 0;
  const bool valid = absl::SimpleAtod(word, &number) && std::isfinite(number) && number > 0;
  return valid ? "" : Cat("`", word, "` is not a number above 0");
}

void AddLadderOptions(CLI::App& sub, Grid& grid) {
  const std::map<std::string, double> units = {{"k", 1e3}, {"M", 1e6}, {"B", 1e9}, {"T", 1e12}};
  AddList(sub, "--sizes", grid.sizes,
          "Counts of parameters to scale the model to, such as 20M,60M,200M")
      ->transform(CLI::AsNumberWithUnit(units))
      ->check(AboveZero);
  CLI::Option* cooldowns =
      AddList(sub, "--cooldowns", grid.cooldowns,
              "Steps at which runs end, each a cooldown branched from one trunk")
          ->check(CLI::Range(int64_t{1}, int64_t{INT32_MAX}));
  AddList(sub, "--tokens-per-parameter", grid.tokens_per_parameter,
          "In place of --cooldowns: the runs' tokens for each parameter, such as 10,20,40")
      ->check(AboveZero)
      ->excludes(cooldowns);
}

void AddSweep(CLI::App& app, const Words& foreign, int& code) {
  const auto o = std::make_shared<SweepOptions>(SweepOptions{.foreign = foreign});
  CLI::App* sub = app.add_subcommand(
      "sweep", "Runs or simulates a grid of ranks, layouts, settings, sizes and lengths");
  sub->footer("Words after -- are the launcher, mpirun by default; with --slurm, #SBATCH lines.");
  sub->add_option("settings", o->grid.settings, "[CONFIG.toml] [key=value ...]");
  sub->add_option("--out", o->out, "The sweep's folder; run.dir by default")->check(NotUrl);
  AddList(*sub, "--ranks", o->grid.ranks, "Counts of ranks, such as 1,2,4")
      ->check(CLI::Range(1, 1 << 20));
  sub->add_flag("--weak", o->grid.weak,
                "Weak scaling: the global batch grows with the ranks, from the fewest");
  AddRepeated(*sub, "--layout,--variant", o->grid.variants,
              "Settings that go together, such as 'parallel.tensor=2 parallel.zero=1'; may repeat");
  AddRepeated(*sub, "--vary", o->grid.varied,
              "A key and its values, such as model.layers=4,8; may repeat");
  AddLadderOptions(*sub, o->grid);
  sub->add_option("--target-loss", o->target_loss,
                  "Adds to the results the time and tokens until this validation loss")
      ->check(AboveZero);
  sub->add_flag("--dry-run", o->dry_run, "Prints the GPU-hours that are left, and runs nothing");
  CLI::Option* simulate =
      sub->add_flag("--simulate", o->grid.simulated, "Plans the points for plan.cluster");
  sub->add_flag("--slurm", o->slurm, "Submits each point as a job, with the options below")
      ->excludes(simulate);
  AddSlurmOptions(*sub, o->submit);
  sub->callback([o, &code] { code = Finish(Sweep(*o)); });
}

}  // namespace

void AddClusterCommands(CLI::App& app, const Words& foreign, int& code) {
  AddPlan(app, code);
  AddSubmit(app, foreign, code);
  AddSupervise(app, foreign, code);
  AddProbe(app, code);
  AddStatus(app, code);
  AddSweep(app, foreign, code);
  AddFit(app, code);
  AddReport(app, code);
  AddDoctor(app, code);
  AddBench(app, code);
}

}  // namespace lockstep
