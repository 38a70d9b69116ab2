#include "config/schema.h"

namespace lockstep {
namespace {

constexpr Key::Range kPositive = {.min = 1};
constexpr Key::Range kFraction = {.max = 1};
constexpr Key::Range kBelowOne = {.max = 0.999999};
constexpr Key::Range kAxis = {.min = 1, .max = 1 << 16};
constexpr Key::Range kShapeOverride = {.max = 1 << 24};

std::vector<Key> RunKeys(RunSettings& s) {
  return {
      {"run.dir", &s.dir,
       "The folder for this run's settings, metrics and checkpoints. The same command again "
       "resumes from the newest."},
      {"run.steps", &s.steps, "Optimizer steps.", kPositive},
      {"run.stop_after", &s.stop_after,
       "Saves and stops after this step, while schedules still follow `run.steps`; 0 does not."},
      {"run.stop_after_minutes", &s.stop_after_minutes,
       "Saves and stops when this launch has lasted so long; 0 does not."},
      {"run.timeout_s", &s.timeout_s,
       "A rank that is silent for this long ends the job, and so does a job that stands still; 0 "
       "waits for ever."},
      {"run.seed", &s.seed, "Decides initial weights, sample order and dropout.", {.max = 0x1p63}},
      {"run.device", Choice(&s.device, {"auto", "cpu", "cuda"}),
       "`auto` takes CUDA where a GPU is visible."},
      {"run.precision", Choice(&s.precision, {"auto", "fp32", "bf16", "fp8"}),
       "Of activations and products; `auto` is bf16 on CUDA and fp32 on the CPU. `fp8` is bf16 "
       "with the blocks' linears in FP8. Masters and gradient sums are always fp32, and "
       "fp32 never means TF32."},
      {"run.deterministic", &s.deterministic,
       "The same bits for the same command on CUDA. Always so on the CPU."},
      {"run.threads",
       &s.threads,
       "CPU threads a rank; 0 shares the host's cores among its ranks.",
       {.max = 4096}},
      {"run.save_gradients", &s.save_gradients,
       "A safetensors file for the first step's gradient before clipping, with Hugging Face's "
       "names and shapes."},
      {"run.profile", &s.profile,
       "Times each instruction of this launch's fifth step, or of its last if that comes sooner, "
       "and writes `trace.json` and `profile.txt`."},
  };
}

std::vector<Key> ModelKeys(ModelSettings& s) {
  return {
      {"model.from", &s.from,
       "Required. A preset (`preset:NAME` beside a folder of that name), a Hugging Face folder, or "
       "OWNER/NAME in the local Hugging Face cache. Without weights, the model starts at random."},
      {"model.dropout", &s.dropout, "Replaces every dropout rate of the model.", kBelowOne},
      {"model.init", Choice(&s.init, {"auto", "plain", "scaled"}),
       "`scaled` divides the deviation of each block's output projections by sqrt(2 x layers). "
       "`auto` does so for GPT-2 alone, as transformers does."},
      {"model.init_stddev", &s.init_stddev,
       "The deviation of initial matrices; 0 keeps the model's, which is 0.02 for presets.",
       kBelowOne},
      {"model.z_loss_coef", &s.z_loss_coef,
       "Adds this multiple of the squared log-sum-exp of the output's logits, such as 1e-4.",
       kFraction},
      {"model.layers", &s.layers, "Blocks; 0 keeps the model's.", {.max = 4096}},
      {"model.hidden", &s.hidden, "Width; 0 keeps the model's.", kShapeOverride},
      {"model.heads", &s.heads, "Query heads; 0 keeps the model's.", kShapeOverride},
      {"model.kv_heads", &s.kv_heads,
       "Key-value heads; 0 keeps the model's, or follows `model.heads` if they were equal.",
       kShapeOverride},
      {"model.head_dim", &s.head_dim,
       "Width of a head; 0 keeps the model's, or stays hidden / heads if it was.", kShapeOverride},
      {"model.ffn", &s.ffn, "Width of the MLP; 0 keeps the model's.", kShapeOverride},
      {"model.vocab", &s.vocab,
       "Vocabulary size; 0 keeps the model's. Trained weights keep their rows, and gain new ones.",
       kShapeOverride},
      {"model.rope_theta",
       &s.rope_theta,
       "The rotary base, which a branch may change; 0 keeps the model's.",
       {.max = 1e12}},
  };
}

std::vector<Key> ExpertKeys(ModelSettings& s) {
  return {
      {"model.experts",
       &s.experts,
       "Experts in place of each MLP; 0 keeps the model's.",
       {.max = 1024}},
      {"model.top_k",
       &s.top_k,
       "Experts that a token goes to; 0 keeps the model's, or is 2.",
       {.max = 1024}},
      {"model.expert_ffn", &s.expert_ffn,
       "Width of an expert; 0 keeps the model's, or is the MLP's.", kShapeOverride},
      {"model.shared_experts",
       &s.shared_experts,
       "Further experts, that every token goes to.",
       {.max = 1024}},
      {"model.dense_layers",
       &s.dense_layers,
       "So many first blocks keep a plain MLP, and the rest have experts.",
       {.max = 4096}},
      {"model.router", Choice(&s.router, {"auto", "softmax", "sigmoid"}),
       "How logits become scores; `auto` keeps the model's."},
      {"model.capacity_factor",
       &s.capacity_factor,
       "In training, an expert takes at most this multiple of its even share of a sequence; 0 "
       "drops nothing.",
       {.max = 1024}},
      {"model.router_aux_loss_coef",
       &s.router_aux_loss_coef,
       "Replaces the weight of the model's balancing loss.",
       {.max = 1e6}},
      {"model.router_z_loss_coef",
       &s.router_z_loss_coef,
       "The weight of the z-loss, which keeps router logits small.",
       {.max = 1e6}},
      {"model.router_bias_rate", &s.router_bias_rate,
       "How far each step moves an expert's routing bias toward an even load; 0 does not.",
       kFraction},
      {"model.router_bias", &s.router_bias,
       "Keeps that bias at a rate of 0, to go on with it frozen."},
  };
}

std::vector<Key> DataKeys(DataSettings& s, EvalSettings& eval) {
  return {
      {"data.train", &s.train,
       "Required. A token or text file, a glob, a list of those, or `synthetic` for uniform random "
       "ids. A list with weights is a blend: `[0.7, \"web.bin\", 0.3, \"code/*.bin\"]`."},
      {"data.valid", &s.valid, "The same, for the validation loss."},
      {"data.split", &s.split,
       "In place of `data.valid`: the shares of each file of `data.train` for training and for "
       "validation, such as `[0.99, 0.01]`. They are disjoint by document."},
      {"data.format",
       Choice(&s.format, {"auto", "llmc", "megatron", "nanogpt", "text", "uint16", "uint32", "npy",
                          "datatrove", "litdata"}),
       "`auto` goes by a magic number or an index, then by the name, and refuses a file that those "
       "do not settle."},
      {"data.seq_len", &s.seq_len, "Tokens a sequence.", {.min = 1, .max = 1 << 24}},
      {"data.global_batch", &s.global_batch,
       "Sequences a step; 0 is one micro-batch for each data rank, or in a resume or a branch, the "
       "run's own."},
      {"data.micro_batch", &s.micro_batch, "Sequences that a rank works on at once.", kPositive},
      {"data.ramp", &s.ramp, "Smaller global batches to start with, such as `[64, 128]`.",
       kPositive},
      {"data.ramp_until", &s.ramp_until, "The last step of each of those, such as `[100, 300]`.",
       kPositive},
      {"data.shuffle", &s.shuffle, "Draws each epoch's samples in a new order."},
      {"data.mask_documents", &s.mask_documents,
       "Attention stops at the ends of documents, and positions start again."},
      {"data.eos", &s.eos,
       "The id after which a document ends. By default a Megatron index tells the ends, and in "
       "other files the model's `eos_token_id`."},
      {"data.ignore_ids", &s.ignore_ids,
       "Targets with these ids, such as padding, have no loss. Routers do not count such tokens."},
      {"eval.every", &eval.every,
       "Steps between validations; 0 validates only after the last step."},
      {"eval.sequences", &eval.sequences,
       "The size of a validation's fixed sample, which is spread evenly over the data.", kPositive},
      {"eval.batches", &eval.batches,
       "In place of that sample: so many global batches from the start of the data; 0 takes all of "
       "it."},
  };
}

std::vector<Key> LogKeys(LogSettings& s) {
  return {
      {"log.tensorboard", &s.tensorboard, "Also writes the metrics to the run's `tensorboard/`."},
      {"log.layer_norms", &s.layer_norms, "Adds each layer's gradient norm to the metrics."},
  };
}

std::vector<Key> OptimizerKeys(OptimizerSettings& s) {
  const std::vector<std::string> optimizers = {
#define LS_ENTRY(name) #name,
#include "optimizers.inc"
#undef LS_ENTRY
  };
  return {
      {"optimizer.name", Choice(&s.name, optimizers),
       "As PyTorch defines them. Muon takes the matrices of the blocks' linears and experts, and "
       "leaves the rest to AdamW."},
      {"optimizer.lr", &s.lr, "The peak learning rate."},
      {"optimizer.betas", &s.betas, "The decay rates of the two moments.", kBelowOne},
      {"optimizer.momentum", &s.momentum, "Muon's momentum coefficient.", kBelowOne},
      {"optimizer.moments", Choice(&s.moments, {"fp32", "bf16"}),
       "How they are kept. bf16 rounds at random, alike at every layout."},
      {"optimizer.eps", &s.eps, "Added to the root of the second moment.", {.min = 1e-30}},
      {"optimizer.weight_decay", &s.weight_decay, "On tensors of two or more dimensions."},
      {"optimizer.clip", &s.clip, "The largest gradient norm; 0 does not clip."},
      {"optimizer.schedule", Choice(&s.schedule, {"constant", "cosine", "wsd"}),
       "The rate after warm-up. `wsd` holds it, then lowers it linearly."},
      {"optimizer.warmup_steps", &s.warmup_steps, "Step n of W uses lr x n / W."},
      {"optimizer.final_lr_ratio", &s.final_lr_ratio,
       "The last step's rate over the peak, for `cosine` and `wsd`.", kFraction},
      {"optimizer.decay_fraction", &s.decay_fraction,
       "The share of the steps over which `wsd` decays.", kFraction},
  };
}

std::vector<Key> LayoutKeys(ParallelSettings& s, MemorySettings& memory) {
  return {
      {"parallel.auto", &s.automatic,
       "At each launch, takes the layout, micro-batch and recomputation that `lockstep plan "
       "--search` ranks first."},
      {"parallel.tensor", &s.tensor,
       "Ranks that split each block's heads and MLP, and the vocabulary.", kAxis},
      {"parallel.sequence", &s.sequence,
       "The tensor ranks also split the tokens of norms, dropout and residuals."},
      {"parallel.tensor_pieces",
       &s.tensor_pieces,
       "Cuts the tensor ranks' collectives into this many pieces, which overlap their products.",
       {.min = 1, .max = 16}},
      {"parallel.context", &s.context, "Ranks that split each sequence.", kAxis},
      {"parallel.context_mode", Choice(&s.context_mode, {"ring", "ulysses"}),
       "`ring` passes keys and values round; `ulysses` trades tokens for heads."},
      {"parallel.pipeline", &s.pipeline, "Stages that split the layers.", kAxis},
      {"parallel.schedule", Choice(&s.schedule, {"gpipe", "1f1b", "interleaved", "zero-bubble"}),
       "The order of a stage's passes."},
      {"parallel.chunks",
       &s.chunks,
       "Runs of layers on each stage; 0 is 2 when interleaved, and else 1.",
       {.max = 4096}},
      {"parallel.layers",
       &s.layers,
       "The blocks in each chunk, in the model's order; empty balances their cost. The first chunk "
       "also has the embedding and the last the head, so those two may be 0.",
       {.max = 4096}},
      {"parallel.expert", &s.expert, "Ranks of a stage that split the experts among them.", kAxis},
      {"parallel.expert_tensor", &s.expert_tensor, "Ranks that split each expert's width.", kAxis},
      {"parallel.expert_slices",
       &s.expert_slices,
       "Cuts the tokens into so many slices, of which one travels while another is computed; 0 "
       "chooses.",
       {.max = 256}},
      {"parallel.zero",
       &s.zero,
       "What the ranks of a shard group split. 1: optimizer state. 2: gradients too. 3: weights "
       "too.",
       {.max = 3}},
      {"parallel.shard_group", &s.shard_group,
       "Ranks that share one copy; 0 is all data and context ranks."},
      {"parallel.weight_shards", &s.weight_shards,
       "Ranks that split the weights; 0 follows `parallel.zero`."},
      {"parallel.gradient_shards", &s.gradient_shards,
       "The same for gradients: a multiple of the weights' number."},
      {"parallel.optimizer_shards", &s.optimizer_shards,
       "The same for optimizer state: a multiple of the gradients' number."},
      {"parallel.local_weights", &s.local_weights,
       "Each node keeps a whole copy of the weights, so that no pass gathers them over the "
       "network."},
      {"parallel.reshard", &s.reshard,
       "`false` keeps a stage's weights and gradients whole for a step: more memory, less "
       "traffic."},
      {"parallel.prefetch",
       &s.prefetch,
       "How many layers ahead split weights are gathered.",
       {.max = 16}},
      {"parallel.gradient_transport", Choice(&s.gradient_transport, {"fp32", "bf16"}),
       "The type in which data and context ranks sum gradients."},
      {"parallel.collectives", Choice(&s.collectives, {"auto", "flat", "hierarchical"}),
       "`auto` chooses by size on the CPU, and is `flat` on CUDA, where NCCL knows the topology."},
      {"parallel.ranks_per_node", &s.ranks_per_node,
       "Takes each so many ranks for a node; 0 asks MPI."},
      {"parallel.switches", &s.switches,
       "A file with a line `HOST TOP.MIDDLE.LEAF` for each host. Without it, Slurm's variables "
       "tell."},
      {"parallel.bucket_mb",
       &s.bucket_mb,
       "The most MiB of gradients in one all-reduce.",
       {.min = 1e-3, .max = 1 << 20}},
      {"parallel.overlap", &s.overlap, "Lets communication run beside computation."},
      {"memory.recompute", Choice(&memory.recompute, {"none", "selective", "full", "auto"}),
       "What the backward pass computes again. `selective`: norms and activation functions. "
       "`full`: all but each block's input. `auto`: block by block, as little as lets the job "
       "fit."},
      {"memory.offload", &memory.offload,
       "What is kept off the device: any of `optimizer`, `weights` and `activations`."},
      {"memory.offload_dir", &memory.offload_dir,
       "A folder on a local disk to keep that in, in place of host memory."},
      {"memory.offload_pace",
       &memory.offload_pace,
       "At 1, as many activations leave as the link should carry unnoticed. More saves more "
       "memory, and takes longer.",
       {.min = 1e-3, .max = 1e9}},
      {"memory.update_on", Choice(&memory.update_on, {"auto", "device", "host"}),
       "Where offloaded optimizer state is updated; `auto` takes what the cluster's figures "
       "favour."},
      {"memory.limit_gib", &memory.limit_gib,
       "The most that `auto` choices and plans let a rank's tensors take; 0 is what the device "
       "has."},
      {"memory.loss_chunk", &memory.loss_chunk,
       "Tokens whose logits exist at once; 0 chooses by device and vocabulary."},
      {"memory.expert_rows",
       &memory.expert_rows,
       "A rank saves activations for this multiple of its experts' even load. Rows past that are "
       "computed again for the backward pass.",
       {.min = 0.01, .max = 1 << 16}},
  };
}

std::vector<Key> CheckpointKeys(CheckpointSettings& s) {
  return {
      {"checkpoint.every", &s.every,
       "Steps between saves. The last step is saved too. 0 alone saves nothing."},
      {"checkpoint.minutes", &s.minutes,
       "Also saves when so long has passed since the last save; 0 does not. By default 30, unless "
       "`checkpoint.every` and `checkpoint.milestone` are 0."},
      {"checkpoint.milestone", &s.milestone,
       "Multiples of this step are saved and kept for good; 0 has none."},
      {"checkpoint.keep", &s.keep,
       "How many of the newest stay, beside milestones, final models, branches' sources and the "
       "last sound one; 0 keeps all. A resume inherits it."},
      {"checkpoint.background", &s.background,
       "Training waits only for a copy to host memory, if that fits."},
      {"checkpoint.from", &s.from,
       "A checkpoint, or a run for its newest, to branch from. The branch needs a `run.dir` of its "
       "own."},
      {"checkpoint.with_optimizer", &s.with_optimizer,
       "A branch also takes the moments, the step and the place in the data. `false` takes the "
       "weights alone."},
  };
}

std::vector<Key> GuardKeys(GuardSettings& s) {
  return {
      {"guard.skips", &s.skips,
       "A step whose loss or gradient is not finite changes nothing. More than so many in a row "
       "end the run."},
      {"guard.spike", &s.spike,
       "A loss above this multiple of the recent median, such as 1.3, goes back to the last "
       "checkpoint and skips the batches since; 0 does not."},
      {"guard.rollbacks", &s.rollbacks, "How often a run may go back. One more spike ends it."},
      {"guard.check_every", &s.check_every,
       "Multiples of this step are checked for silent corruption, and take about twice as long; 0 "
       "checks none."},
      {"guard.slow", &s.slow,
       "Names a rank whose work keeps taking this multiple of its peers' time; 0 does not."},
  };
}

std::vector<Key> PlanKeys(PlanSettings& s) {
  return {
      {"plan.cluster", &s.cluster,
       "`dgx-a100`, `dgx-h100`, `dgx-h200`, `local` or a file. By default `dgx-h100`, but `local` "
       "for `run.device=cpu` and at a launch."},
      {"plan.gpus",
       &s.gpus,
       "The ranks to plan for; 0 is the fewest that the layout needs.",
       {.max = 1 << 20}},
  };
}

}  // namespace

std::vector<Key> Keys(Settings& s) {
  std::vector<Key> keys;
  for (const std::vector<Key>& group :
       {RunKeys(s.run), ModelKeys(s.model), ExpertKeys(s.model), DataKeys(s.data, s.eval),
        LogKeys(s.log), OptimizerKeys(s.optimizer), LayoutKeys(s.parallel, s.memory),
        CheckpointKeys(s.checkpoint), GuardKeys(s.guard), PlanKeys(s.plan)}) {
    keys.insert(keys.end(), group.begin(), group.end());
  }
  return keys;
}

}  // namespace lockstep
