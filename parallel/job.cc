#include "parallel/job.h"

#include <algorithm>

#include "core/portable.h"
#include "graph/tape.h"
#include "model/model.h"

namespace lockstep {
namespace {

// A Program lists every instruction of a step, so these bound its size.
constexpr int64_t kMaxBlockPasses = 1 << 16;
constexpr int64_t kMaxLossChunks = 1 << 17;
constexpr int64_t kMaxTokensOfARank = 1 << 28;

Status CheckBatch(const Job& job) {
  const DataSettings& data = job.settings.data;
  const int64_t round = job.mesh.data * data.micro_batch;
  if (data.global_batch % round != 0) {
    return BadInput("data.global_batch=", data.global_batch,
                    " is not a multiple of data.micro_batch (", data.micro_batch,
                    ") x data ranks (", job.mesh.data, "); the nearest that is: ",
                    std::max(round, (data.global_batch + round / 2) / round * round));
  }
  if (job.model.positions > 0 && data.seq_len > job.model.positions) {
    return BadInput("data.seq_len=", data.seq_len, " is more than the model's ",
                    job.model.positions, " learned positions");
  }
  if (data.global_batch / job.mesh.data * data.seq_len > kMaxTokensOfARank) {
    return BadInput("a rank would take more than ", kMaxTokensOfARank,
                    " tokens a step; lower data.global_batch, data.micro_batch or data.seq_len");
  }
  if (job.micro_batches() * job.model.layers > kMaxBlockPasses) {
    return BadInput(job.micro_batches(), " micro-batches x ", job.model.layers,
                    " layers is above the limit of ", kMaxBlockPasses,
                    " a step; raise data.micro_batch or lower data.global_batch");
  }
  return OkStatus();
}

// Each chunk reads and writes the head's whole gradient, which favours few chunks. A GPU takes what
// 2 GiB of logits allow; a CPU gains more from chunks that stay in its cache.
int64_t ChooseLossChunk(const Job& job) {
  const int64_t tokens = job.settings.data.micro_batch * job.settings.data.seq_len;
  const int64_t on_gpu = (int64_t{2} << 30) / (job.model.vocab * SizeOf(job.dtype()));
  const int64_t most = job.device() == DeviceKind::kCuda ? std::max<int64_t>(on_gpu, 256) : 512;
  return std::min(tokens, RoundUp(CeilDiv(tokens, CeilDiv(tokens, most)), 256));
}

}  // namespace

StatusOr<Job> ResolveJob(const Settings& settings, const ModelConfig& model, int ranks,
                         DeviceKind device) {
  Job job{settings, model, Mesh{.data = ranks}};
  Settings& s = job.settings;
  const bool cuda = device == DeviceKind::kCuda;
  s.run.device = cuda ? DeviceChoice::kCuda : DeviceChoice::kCpu;
  if (s.run.precision == Precision::kAuto) {
    s.run.precision = cuda ? Precision::kBf16 : Precision::kFp32;
  }
  if (s.optimizer.betas.size() != 2) return BadInput("optimizer.betas must hold two numbers");
  if (s.data.global_batch == 0) s.data.global_batch = job.mesh.data * s.data.micro_batch;
  LS_TRY(CheckBatch(job));

  if (s.memory.loss_chunk == 0) s.memory.loss_chunk = ChooseLossChunk(job);
  if (job.tokens_per_step() / job.mesh.data / s.memory.loss_chunk > kMaxLossChunks) {
    return BadInput("memory.loss_chunk=", s.memory.loss_chunk, " makes more than ", kMaxLossChunks,
                    " chunks a step; raise it");
  }
  return job;
}

double Job::FlopsPerToken() const {
  const int64_t length = settings.data.seq_len;
  const Tape tape = Differentiate(BuildGraph(model, dtype(), 1, length), {.loss_chunk = length});
  return tape.Flops() / static_cast<double>(length);
}

}  // namespace lockstep
