#include "compiler/job.h"

#include <absl/strings/str_split.h>

#include <bit>

#include <algorithm>

#include "compiler/layer_costs.h"
#include "config/phases.h"
#include "core/portable.h"
#include "optim/groups.h"
#include "optim/optimizer.h"
#include "parallel/layout/compression.h"
#include "parallel/layout/layout.h"
#include "parallel/layout/reproducible.h"
#include "parallel/pipeline/balance.h"
#include "parallel/pipeline/schedule.h"

namespace lockstep {
namespace {

constexpr int64_t kMaxLossChunks = 1 << 17;  // a Program lists every instruction of a step

// Each chunk reads and writes the head's whole gradient, which favours few chunks. On a GPU the
// logits may take 1 GiB, or as much as that gradient, and a power of two fills its last wave of
// blocks best. A CPU gains more from chunks that stay in its cache.
int64_t ChooseLossChunk(const Job& job) {
  const int64_t tokens = job.micro_batch_tokens();
  const int64_t element = SizeOf(job.dtype());
  const int64_t in_a_gib =
      (int64_t{1} << 30) / (CeilDiv(job.model.vocab, job.mesh.tensor) * element);
  const auto on_gpu = static_cast<int64_t>(
      std::bit_floor<uint64_t>(std::max<int64_t>({in_a_gib, job.model.hidden * 4 / element, 256})));
  const int64_t most = job.device() == DeviceKind::kCuda ? on_gpu : 512;
  return std::min(tokens, RoundUp(CeilDiv(tokens, CeilDiv(tokens, most)), 256));
}

// A list on the command line may lack its quotes.
Status ResolveOffload(Settings& s) {
  MemorySettings& memory = s.memory;
  memory.offload = absl::StrSplit(Join(memory.offload), absl::ByAnyChar("[], "), absl::SkipEmpty());
  for (const std::string& kind : memory.offload) {
    if (kind != "optimizer" && kind != "weights" && kind != "activations")
      return BadInput("memory.offload has `", kind,
                      "`, which is none of optimizer, weights, activations");
  }
  if (memory.offload.empty() && !memory.offload_dir.empty())
    return BadInput("memory.offload_dir is set, but memory.offload names nothing to put there");
  if (memory.update_on == UpdatePlace::kHost && !CanUpdateOnHost(s)) {
    return BadInput(
        "memory.update_on=host needs memory.offload=optimizer in host memory, run.precision=bf16, "
        "optimizer.name=adamw and optimizer.moments=fp32");
  }
  return OkStatus();
}

// The global batch must be known.
Status ResolveSchedule(Settings& s) {
  if (s.run.tokens) {
    LS_ASSIGN(const std::vector<Stretch> stretches, StretchesOf(s));
    s.run.steps = stretches.back().last;
  }
  if (s.run.steps > INT32_MAX)
    return BadInput("run.tokens takes ", s.run.steps, " steps, and the limit is ", INT32_MAX);
  if (s.Gives("optimizer.schedule") || s.optimizer.schedule == RateSchedule::kWsd)
    return OkStatus();
  for (const char* key : {"optimizer.decay_steps", "optimizer.decay_shape"}) {
    if (s.Gives(key)) return BadInput(key, " needs optimizer.schedule=wsd");
  }
  return OkStatus();
}

// A table's other keys must not seem to hold without the one that turns it on.
Status RefuseIdleTable(const Settings& s, const std::string& key) {
  const std::string table = key.substr(0, key.find('.') + 1);
  const auto idle = std::ranges::find_if(
      s.given, [&](const std::string& given) { return given.starts_with(table); });
  if (idle == s.given.end() || s.Gives(key.c_str())) return OkStatus();
  return BadInput(*idle, " needs ", key);
}

Status CheckLoraAndDistillation(const Settings& s) {
  if (s.model.distill.teacher.empty()) LS_TRY(RefuseIdleTable(s, "distill.teacher"));
  if (s.model.lora.rank == 0) return RefuseIdleTable(s, "lora.rank");
  if (s.run.precision == Precision::kFp8)
    return BadInput("lora.rank does not work with run.precision=fp8; use bf16");
  if (s.optimizer.name != "adamw")
    return BadInput("lora.rank does not work with optimizer.name=", s.optimizer.name,
                    "; use adamw");
  if (s.model.router_bias_rate > 0)
    return BadInput("lora.rank freezes the routing bias, so model.router_bias_rate must be 0");
  return OkStatus();
}

Status CheckQkClip(const OptimizerSettings& optimizer, const Graph& model) {
  if (optimizer.qk_clip == 0) return OkStatus();
  if (optimizer.name != "muon") return BadInput("optimizer.qk_clip needs optimizer.name=muon");
  if (!model.logit_sources.empty()) return OkStatus();
  return BadInput(
      "optimizer.qk_clip finds no weights that scale this model's attention logits, as under "
      "QK-norm; set it to 0");
}

}  // namespace

bool CanUpdateOnHost(const Settings& s) {
  return s.memory.Offloads("optimizer") && s.memory.offload_dir.empty() &&
         s.run.precision == Precision::kBf16 && s.optimizer.name == "adamw" &&
         s.optimizer.moments == Moments::kFp32;
}

// Each slice costs another pass over the experts' gradients, and shrinks the buffers that are sized
// for the worst routing. Those need not be smaller than half of a layer's even load, or than 64
// MiB. Two slices overlap each other. On a GPU, interleaved passes gain less from a second than it
// costs, and their buffers may take 1 GiB.
int64_t Job::ExpertSlices() const {
  if (settings.run.reproducible) return 1;
  if (settings.parallel.expert_slices > 0) return settings.parallel.expert_slices;
  if (mesh.expert_group() == 1) return 1;
  const int64_t slices = std::clamp<int64_t>(
      CeilDiv(int64_t{2} * mesh.expert, model.routers[0].options.top_k), 2, 256);
  const int64_t worst_case =
      mesh.expert_group() * micro_batch_tokens() / mesh.tensor * model.hidden * SizeOf(dtype());
  if (overlap.passes && device() == DeviceKind::kCuda)
    return std::min(slices, CeilDiv(worst_case, int64_t{1} << 30));
  return std::clamp<int64_t>(CeilDiv(worst_case, int64_t{64} << 20), 2, slices);
}

std::vector<int64_t> Job::BlocksByChunk() const {
  return mesh.pipeline == 1 ? std::vector{model.blocks} : settings.parallel.layers;
}

int64_t Job::BlocksOf(int stage) const {
  const std::vector<int64_t> by_chunk = BlocksByChunk();
  int64_t blocks = 0;
  for (const int chunk : stages.ChunksOf(stage)) blocks += by_chunk[chunk];
  return blocks;
}

std::pair<int64_t, int64_t> Job::Recomputing(int stage) const {
  const int64_t blocks = BlocksOf(stage);
  const Recompute level = settings.memory.recompute;
  const int64_t steps =
      level == Recompute::kAuto ? recompute_steps[stage] : static_cast<int>(level) * blocks;
  const int64_t fully = std::max<int64_t>(steps - blocks, 0);
  return {std::min(steps, blocks) - fully, fully};
}

StatusOr<Job> ResolveJob(const Settings& settings, const Model& model, const Hardware& hardware) {
  LS_ASSIGN(const Mesh mesh, ChooseMesh(settings, model, hardware.ranks, hardware.ranks_per_node));
  Job job{settings, model, hardware, mesh, std::vector<int64_t>(mesh.pipeline)};
  Settings& s = job.settings;
  const bool cuda = hardware.target.cuda();
  s.run.device = cuda ? DeviceChoice::kCuda : DeviceChoice::kCpu;
  if (s.run.precision == Precision::kAuto) {
    s.run.precision = cuda ? Precision::kBf16 : Precision::kFp32;
  }
  if (s.optimizer.betas.size() != 2) return BadInput("optimizer.betas must hold two numbers");
  LS_TRY(CheckLoraAndDistillation(s));
  LS_TRY(Optimizers().at(s.optimizer.name)(s.optimizer, job.dtype())->Check(s));
  LS_TRY(CheckQkClip(s.optimizer, *model.graph));
  LS_TRY(CheckCompression(s));
  LS_TRY(CheckGroups(s.optimizer.groups, model.graph->tensors));
  if (s.guard.norm_spike > 0 && s.guard.norm_spike <= 1)
    return BadInput("guard.norm_spike must be above 1, or it would drop the usual updates");
  LS_TRY(ResolveOffload(s));
  LS_TRY(CheckReproducible(s, model, hardware.target));
  if (s.run.reproducible) s.run.deterministic = true;
  if (s.data.global_batch == 0) s.data.global_batch = mesh.data * s.data.micro_batch;
  LS_TRY(ResolveSchedule(s));

  job.overlap = {s.parallel.overlap && s.parallel.overlap_passes == Toggle::kOn,
                 std::max<int64_t>(s.parallel.tensor_pieces, 1)};
  if (s.memory.loss_chunk == 0) s.memory.loss_chunk = ChooseLossChunk(job);
  if (job.micro_batches() * job.micro_batch_tokens() / s.memory.loss_chunk > kMaxLossChunks) {
    return BadInput("memory.loss_chunk=", s.memory.loss_chunk, " makes more than ", kMaxLossChunks,
                    " chunks a step; raise it");
  }

  job.layer_flops = LayerFlops(job);
  job.layer_costs = LayerCosts(job);
  s.parallel.chunks = ChunksOfAStage(s.parallel);
  if (mesh.pipeline == 1) return job;
  job.stages = IsVShaped(s.parallel.schedule)
                   ? StageMap::V(mesh.pipeline)
                   : StageMap::Loop(mesh.pipeline, static_cast<int>(s.parallel.chunks));
  if (s.parallel.layers.empty())
    s.parallel.layers = BalanceBlocks(job.layer_costs, job.stages, job.micro_batches());
  return job;
}

}  // namespace lockstep
