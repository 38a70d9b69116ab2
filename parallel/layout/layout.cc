#include "parallel/layout/layout.h"

#include <algorithm>
#include <numeric>

#include "config/phases.h"
#include "config/schema.h"
#include "kernels/fp8_moments.h"
#include "parallel/layout/compression.h"
#include "parallel/layout/nearest_layout.h"
#include "parallel/pipeline/schedule.h"

namespace lockstep {
namespace {

// A Program lists every instruction of a step, so these bound its size.
constexpr int64_t kMaxBlockPasses = 1 << 16;
constexpr int64_t kMaxTokensOfARank = 1 << 28;
constexpr int64_t kMaxChoices = 1 << 30;  // are indexed in 32 bits

bool EitherDivides(int64_t a, int64_t b) { return a % b == 0 || b % a == 0; }

int64_t FewestKvHeads(const Outline& model) {
  return model.Sizes(Axis::kKvHeads).empty() ? INT32_MAX : *model.Sizes(Axis::kKvHeads).begin();
}

Status CheckTensor(const Settings& s, const Outline& model) {
  const ParallelSettings& p = s.parallel;
  const std::string key = Cat("parallel.tensor=", p.tensor);
  for (const int64_t heads : model.Sizes(Axis::kHeads)) {
    if (heads % p.tensor != 0)
      return BadInput(key, " does not divide the model's ", heads, " heads");
  }
  for (const int64_t heads : model.Sizes(Axis::kKvHeads)) {
    if (!EitherDivides(heads, p.tensor)) {
      return BadInput(key, " neither divides nor is a multiple of the model's ", heads,
                      " key-value heads");
    }
    if (heads < p.tensor && heads != FewestKvHeads(model)) {
      return BadInput(key, " is more than both ", FewestKvHeads(model), " and ", heads,
                      " key-value heads, which blocks of the model have; it may exceed only one");
    }
  }
  for (const Axis::Kind kind : {Axis::kFfn, Axis::kVocab}) {
    if (!model.Sizes(kind).empty() && *model.Sizes(kind).begin() < p.tensor)
      return BadInput(key,
                      " is more than the vocabulary, or the width of an MLP or of shared experts");
  }
  const int64_t tokens = s.data.micro_batch * s.data.seq_len / p.context;
  const int64_t parts = (p.sequence ? p.tensor : 1) * std::max<int64_t>(p.tensor_pieces, 1);
  if (p.tensor > 1 && tokens % parts != 0) {
    return BadInput(key, " with parallel.sequence=", p.sequence ? "true" : "false",
                    " and parallel.tensor_pieces=", p.tensor_pieces, " cuts a rank's ", tokens,
                    " tokens (data.micro_batch x data.seq_len / parallel.context) into ", parts,
                    " parts, which does not divide them");
  }
  return OkStatus();
}

Status CheckContext(const Settings& s, const Outline& model) {
  const ParallelSettings& p = s.parallel;
  if (p.context == 1) return OkStatus();
  const bool ring = p.context_mode == ContextMode::kRing;
  const std::string key = Cat("parallel.context=", p.context,
                              " with parallel.context_mode=", ring ? "ring" : "ulysses");
  if (const int64_t spans = (ring ? 2 : 1) * p.context; s.data.seq_len % spans != 0) {
    return BadInput(key, " needs data.seq_len (", s.data.seq_len, ") to be a multiple of ", spans);
  }
  for (const Outline::Mixer& mixer : model.mixers) {
    if (!(ring ? mixer.ring : mixer.ulysses))
      return BadInput(key, " cannot split ", mixer.name,
                      mixer.ring      ? "; use ring"
                      : mixer.ulysses ? "; use ulysses"
                                      : "");
  }
  if (ring) return OkStatus();
  const int64_t ways = p.tensor * p.context;
  for (const Axis::Kind kind : {Axis::kHeads, Axis::kKvHeads}) {
    for (const int64_t heads : model.Sizes(kind)) {
      if (heads % ways == 0 || (kind == Axis::kKvHeads && ways % heads == 0)) continue;
      return BadInput(key, " and parallel.tensor=", p.tensor, " cannot split ", heads,
                      kind == Axis::kHeads ? " heads " : " key-value heads ", ways, " ways");
    }
  }
  return OkStatus();
}

Status CheckPipeline(const ParallelSettings& p, const Outline& model) {
  const std::string schedule =
      Cat("parallel.schedule=", kScheduleNames[static_cast<int>(p.schedule)]);
  if (IsVShaped(p.schedule)) {
    if (ChunksOfAStage(p) != 2)
      return BadInput(schedule, " has 2 chunks on each stage, but parallel.chunks=", p.chunks);
  } else if (p.chunks > 1 && p.schedule != PipelineSchedule::kInterleaved) {
    return BadInput("parallel.chunks=", p.chunks, " needs parallel.schedule=interleaved");
  }
  if (p.overlap_passes == Toggle::kOn && p.pipeline > 1 && !CanPairPasses(p.schedule)) {
    return BadInput("parallel.overlap_passes=on needs 1f1b, interleaved or dualpipev, but ",
                    schedule);
  }
  const int64_t chunks = p.pipeline == 1 ? 1 : p.pipeline * ChunksOfAStage(p);
  if (chunks > model.blocks + 2) {
    return BadInput("parallel.pipeline=", p.pipeline, " x parallel.chunks=", ChunksOfAStage(p),
                    " is more than the model's ", model.blocks, " blocks, embedding and head");
  }
  if (p.layers.empty()) return OkStatus();
  const bool fits = std::ssize(p.layers) == chunks &&
                    std::accumulate(p.layers.begin(), p.layers.end(), int64_t{0}) == model.blocks;
  if (fits && (chunks < 3 || std::count(p.layers.begin() + 1, p.layers.end() - 1, 0) == 0)) {
    return OkStatus();
  }
  return BadInput("parallel.layers=[", Join(p.layers),
                  "] must have parallel.pipeline x parallel.chunks = ", chunks,
                  " entries that add up to ", model.blocks, ", with no 0 but the first and last");
}

// Sizes that are not set follow the stage, as far as those that are set allow.
Shards ShardsOf(const ParallelSettings& p, int64_t replicas) {
  const int64_t group = p.shard_group > 0 ? p.shard_group : replicas;
  const auto staged = [&](int64_t asked, int stage, int64_t least, int64_t most) {
    return static_cast<int>(
        asked > 0 ? asked : std::lcm(p.zero >= stage ? std::gcd(group, most) : 1, least));
  };
  Shards shards;
  shards.weights = staged(p.weight_shards, 3, 1, std::gcd(p.gradient_shards, p.optimizer_shards));
  shards.gradients = staged(p.gradient_shards, 2, shards.weights, p.optimizer_shards);
  shards.optimizer = staged(p.optimizer_shards, 1, shards.gradients, 0);
  return shards;
}

Status CheckShards(const ParallelSettings& p, int64_t replicas) {
  const std::array<std::pair<const char*, int64_t>, 4> sizes = {
      {{"shard_group", p.shard_group},
       {"weight_shards", p.weight_shards},
       {"gradient_shards", p.gradient_shards},
       {"optimizer_shards", p.optimizer_shards}}};
  for (const auto& [key, size] : sizes) {
    if (size > 0 && replicas % size != 0) {
      return BadInput("parallel.", key, "=", size, " does not divide the ", replicas,
                      " data and context ranks");
    }
  }
  const Shards s = ShardsOf(p, replicas);
  if (s.gradients % s.weights == 0 && s.optimizer % s.gradients == 0) return OkStatus();
  return BadInput("parallel.weight_shards (", s.weights, "), parallel.gradient_shards (",
                  s.gradients, ") and parallel.optimizer_shards (", s.optimizer,
                  ") must each divide the next");
}

Status CheckExperts(const Settings& s, const Outline& model) {
  const ParallelSettings& p = s.parallel;
  const std::string keys =
      Cat("parallel.expert=", p.expert, " x parallel.expert_tensor=", p.expert_tensor);
  if (model.routers.empty()) {
    return p.expert * p.expert_tensor == 1 ? OkStatus()
                                           : BadInput(keys, " needs a model with experts");
  }
  int64_t top_k = 0;
  for (const auto& [block, routing, of_teacher] : model.routers) {
    top_k = std::max(top_k, routing.top_k);
    if (routing.experts % p.expert != 0) {
      return BadInput("parallel.expert=", p.expert, " does not divide the model's ",
                      routing.experts, " experts");
    }
  }
  if (*model.Sizes(Axis::kExpertFfn).begin() < p.expert_tensor) {
    return BadInput("parallel.expert_tensor=", p.expert_tensor, " is more than an expert's width");
  }
  const int64_t tokens = s.data.micro_batch * s.data.seq_len / p.context;
  if (tokens % p.tensor != 0) {
    return BadInput("parallel.tensor=", p.tensor, " must divide a rank's ", tokens,
                    " tokens (data.micro_batch x data.seq_len / parallel.context), which those "
                    "ranks route in shares");
  }
  if (tokens * p.context * top_k * p.expert * p.expert_tensor > kMaxChoices) {
    return BadInput("data.micro_batch x data.seq_len x model.top_k x ", keys,
                    " is above the limit of ", kMaxChoices);
  }
  return OkStatus();
}

Status CheckMomentGroups(const Settings& s, const Outline& model) {
  if (s.optimizer.moments != Moments::kFp8) return OkStatus();
  for (const Axis& axis : model.columns) {
    const int64_t ranks = axis.tensor_parallel() ? s.parallel.tensor : s.parallel.expert_tensor;
    if (axis.size() % kernels::kMomentGroup != 0 ||
        (axis.count % ranks == 0 && axis.size() / ranks % kernels::kMomentGroup == 0))
      continue;
    return BadInput("optimizer.moments=fp8 has groups of ", kernels::kMomentGroup, ", which ",
                    axis.tensor_parallel() ? "parallel.tensor=" : "parallel.expert_tensor=", ranks,
                    " would cut in rows of ", axis.size(), " weights");
  }
  return OkStatus();
}

// A dense shard group's ranks, with their tensor ranks, also share one copy of the experts.
Shards ExpertShardsOf(ParallelSettings p, const Mesh& mesh) {
  for (int64_t* size :
       {&p.shard_group, &p.weight_shards, &p.gradient_shards, &p.optimizer_shards}) {
    if (*size > 1) *size = std::lcm(*size * mesh.tensor, mesh.expert_group()) / mesh.expert_group();
  }
  return ShardsOf(p, mesh.expert_replicas());
}

// Under compression a node's ranks shard the optimizer's state, and nothing is sharded further.
Shards WithinANode(const Shards& asked, int ranks) {
  return {std::gcd(asked.weights, ranks), std::gcd(asked.gradients, ranks), ranks};
}

}  // namespace

Status CheckAxes(const Settings& s, const Outline& model, int ranks) {
  const ParallelSettings& p = s.parallel;
  LS_TRY(MeshOfSizes(p, ranks).status());
  LS_TRY(CheckContext(s, model));
  LS_TRY(CheckTensor(s, model));
  LS_TRY(CheckPipeline(p, model));
  LS_TRY(CheckExperts(s, model));
  LS_TRY(CheckMomentGroups(s, model));
  LS_TRY(CheckCompressedLayout(s, model));
  return CheckShards(p, ranks / (p.tensor * p.pipeline));
}

int64_t NearestBatch(const Settings& s, int ranks) {
  const int64_t round = ranks / RanksOfAReplica(s.parallel) * s.data.micro_batch;
  return std::max(round, (s.data.global_batch + round / 2) / round * round);
}

Status CheckBatch(const Settings& s, const Outline& model, int ranks) {
  const DataSettings& data = s.data;
  const int64_t data_ranks = ranks / RanksOfAReplica(s.parallel);
  if (data.global_batch % (data_ranks * data.micro_batch) != 0) {
    return BadInput("data.global_batch=", data.global_batch,
                    " is not a multiple of data.micro_batch (", data.micro_batch,
                    ") x data ranks (", data_ranks,
                    "); the nearest that is: ", NearestBatch(s, ranks));
  }
  LS_TRY(CheckRamp(data, data_ranks * data.micro_batch));
  if (model.max_seq_len > 0 && data.seq_len > model.max_seq_len) {
    return BadInput("data.seq_len=", data.seq_len, " is more than the model's ", model.max_seq_len,
                    " learned positions");
  }
  const int64_t sequences = NearestBatch(s, ranks) / data_ranks;
  if (sequences * data.seq_len > kMaxTokensOfARank) {
    return BadInput("a rank would take more than ", kMaxTokensOfARank,
                    " tokens a step; lower data.global_batch, data.micro_batch or data.seq_len");
  }
  // A replay on few ranks may not take larger micro-batches.
  const int64_t most_passes = (s.run.reproducible ? 2 : 1) * kMaxBlockPasses;
  if (sequences / data.micro_batch * model.blocks > most_passes * s.parallel.pipeline) {
    return BadInput(sequences / data.micro_batch, " micro-batches x ", model.blocks,
                    " layers is above the limit of ", most_passes,
                    " a stage; raise data.micro_batch or lower data.global_batch");
  }
  return OkStatus();
}

std::vector<int64_t> Divisors(int64_t number, int64_t most) {
  std::vector<int64_t> divisors;
  for (int64_t n = 1; n <= std::min(number, most); ++n) {
    if (number % n == 0) divisors.push_back(n);
  }
  return divisors;
}

int64_t ChunksOfAStage(const ParallelSettings& parallel) {
  if (parallel.chunks > 0) return parallel.chunks;
  return parallel.schedule == PipelineSchedule::kInterleaved || IsVShaped(parallel.schedule) ? 2
                                                                                             : 1;
}

bool MayOverlapPasses(const ParallelSettings& p, int64_t micro_batches) {
  // Plain 1F1B would hold twice as many micro-batches.
  const bool suits =
      p.pipeline == 1 || (CanPairPasses(p.schedule) && p.schedule != PipelineSchedule::k1F1B);
  return p.overlap && p.overlap_passes == Toggle::kAuto && suits && micro_batches > 1 &&
         p.tensor * p.context * p.expert * p.expert_tensor > 1;
}

StatusOr<Mesh> MeshOfSizes(const ParallelSettings& parallel, int ranks) {
  if (ranks % RanksOfAReplica(parallel) != 0) {
    return BadInput("parallel.tensor=", parallel.tensor, " x parallel.context=", parallel.context,
                    " x parallel.pipeline=", parallel.pipeline, " does not divide the ", ranks,
                    ranks == 1 ? " rank" : " ranks", " launched");
  }
  if (const int64_t stage = ranks / parallel.pipeline;
      stage % (parallel.expert * parallel.expert_tensor) != 0) {
    return BadInput("parallel.expert=", parallel.expert,
                    " x parallel.expert_tensor=", parallel.expert_tensor, " does not divide the ",
                    stage, stage == 1 ? " rank" : " ranks", " of a stage");
  }
  return Mesh{.data = static_cast<int>(ranks / RanksOfAReplica(parallel)),
              .pipeline = static_cast<int>(parallel.pipeline),
              .context = static_cast<int>(parallel.context),
              .tensor = static_cast<int>(parallel.tensor),
              .expert = static_cast<int>(parallel.expert),
              .expert_tensor = static_cast<int>(parallel.expert_tensor)};
}

StatusOr<Mesh> ChooseMesh(const Settings& settings, const Outline& model, int ranks,
                          int ranks_per_node) {
  if (const Status axes = CheckAxes(settings, model, ranks); !axes.ok()) {
    return BadInput(axes.message(), "; the nearest layout that works has ",
                    Join(Differences(settings, NearestLayout(settings, model, ranks)), " "));
  }
  LS_TRY(CheckBatch(settings, model, ranks));
  const ParallelSettings& p = settings.parallel;
  LS_ASSIGN(Mesh mesh, MeshOfSizes(p, ranks));
  mesh.kv_copies = static_cast<int>(std::max<int64_t>(p.tensor / FewestKvHeads(model), 1));
  mesh.shards = ShardsOf(p, mesh.replicas());
  mesh.expert_shards = ExpertShardsOf(p, mesh);
  const int within = mesh.StageRanksWithin(ranks_per_node);
  const int group = mesh.expert_group();
  const int expert_replicas_within = within % group == 0 ? within / group : 1;
  const bool flat = p.collectives == Collectives::kFlat || settings.run.reproducible;
  mesh.experts_within = flat ? group : std::gcd(group, within);
  if (p.local_weights) {
    mesh.shards.weights = std::gcd(mesh.shards.weights, mesh.ReplicasWithin(ranks_per_node));
    mesh.expert_shards.weights = std::gcd(mesh.expert_shards.weights, expert_replicas_within);
  }
  if (!CompressingSetting(settings).empty()) {
    mesh.shards = WithinANode(mesh.shards, mesh.ReplicasWithin(ranks_per_node));
    mesh.expert_shards = WithinANode(mesh.expert_shards, expert_replicas_within);
  }
  return mesh;
}

}  // namespace lockstep
