#include "train/verify/shrink.h"

#include <algorithm>
#include <utility>

#include "compiler/compile.h"
#include "config/schema.h"
#include "optim/groups.h"

namespace lockstep {
namespace {

constexpr int64_t kSmallestSize = 256;

// A global batch that fills the pipeline twice.
int64_t FewMicroBatches(const Job& job) {
  const int64_t count = std::min<int64_t>(job.micro_batches(), 2 * job.mesh.pipeline);
  return count * job.mesh.data * job.settings.data.micro_batch;
}

// A model of fewer blocks may lack all that a group matches, or all that is trained.
void DropUnfitGroups(const std::vector<LogicalTensor>& tensors,
                     std::vector<ParameterGroup>& groups) {
  std::erase_if(groups, [&](const ParameterGroup& group) {
    return std::ranges::none_of(tensors, [&](const LogicalTensor& t) { return Matches(group, t); });
  });
  if (!CheckGroups(groups, tensors).ok()) groups.clear();
}

StatusOr<Trial> MakeTrial(Settings settings, const Job& asked) {
  LS_ASSIGN(Model model, ResolveModel(settings.model));
  if (model.Describe() != asked.model.Describe())
    model.folder.clear();  // its weights no longer fit
  DropUnfitGroups(model.graph->tensors, settings.optimizer.groups);
  Trial trial;
  Settings fp32 = settings;
  if (asked.dtype() != DType::kF32 || settings.parallel.gradient_transport != Transport::kFp32) {
    LS_ASSIGN(trial.narrow, ResolveJob(settings, model, asked.hardware));
    fp32.run.precision = Precision::kFp32;
    fp32.parallel.gradient_transport = Transport::kFp32;
    fp32.memory.update_on = UpdatePlace::kDevice;
    fp32.run.reproducible = false;
  }
  LS_ASSIGN(trial.spread, ResolveJob(fp32, model, asked.hardware));
  Settings single = fp32;
  single.parallel = {};
  single.memory = {};
  single.run.reproducible = false;
  LS_ASSIGN(trial.single, ResolveJob(single, model, {asked.hardware.target}));
  return trial;
}

// Two micro-batches a stage take as much as any number, and compile sooner.
int64_t Bytes(Job job) {
  job.settings.data.global_batch = FewMicroBatches(job);
  return Compile(job, 0, {.fuse = false}).program.arena_bytes;
}

// Halves the first size that can be: the depth, which changes least what the layout does, and the
// width last. Returns false if none can.
bool Halve(const Job& job, Settings& s) {
  if (job.model.teacher && !std::exchange(s.model.distill.stand_in, true)) return true;
  ModelSettings student = s.model;
  student.distill = {};
  const Model model = job.model.teacher ? *ResolveModel(student) : job.model;
  int64_t fewest_layers = std::max<int64_t>(2, std::ssize(job.settings.parallel.layers));
  for (const int64_t block : model.alike) fewest_layers = std::max(fewest_layers, block + 1);
  const int64_t ffn = model.Largest(Axis::kFfn);
  const int64_t expert_ffn = model.Largest(Axis::kExpertFfn);
  const int64_t parts = 2 * s.parallel.context * s.parallel.tensor * s.parallel.tensor_pieces;
  if (model.blocks > fewest_layers) {
    s.model.layers = std::max(model.blocks / 2, fewest_layers);
    s.parallel.layers.clear();
  } else if (RoundUp(s.data.seq_len / 2, parts) < s.data.seq_len &&
             s.data.seq_len > kSmallestSize) {
    s.data.seq_len = RoundUp(s.data.seq_len / 2, parts);
  } else if (expert_ffn > kSmallestSize) {
    s.model.expert_ffn = expert_ffn / 2;
  } else if (model.vocab > std::max(ffn, kSmallestSize)) {
    s.model.vocab = model.vocab / 2;
    s.data.train = SyntheticData();
  } else if (ffn > std::max(model.hidden, kSmallestSize)) {
    s.model.ffn = ffn / 2;
  } else if (model.head_dim > 8) {
    s.model.head_dim = RoundUp(model.head_dim / 2, 2);
    s.model.hidden = s.model.head_dim * model.Largest(Axis::kHeads);
  } else {
    return false;
  }
  return true;
}

}  // namespace

StatusOr<Trial> ShrinkToFit(const Job& job, int64_t free_bytes, int sharers) {
  Settings asked = job.settings;
  asked.parallel.tensor_pieces = job.overlap.tensor_pieces;
  asked.parallel.overlap_passes = job.overlap.passes ? Toggle::kOn : Toggle::kOff;
  asked.data.valid.clear();
  asked.data.split.clear();
  asked.data.DropRamp();
  // With the usual zeros in B, a fault in most of an adapter's GEMMs would not show.
  asked.model.lora.init = AdapterInit::kRandom;
  asked.model.lora.from.clear();
  if (asked.data.train.empty()) asked.data.train = SyntheticData();
  Settings s = asked;
  s.data.global_batch = FewMicroBatches(job);
  // Compressed gradients are not those of one rank.
  s.parallel.compression = Compression::kNone;
  if (s.optimizer.name == "demo") s.optimizer.name = "adamw";
  while (true) {
    LS_ASSIGN(Trial trial, MakeTrial(s, job));
    const int64_t bytes =
        sharers * Bytes(trial.spread) +
        std::max(Bytes(trial.single), trial.narrow ? sharers * Bytes(*trial.narrow) : 0);
    // A quarter is left for the libraries, and for ranks that need more than the first.
    if (bytes <= free_bytes / 4 * 3 || !Halve(trial.spread, s)) {
      trial.changes = Join(Differences(asked, trial.narrow.value_or(trial.spread).settings), " ");
      if (s.model.distill.stand_in) trial.changes += " and a random teacher of no more blocks";
      return trial;
    }
  }
}

}  // namespace lockstep
