#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <numeric>
#include <optional>
#include <string>
#include <vector>

#include "config/enums.h"

// Everything a user can set, with its default. config/schema.cc names and describes each field.
namespace lockstep {

// The steps and tokens that a run has behind it when a launch starts.
struct Outset {
  int64_t step = 0;
  int64_t tokens = 0;
};

struct RunSettings {
  std::string dir = "runs/default";
  int64_t steps = 1000;
  std::optional<int64_t> tokens;
  int64_t stop_after = 0;
  double stop_after_minutes = 0;
  double timeout_s = 600;
  int64_t seed = 0;
  DeviceChoice device = DeviceChoice::kAuto;
  Precision precision = Precision::kAuto;
  Fp8Scaling fp8_scaling = Fp8Scaling::kTensor;
  bool deterministic = false;
  bool reproducible = false;
  bool cuda_graphs = true;
  int64_t threads = 0;
  std::string save_gradients;
  bool profile = false;
  Outset outset;  // not a key: from where tokens are counted, and phases followed
};

struct LoraSettings {
  double Scale() const { return alpha / static_cast<double>(rank); }

  int64_t rank = 0;
  double alpha = 8;
  std::vector<std::string> targets = {"all-linear"};
  Quantization quantize = Quantization::kNone;
  AdapterInit init = AdapterInit::kZero;
  std::string from;
};

struct DistillSettings {
  std::string teacher;
  double weight = 0.5;
  double temperature = 1;
  // Not a key: the teacher is random, no deeper than the student, and takes its vocabulary.
  bool stand_in = false;
};

struct ModelSettings {
  std::string from;
  std::optional<double> dropout;
  Init init = Init::kAuto;
  double init_stddev = 0;
  int64_t mup_base_hidden = 0;
  double z_loss_coef = 0;
  int64_t layers = 0;
  int64_t hidden = 0;
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_dim = 0;
  int64_t ffn = 0;
  int64_t vocab = 0;
  double rope_theta = 0;
  int64_t window = 0;
  int64_t kv_latent = 0;
  std::optional<int64_t> q_latent;
  int64_t linear_heads = 0;
  int64_t linear_head_dim = 0;
  int64_t linear_key_heads = 0;
  int64_t linear_key_dim = 0;
  int64_t mtp_layers = 0;
  double mtp_weight = 0.3;
  int64_t experts = 0;
  int64_t expert_groups = 0;
  int64_t top_groups = 0;
  int64_t top_k = 0;
  int64_t expert_ffn = 0;
  std::optional<int64_t> shared_experts;
  std::optional<int64_t> dense_layers;
  RouterScore router = RouterScore::kAuto;
  double capacity_factor = 0;
  std::optional<double> router_aux_loss_coef;
  double router_z_loss_coef = 0;
  double router_bias_rate = 0;
  bool router_bias = false;
  LoraSettings lora;  // these two have tables of their own
  DistillSettings distill;
  // Not a key: a checkpoint's config.json and tokenizer, which then stand for those of `from`.
  std::shared_ptr<const std::map<std::string, std::string>> saved_files;
};

// One part of a blend: files or globs, end to end.
struct Source {
  std::vector<std::string> paths;
  double weight = 1;
};
inline std::vector<Source> SyntheticData() { return {Source{{"synthetic"}}}; }

using StepRange = std::array<int64_t, 2>;  // the first step and the last

struct DataSettings {
  int64_t BatchAt(int64_t step) const {
    const auto stage = std::ranges::lower_bound(ramp_until, step) - ramp_until.begin();
    return stage < std::ssize(ramp) ? ramp[stage] : global_batch;
  }
  // The sequences in steps 1 to `step`.
  int64_t SequencesUpTo(int64_t step) const {
    int64_t sum = 0;
    int64_t done = 0;
    for (size_t i = 0; i < ramp.size(); ++i) {
      sum += ramp[i] * (std::min(ramp_until[i], step) - done);
      done = std::min(ramp_until[i], step);
    }
    return sum + global_batch * (step - done);
  }
  // The first step at which a run has at least `tokens`. The global batch must be known.
  int64_t StepReaching(int64_t tokens, const Outset& outset) const {
    if (tokens <= outset.tokens) return outset.step;
    const int64_t sequences =
        SequencesUpTo(outset.step) + (tokens - outset.tokens - 1) / seq_len + 1;
    size_t stage = 0;
    while (stage < ramp.size() && SequencesUpTo(ramp_until[stage]) < sequences) ++stage;
    const int64_t before = stage == 0 ? 0 : ramp_until[stage - 1];
    return before + (sequences - SequencesUpTo(before) - 1) / BatchAt(before + 1) + 1;
  }
  bool Skips(int64_t step) const {
    return std::ranges::any_of(skip_steps,
                               [&](const StepRange& r) { return r[0] <= step && step <= r[1]; });
  }
  // The greatest common divisor of the run's global batch sizes.
  int64_t BatchUnit() const {
    return std::accumulate(ramp.begin(), ramp.end(), global_batch, std::gcd<int64_t, int64_t>);
  }
  void DropRamp() { ramp = ramp_until = {}; }
  bool Validates() const { return !valid.empty() || !split.empty(); }

  std::vector<Source> train;
  std::vector<Source> valid;
  std::vector<double> split;
  DataFormat format = DataFormat::kAuto;
  int64_t seq_len = 1024;
  int64_t global_batch = 0;
  int64_t micro_batch = 1;
  std::vector<int64_t> ramp;
  std::vector<int64_t> ramp_until;
  bool shuffle = true;
  Packing pack = Packing::kStream;
  bool mask_documents = false;
  std::optional<int64_t> eos;
  std::vector<int64_t> ignore_ids;
  std::vector<StepRange> skip_steps;
};

struct LogSettings {
  bool tensorboard = true;
  bool layer_norms = false;
  int64_t rms_every = 0;
  std::string wandb;
  std::string mlflow;
};

struct EvalSettings {
  int64_t every = 100;
  int64_t sequences = 256;
  std::optional<int64_t> batches;
  std::vector<std::string> tasks;
};

// How the tensors whose names match a glob are trained.
struct ParameterGroup {
  bool operator==(const ParameterGroup&) const = default;

  std::string match;
  double lr_scale = 1;
  std::optional<double> weight_decay;
  bool frozen = false;
};

struct OptimizerSettings {
  std::string name = "adamw";
  double lr = 3e-4;
  double momentum = 0.95;
  Moments moments = Moments::kFp32;
  int64_t rank = 128;
  int64_t block_size = 1024;
  std::optional<int64_t> refresh_every;
  std::optional<double> update_scale;
  double qk_clip = 0;
  double demo_decay = 0.999;
  int64_t demo_chunk = 64;
  int64_t demo_top_k = 32;
  std::vector<double> betas = {0.9, 0.95};
  double eps = 1e-8;
  double weight_decay = 0.1;
  double clip = 1;
  RateSchedule schedule = RateSchedule::kCosine;
  int64_t warmup_steps = 0;
  double final_lr_ratio = 0.1;
  double decay_fraction = 0.2;
  std::optional<int64_t> decay_steps;
  int64_t decay_until = 0;
  DecayShape decay_shape = DecayShape::kLinear;
  std::vector<ParameterGroup> groups;
  // Not a key: the run's earlier groups that froze tensors, by the last step at which they held.
  std::map<int64_t, std::vector<ParameterGroup>> earlier_groups;
};

struct ParallelSettings {
  bool automatic = false;
  int64_t tensor = 1;
  bool sequence = false;
  int64_t tensor_pieces = 0;
  int64_t context = 1;
  ContextMode context_mode = ContextMode::kRing;
  int64_t pipeline = 1;
  PipelineSchedule schedule = PipelineSchedule::k1F1B;
  int64_t chunks = 0;
  std::vector<int64_t> layers;
  int64_t expert = 1;
  int64_t expert_tensor = 1;
  int64_t expert_slices = 0;
  int64_t zero = 0;
  int64_t shard_group = 0;
  int64_t weight_shards = 0;
  int64_t gradient_shards = 0;
  int64_t optimizer_shards = 0;
  bool local_weights = false;
  bool reshard = true;
  int64_t prefetch = 1;
  Transport gradient_transport = Transport::kFp32;
  Compression compression = Compression::kNone;
  int64_t compression_rank = 4;
  Collectives collectives = Collectives::kAuto;
  int64_t ranks_per_node = 0;
  std::string switches;
  double bucket_mb = 128;
  bool overlap = true;
  Toggle overlap_passes = Toggle::kAuto;
};

struct MemorySettings {
  bool Offloads(const char* kind) const { return std::ranges::count(offload, kind) > 0; }

  std::vector<std::string> offload;
  std::string offload_dir;
  double offload_pace = 1;
  UpdatePlace update_on = UpdatePlace::kAuto;
  Recompute recompute = Recompute::kNone;
  int64_t loss_chunk = 0;
  double expert_rows = 1.5;
  double limit_gib = 0;
};

struct CheckpointSettings {
  // The longest time between saves; 0 sets no limit.
  double Minutes() const { return minutes.value_or(every > 0 || milestone > 0 ? 30 : 0); }

  int64_t every = 1000;
  std::optional<double> minutes;
  int64_t keep = 2;
  int64_t milestone = 0;
  bool background = true;
  std::string from;
  bool with_optimizer = true;
};

struct GuardSettings {
  int64_t skips = 3;
  double norm_spike = 0;
  double spike = 0;
  int64_t rollbacks = 3;
  int64_t check_every = 200;
  double slow = 1.25;
};

struct PlanSettings {
  std::string cluster;
  int64_t gpus = 0;
  int64_t document_tokens = 0;
  double storage_gb_s = 10;
  double mtbf_hours = 50'000;
  double restart_minutes = 10;
};

// What a recipe changes from a step on.
struct RecipePhase {
  bool operator==(const RecipePhase&) const = default;

  int64_t from_step = 0;
  std::vector<std::string> words;  // key=value, with values as Key::Value gives them
};

struct Settings {
  // Whether a file or the command line named the key, even with its default value.
  bool Gives(const char* key) const { return std::ranges::count(given, key) > 0; }

  RunSettings run;
  ModelSettings model;
  DataSettings data;
  EvalSettings eval;
  LogSettings log;
  OptimizerSettings optimizer;
  ParallelSettings parallel;
  MemorySettings memory;
  CheckpointSettings checkpoint;
  GuardSettings guard;
  PlanSettings plan;
  std::vector<RecipePhase> phases;  // in order, from step 2 on
  // Not keys: the keys that were named, and the words that undo the phases which are applied.
  std::vector<std::string> given;
  std::vector<std::string> before_phases;
};

}  // namespace lockstep
