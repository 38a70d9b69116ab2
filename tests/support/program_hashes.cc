#include "tests/support/program_hashes.h"

#include <absl/strings/str_format.h>

#include <filesystem>
#include <fstream>
#include <set>
#include <sstream>

#include "core/hash.h"
#include "graph/program_text.h"
#include "plan/search.h"
#include "tests/support/dice.h"
#include "tests/support/draws.h"
#include "tests/support/files.h"
#include "tests/support/jobs.h"

namespace lockstep::test {
namespace {

namespace fs = std::filesystem;

constexpr int kMostRanks = 8;

// What the random-layout test cannot vary, since it changes the rounding or needs a GPU.
std::string DrawVariant(Dice& dice, const Draw& draw) {
  const std::string cluster = dice.OneOf({"cpu", "dgx-a100", "dgx-h100", "dgx-h100"});
  const std::string precision =
      cluster == "dgx-h100" ? dice.OneOf({"bf16", "fp8"}) : dice.OneOf({"fp32", "bf16"});
  std::ostringstream words;
  words << " plan.gpus=" << draw.ranks << " plan.cluster=" << cluster
        << " run.precision=" << precision << " optimizer.name=" << dice.OneOf({"adamw", "muon"})
        << " optimizer.moments=" << dice.OneOf({"fp32", "fp32", "bf16"})
        << " parallel.gradient_transport=" << dice.OneOf({"fp32", "fp32", "bf16"})
        << " run.deterministic=" << dice.OneOf({"false", "false", "true"})
        << dice.OneOf({"", " data.valid=synthetic"})
        << dice.OneOf({"", "", " memory.offload=optimizer", " memory.offload=activations",
                       " memory.offload=optimizer,weights,activations memory.offload_pace=1000"});
  if (dice.OneIn(4)) {
    const Job job = Must(SmallJob(draw.model + " " + draw.layout, draw.ranks));
    words << " data.ramp_until=[2] data.ramp=[" << job.mesh.data * job.settings.data.micro_batch
          << "]";
  }
  return words.str();
}

void PrintHash(const std::string& name, const std::string& words, const fs::path& folder) {
  const Plan plan = Must(PlanOf(Must(ReadWords(words))));
  // Of a large job, the first rank of each stage.
  std::set<int> ranks;
  for (const Plan::Stage& stage : plan.stages) ranks.insert(stage.rank);
  for (int rank = 0; plan.job.mesh.ranks() <= kMostRanks && rank < plan.job.mesh.ranks(); ++rank)
    ranks.insert(rank);
  std::ofstream file(folder / name);
  file << words << "\n";
  uint64_t hash = 0;
  for (const int rank : ranks) {
    const std::string text = ProgramText(Compile(plan.job, rank).program);
    file << "\nrank " << rank << ": " << text << "\n";
    hash = Checksum(text, hash);
  }
  absl::PrintF("%-16s %016x memory %d offloaded %d sent %d step %.9g\n", name, hash,
               plan.largest().tensors, plan.largest().offloaded,
               plan.sent.within_node + plan.sent.between_nodes, plan.step_s);
}

}  // namespace

void PrintProgramHashes(const std::string& folder) {
  fs::create_directories(folder);
  for (int seed = 0; seed < Draws(200); ++seed) {
    const Draw draw = DrawJob(seed, kMostRanks);
    Dice dice(seed);
    PrintHash(Cat("draw-", seed),
              "data.train=synthetic " + draw.model + " " + draw.layout + DrawVariant(dice, draw),
              folder);
  }
  for (const fs::path& recipe : std::set<fs::path>(fs::directory_iterator("examples"), {})) {
    if (recipe.extension() != ".toml") continue;
    const bool has_cluster = !Must(ReadWords(recipe)).plan.cluster.empty();
    PrintHash(recipe.stem(), recipe.string() + (has_cluster ? "" : " plan.cluster=cpu"), folder);
  }
}

}  // namespace lockstep::test
