#include "compiler/job.h"

#include <absl/strings/str_split.h>

#include <bit>

#include <algorithm>

#include "core/portable.h"
#include "graph/tape.h"
#include "model/model.h"
#include "parallel/layout/layout.h"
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

// From a model of one block.
void CountFlops(Job& job) {
  const int64_t length = job.settings.data.seq_len;
  const int64_t sparse = job.model.SparseLayers();
  for (const bool routed : {false, true}) {
    const double share = static_cast<double>(routed ? sparse : job.model.layers - sparse) /
                         static_cast<double>(job.model.layers);
    if (share == 0) continue;
    ModelConfig one_block = job.model;
    one_block.layers = 1;
    one_block.dense_layers.assign(routed ? 0 : 1, 0);
    const Tape tape =
        Differentiate(BuildGraph(one_block, job.dtype(), 1, length), {.loss_chunk = length});
    for (const Instruction& instruction : tape.instructions) {
      double& sum = instruction.origin.layer == 1 ? job.block_flops : job.head_flops;
      sum += share * instruction.kernel->flops() / static_cast<double>(length);
    }
  }
}

// Two overlap. With more ranks, as many as keep a slice's worst case at half of a layer's even
// load.
int64_t ChooseExpertSlices(const Job& job) {
  if (job.mesh.expert_group() == 1) return 1;
  return std::clamp<int64_t>(CeilDiv(int64_t{2} * job.mesh.expert, job.model.routing.top_k), 2,
                             256);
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

}  // namespace

bool CanUpdateOnHost(const Settings& s) {
  return s.memory.Offloads("optimizer") && s.memory.offload_dir.empty() &&
         s.run.precision == Precision::kBf16 && s.optimizer.name == OptimizerName::kAdamW &&
         s.optimizer.moments == Moments::kFp32;
}

int64_t Job::BlocksOf(int stage) const {
  if (mesh.pipeline == 1) return model.layers;
  int64_t blocks = 0;
  for (size_t chunk = stage; chunk < settings.parallel.layers.size(); chunk += mesh.pipeline)
    blocks += settings.parallel.layers[chunk];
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

StatusOr<Job> ResolveJob(const Settings& settings, const ModelConfig& model,
                         const Hardware& hardware) {
  LS_ASSIGN(const Mesh mesh, ChooseMesh(settings, model, hardware.ranks, hardware.ranks_per_node));
  Job job{settings, model, hardware, mesh, std::vector<int64_t>(mesh.pipeline)};
  Settings& s = job.settings;
  const bool cuda = hardware.target.cuda();
  s.run.device = cuda ? DeviceChoice::kCuda : DeviceChoice::kCpu;
  if (s.run.precision == Precision::kAuto) {
    s.run.precision = cuda ? Precision::kBf16 : Precision::kFp32;
  }
  if (s.optimizer.betas.size() != 2) return BadInput("optimizer.betas must hold two numbers");
  LS_TRY(ResolveOffload(s));
  if (s.data.global_batch == 0) s.data.global_batch = mesh.data * s.data.micro_batch;

  CountFlops(job);
  s.parallel.chunks = ChunksOfAStage(s.parallel);
  if (mesh.pipeline > 1 && s.parallel.layers.empty()) {
    s.parallel.layers = BalanceBlocks(model.layers, job.head_flops / job.block_flops, mesh.pipeline,
                                      static_cast<int>(s.parallel.chunks));
  }
  if (s.parallel.expert_slices == 0) s.parallel.expert_slices = ChooseExpertSlices(job);
  if (s.memory.loss_chunk == 0) s.memory.loss_chunk = ChooseLossChunk(job);
  if (job.micro_batches() * job.micro_batch_tokens() / s.memory.loss_chunk > kMaxLossChunks) {
    return BadInput("memory.loss_chunk=", s.memory.loss_chunk, " makes more than ", kMaxLossChunks,
                    " chunks a step; raise it");
  }
  return job;
}

}  // namespace lockstep
