#include "launch/sweep.h"

#include <algorithm>

#include "config/schema.h"
#include "core/io/file.h"
#include "core/log.h"
#include "core/stopwatch.h"
#include "plan/listing.h"
#include "plan/search.h"
#include "study/sweep_folder.h"
#include "train/ending.h"

namespace lockstep {
namespace {

constexpr double kSecondsBetweenResults = 10;

Status Simulate(Grid::Cell& cell) {
  LS_ASSIGN(const Plan plan, PlanOf(cell.settings));
  cell.record.plan = PlanJson(plan);
  return plan.fits ? OkStatus()
                   : BadInput("does not fit: a rank needs ", HumanBytes(plan.largest().total()));
}

// The words for `lockstep train`. They name a copy of the point's settings, since the recipe may be
// edited before the point's turn comes.
StatusOr<Words> WriteRecipe(Settings settings, const std::string& dir) {
  std::erase(settings.given, "run.dir");
  LS_TRY(WriteText(dir + "/recipe.toml", GivenToToml(settings)));
  return Words{dir + "/recipe.toml", "run.dir=" + dir};
}

Status RunHere(const Words& launcher, const Grid::Cell& cell, const std::string& dir) {
  Words command = launcher.empty() ? Words{"mpirun"} : launcher;
  command.insert(command.end(), {"-n", Cat(cell.record.ranks), OwnProgram(), "train"});
  LS_ASSIGN(const Words words, WriteRecipe(cell.settings, dir));
  command.insert(command.end(), words.begin(), words.end());
  LS_ASSIGN(const int code, RunIntoFile(command, dir + "/log.txt"));
  return code == 0 ? OkStatus()
                   : Failure("the launch exited with ", code, "; see ", dir, "/log.txt");
}

Status Queue(const SweepOptions& options, Grid::Cell& cell, const std::string& dir) {
  if (!cell.record.job.empty() &&
      !OutputOf({"squeue", "--noheader", "--jobs", cell.record.job}, 60).value_or("").empty())
    return OkStatus();
  cell.record.job.clear();
  SubmitOptions submit = options.submit;
  LS_ASSIGN(submit.settings, WriteRecipe(cell.settings, dir));
  submit.extra = options.foreign;
  const int ranks = cell.record.ranks;
  submit.ranks_per_node = std::min(submit.RanksPerNode(), ranks);
  submit.gpus_per_node = std::min(submit.gpus_per_node, ranks);
  if (ranks % submit.ranks_per_node != 0)
    return BadInput(ranks, " ranks do not fill nodes of ", submit.ranks_per_node);
  submit.nodes = ranks / submit.ranks_per_node;
  LS_ASSIGN(const Submission submission, Submit(submit));
  cell.record.job = submission.job;
  return OkStatus();
}

// A layout that cannot work on so many ranks is a result of the sweep, not its failure.
Status CheckLayout(const Grid::Cell& cell) {
  if (cell.settings.parallel.automatic) return OkStatus();
  LS_ASSIGN(const Model model, ResolveModel(cell.settings.model));
  return ResolveJob(cell.settings, model, {.ranks = cell.record.ranks}).status();
}

Status WriteResults(const std::string& out) {
  LS_ASSIGN(const std::vector<Point> points, ReadPoints(out));
  return WriteText(out + "/results.csv", PointsCsv(points));
}

// Runs, queues or simulates one point, and returns whether its launch failed.
StatusOr<bool> Take(const SweepOptions& options, Grid::Cell& cell, const std::string& dir) {
  const std::string name = Cat(cell.record.label, " on ", cell.record.ranks,
                               cell.record.ranks == 1 ? " rank: " : " ranks: ");
  if (const auto ending = Ending::Read(dir); ending && ending->kind == Ending::kDone) {
    Print(name + "done before");
    return false;
  }
  const Status possible = cell.record.simulated ? Simulate(cell) : CheckLayout(cell);
  Status status = possible;
  std::string result = "simulated";
  if (possible.ok() && !cell.record.simulated) {
    LS_TRY(cell.record.Write(dir));
    status = options.slurm ? Queue(options, cell, dir) : RunHere(options.foreign, cell, dir);
    result = options.slurm ? "queued as job " + cell.record.job
                           : Ending::Read(dir).value_or(Ending()).message;
  }
  cell.record.problem = std::string(status.message());
  LS_TRY(cell.record.Write(dir));
  Print(name + (status.ok() ? result : cell.record.problem));
  return possible.ok() && !status.ok();
}

}  // namespace

Status Sweep(const SweepOptions& options) {
  LS_ASSIGN(std::vector<Grid::Cell> cells, options.grid.Cells());
  for (const Grid::Cell& cell : cells) {
    LS_TRY(ResolveModel(cell.settings.model).status());
    if (options.grid.simulated) LS_TRY(ClusterOf(cell.settings).status());
  }
  const std::string out = ExpandHome(options.out.empty() ? cells[0].settings.run.dir : options.out);
  LS_ASSIGN(SweepFolder folder, SweepFolder::Open(out));
  int failures = 0;
  Stopwatch since_results;
  for (Grid::Cell& cell : cells) {
    LS_ASSIGN(const std::string dir, folder.Place(cell));
    LS_ASSIGN(const bool failed, Take(options, cell, dir));
    failures += failed ? 1 : 0;
    if (since_results.seconds() < kSecondsBetweenResults && &cell != &cells.back()) continue;
    LS_TRY(WriteResults(out));
    since_results = {};
  }
  Print(Cat(out, "/results.csv", options.slurm ? "; the same command brings it up to date" : ""));
  return failures == 0 ? OkStatus()
                       : Failure(failures, " of ", cells.size(),
                                 " points failed; the same command tries them again");
}

}  // namespace lockstep
