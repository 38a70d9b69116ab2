#include "config/schema.h"

namespace lockstep {
namespace {

constexpr Key::Range AtLeast(double min) { return {.min = min}; }
constexpr Key::Range AtMost(double max) { return {.max = max}; }
constexpr Key::Range Between(double min, double max) { return {min, max}; }

constexpr Key::Range kPositive = {.min = 1};
constexpr Key::Range kFraction = {.max = 1};
constexpr Key::Range kBelowOne = {.max = 0.999999};
constexpr Key::Range kAxis = {.min = 1, .max = 1 << 16};
constexpr Key::Range kShapeOverride = {.max = 1 << 24};

std::vector<Key> RunKeys(RunSettings& s) {
  return {
      {"run.dir", &s.dir,
       "The folder for this run's settings, metrics and checkpoints. The same command again "
       "resumes from the newest checkpoint."},
      {"run.steps", &s.steps, "Optimizer steps.", kPositive, &s.tokens},
      {"run.tokens", &s.tokens,
       "In place of `run.steps`: the run ends with the step that reaches this many tokens, such as "
       "20e9. Those from before a resume or a branch count.",
       Between(1, 1e15)},
      {"run.stop_after", &s.stop_after,
       "Saves and stops after this step, while schedules still follow `run.steps`; 0 is off."},
      {"run.stop_after_minutes", &s.stop_after_minutes,
       "Saves and stops when this launch has lasted this long; 0 is off."},
      {"run.timeout_s", &s.timeout_s,
       "Ends the job if a rank is silent, or no rank makes progress, for this long; 0 is off."},
      {"run.seed", &s.seed, "The seed of initial weights, sample order and dropout.",
       AtMost(0x1p63)},
      {"run.device", Choice(&s.device, {"auto", "cpu", "cuda"}),
       "The device to train on; `auto` takes CUDA where a GPU is visible."},
      {"run.precision", Choice(&s.precision, {"auto", "fp32", "bf16", "fp8"}),
       "The precision of activations and GEMMs; `auto` is bf16 mixed precision on CUDA and fp32 on "
       "the CPU. `fp8` is bf16 with the blocks' linear layers and experts in FP8. Master weights "
       "and accumulated gradients are never narrower than fp32, and fp32 never means TF32."},
      {"run.fp8_scaling", Choice(&s.fp8_scaling, {"tensor", "block"}),
       "In FP8, whether a linear layer's operands have one scale each, or one for each 1 x 128 "
       "activations and 128 x 128 weights. Experts always have blocks."},
      {"run.deterministic", &s.deterministic,
       "Makes CUDA runs bitwise reproducible. CPU runs always are."},
      {"run.reproducible", &s.reproducible,
       "Gives the same bits at any number of data ranks, ZeRO stage, pipeline, expert split, "
       "recomputation and offload. It implies `run.deterministic`, and a resume keeps it."},
      {"run.cuda_graphs", &s.cuda_graphs,
       "Launches runs of short kernels as CUDA graphs, which changes no result."},
      {"run.threads", &s.threads,
       "CPU threads for each rank; 0 shares the host's cores among its ranks.", AtMost(4096)},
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
       "OWNER/NAME in the local Hugging Face cache. Without weights, it is initialised at random."},
      {"model.dropout", &s.dropout, "Replaces every dropout probability of the model.", kBelowOne},
      {"model.init", Choice(&s.init, {"auto", "plain", "scaled"}),
       "`scaled` divides the initial standard deviation of each block's output projections by "
       "sqrt(2 x layers). `auto` does so for GPT-2 alone, as transformers does."},
      {"model.init_stddev", &s.init_stddev,
       "The initial matrices' standard deviation; 0 keeps the model's (0.02 for presets).",
       kBelowOne},
      {"model.mup_base_hidden", &s.mup_base_hidden,
       "Maximal update parametrisation (muP): the hidden size at which the learning rate was "
       "tuned; 0 is off.",
       kShapeOverride},
      {"model.z_loss_coef", &s.z_loss_coef,
       "The weight of the output z-loss, the squared log-sum-exp of the logits, such as 1e-4.",
       kFraction},
      {"model.layers", &s.layers, "Transformer blocks; 0 keeps the model's.", AtMost(4096)},
      {"model.hidden", &s.hidden, "The hidden size; 0 keeps the model's.", kShapeOverride},
      {"model.heads", &s.heads, "Query heads; 0 keeps the model's.", kShapeOverride},
      {"model.kv_heads", &s.kv_heads,
       "Key-value heads, fewer than query heads for GQA; 0 keeps the model's, or follows "
       "`model.heads` if the two were equal.",
       kShapeOverride},
      {"model.head_dim", &s.head_dim,
       "The head dimension; 0 keeps the model's, or stays hidden / heads if it was that.",
       kShapeOverride},
      {"model.ffn", &s.ffn, "The MLP's intermediate size; 0 keeps the model's.", kShapeOverride},
      {"model.vocab", &s.vocab,
       "Vocabulary size; 0 keeps the model's. Trained weights keep their rows, and gain new ones.",
       kShapeOverride},
      {"model.rope_theta", &s.rope_theta,
       "The RoPE base, which a branch may change; 0 keeps the model's.", AtMost(1e12)},
      {"model.window", &s.window,
       "The sliding window of the blocks that have one, or else of all; 0 keeps the model's."},
      {"model.kv_latent", &s.kv_latent,
       "The width of latent attention's compressed keys and values; 0 keeps the model's.",
       kShapeOverride},
      {"model.q_latent", &s.q_latent,
       "Replaces the width of latent attention's compressed queries; 0 does not compress them.",
       kShapeOverride},
      {"model.linear_heads", &s.linear_heads,
       "Linear attention's value heads; 0 keeps the model's.", kShapeOverride},
      {"model.linear_head_dim", &s.linear_head_dim,
       "The width of linear attention's value heads; 0 keeps the model's.", kShapeOverride},
      {"model.linear_key_heads", &s.linear_key_heads,
       "Linear attention's key heads, or Mamba-2's groups; 0 keeps the model's.", kShapeOverride},
      {"model.linear_key_dim", &s.linear_key_dim,
       "The width of linear attention's keys, or Mamba-2's state size; 0 keeps the model's.",
       kShapeOverride},
      {"model.mtp_layers", &s.mtp_layers,
       "Blocks of multi-token prediction (MTP), each of which predicts one token further ahead.",
       AtMost(8)},
      {"model.mtp_weight", &s.mtp_weight, "The weight in the objective of the mean MTP loss."},
  };
}

std::vector<Key> ExpertKeys(ModelSettings& s) {
  return {
      {"model.experts", &s.experts,
       "Replaces each MLP by an MoE layer of this many experts; 0 keeps the model's.",
       AtMost(1024)},
      {"model.top_k", &s.top_k,
       "The experts that each token is routed to; 0 keeps the model's, or is 2 for a new MoE.",
       AtMost(1024)},
      {"model.expert_groups", &s.expert_groups,
       "The equal groups of experts in group-limited routing; 0 keeps the model's.", AtMost(32)},
      {"model.top_groups", &s.top_groups,
       "The groups within which a token chooses its experts; 0 keeps the model's.", AtMost(32)},
      {"model.expert_ffn", &s.expert_ffn,
       "An expert's intermediate size; 0 keeps the model's, or is the MLP's for a new MoE.",
       kShapeOverride},
      {"model.shared_experts", &s.shared_experts, "Further experts, which every token goes to.",
       AtMost(1024)},
      {"model.dense_layers", &s.dense_layers,
       "This many first blocks keep a dense MLP, and the rest are MoE.", AtMost(4096)},
      {"model.router", Choice(&s.router, {"auto", "softmax", "sigmoid"}),
       "How the router's logits become scores; `auto` keeps the model's."},
      {"model.capacity_factor", &s.capacity_factor,
       "In training, an expert takes at most this multiple of its even share of a sequence; 0 is "
       "dropless.",
       AtMost(1024)},
      {"model.router_aux_loss_coef", &s.router_aux_loss_coef,
       "Replaces the model's weight of the load-balancing auxiliary loss.", AtMost(1e6)},
      {"model.router_z_loss_coef", &s.router_z_loss_coef,
       "The weight of the router z-loss, which keeps router logits small.", AtMost(1e6)},
      {"model.router_bias_rate", &s.router_bias_rate,
       "How far each step moves an expert's routing bias toward an even load; 0 leaves it.",
       kFraction},
      {"model.router_bias", &s.router_bias,
       "Keeps the routing bias, frozen, when `model.router_bias_rate` is 0."},
  };
}

std::vector<Key> LoraKeys(LoraSettings& s) {
  return {
      {"lora.rank", &s.rank,
       "Freezes the model, and trains low-rank adapters (LoRA) of this rank; 0 is off.",
       AtMost(4096)},
      {"lora.alpha", &s.alpha, "An adapter's output is multiplied by `lora.alpha` / `lora.rank`.",
       Between(1e-6, 1e6)},
      {"lora.targets", &s.targets,
       "The linear layers that get adapters, as in peft: ends of module names such as `q_proj`, "
       "regular expressions for whole names, or `all-linear` for all but the output head."},
      {"lora.quantize", Choice(&s.quantize, {"none", "nf4"}),
       "`nf4` holds the frozen linear layers of the blocks, and the experts, in 4 bits, as QLoRA "
       "does."},
      {"lora.init", Choice(&s.init, {"zero", "random"}),
       "How an adapter's second matrix starts. With `zero` the model starts as its base; `random` "
       "is for checks, as every gradient then differs from zero at the first step."},
      {"lora.from", &s.from, "A peft folder whose adapters the run starts from."},
  };
}

std::vector<Key> DistillKeys(DistillSettings& s) {
  return {
      {"distill.teacher", &s.teacher,
       "A model with the same vocabulary to distil from, in any form that `model.from` takes."},
      {"distill.weight", &s.weight,
       "The weight w in the objective (1 - w) x cross-entropy + w x T^2 x KL(teacher || student).",
       kFraction},
      {"distill.temperature", &s.temperature,
       "The temperature T, which divides both models' logits in the KL divergence.",
       Between(0.01, 100)},
  };
}

std::vector<Key> DataKeys(DataSettings& s, EvalSettings& eval) {
  return {
      {"data.train", &s.train,
       "Required. A token or text file, a glob, a list of those, or `synthetic` for uniform random "
       "ids. A list with weights is a blend: `[0.7, \"web.bin\", 0.3, \"code/*.bin\"]`."},
      {"data.valid", &s.valid, "The validation data, in any form that `data.train` takes."},
      {"data.split", &s.split,
       "In place of `data.valid`: the shares of each file of `data.train` for training and for "
       "validation, such as `[0.99, 0.01]`. They are disjoint by document."},
      {"data.format",
       Choice(&s.format, {"auto", "llmc", "megatron", "nanogpt", "text", "uint16", "uint32", "npy",
                          "datatrove", "litdata"}),
       "The token files' format. `auto` goes by a magic number or an index, then by the name, and "
       "refuses a file that those do not settle."},
      {"data.seq_len", &s.seq_len, "The sequence length, in tokens.", Between(1, 1 << 24)},
      {"data.global_batch", &s.global_batch,
       "Sequences a step, with gradient accumulation as needed; 0 is one micro-batch for each "
       "data-parallel rank, or in a resume or a branch, the run's own."},
      {"data.micro_batch", &s.micro_batch, "Sequences in one forward and backward pass of a rank.",
       kPositive},
      {"data.ramp", &s.ramp,
       "Batch size ramp-up: smaller global batches to start with, such as `[64, 128]`.", kPositive},
      {"data.ramp_until", &s.ramp_until,
       "The last step of each size in `data.ramp`, such as `[100, 300]`.", kPositive},
      {"data.shuffle", &s.shuffle, "Draws each epoch's samples in a new order."},
      {"data.pack", Choice(&s.pack, {"stream", "documents"}),
       "`stream` cuts the tokens into sequences wherever they fall. `documents` fills each "
       "sequence with whole documents, by best fit, and cuts only those that are longer than a "
       "sequence."},
      {"data.mask_documents", &s.mask_documents,
       "Attention does not cross between the documents of a packed sequence, and positions restart "
       "with each."},
      {"data.eos", &s.eos,
       "The id that ends a document. By default a Megatron index gives the ends, and in other "
       "files the model's `eos_token_id` does."},
      {"data.ignore_ids", &s.ignore_ids,
       "Targets with these ids, such as padding, have no loss. Routers do not count such tokens."},
      {"data.skip_steps", &s.skip_steps,
       "Ranges of steps, such as `[[5100, 5300]]`, that pass over their batches and change no "
       "weight. A range includes both ends.",
       kPositive},
      {"eval.every", &eval.every,
       "Steps between validations; 0 validates only after the last step."},
      {"eval.sequences", &eval.sequences,
       "The sequences in the fixed validation sample, which is spread evenly over the data.",
       kPositive},
      {"eval.batches", &eval.batches,
       "In place of `eval.sequences`: validates on this many global batches from the start of the "
       "data; 0 takes all of it."},
      {"eval.tasks", &eval.tasks,
       "Downstream tasks, scored at each validation: JSON Lines files with `context`, `choices` "
       "and `label`."},
  };
}

std::vector<Key> LogKeys(LogSettings& s) {
  return {
      {"log.tensorboard", &s.tensorboard, "Also writes the metrics to the run's `tensorboard/`."},
      {"log.layer_norms", &s.layer_norms, "Adds each layer's gradient norm to the metrics."},
      {"log.rms_every", &s.rms_every,
       "Multiples of this step add to the metrics the RMS of each tensor's weights and update, and "
       "of the activations; 0 is off."},
      {"log.wandb", &s.wandb,
       "Also sends the metrics and settings to this Weights & Biases `PROJECT` or "
       "`ENTITY/PROJECT`."},
      {"log.mlflow", &s.mlflow,
       "Also sends the metrics and settings to this MLflow server, database or folder. The URI may "
       "hold no credentials."},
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
       "The optimizer. Muon, Shampoo, SOAP, GaLore and APOLLO update the matrices of the blocks' "
       "linear layers and experts, and leave the rest to AdamW. DeMo updates all matrices, and its "
       "training depends on the nodes."},
      {"optimizer.lr", &s.lr, "The peak learning rate."},
      {"optimizer.betas", &s.betas,
       "Adam's decay coefficients for its first and second moments. The second is also that of "
       "Shampoo's and SOAP's factors.",
       kBelowOne},
      {"optimizer.momentum", &s.momentum, "Muon's momentum coefficient.", kBelowOne},
      {"optimizer.moments", Choice(&s.moments, {"fp32", "bf16", "fp8"}),
       "The type of the optimizer's moments. bf16 uses stochastic rounding, alike at every "
       "layout. fp8 has a range for each 64 weights of a row, over which it spreads its values."},
      {"optimizer.qk_clip", &s.qk_clip,
       "QK-clip for Muon: after each step, shrinks the queries' and keys' weights of each head "
       "whose largest attention logit was above this; 0 is off."},
      {"optimizer.rank", &s.rank, "The rank of GaLore's and APOLLO's projections.", kPositive},
      {"optimizer.block_size", &s.block_size,
       "The longest side of the blocks that Shampoo and SOAP precondition.", Between(1, 16384)},
      {"optimizer.refresh_every", &s.refresh_every,
       "The updates for which a preconditioner or a projection serves: by default 50 for Shampoo, "
       "20 for SOAP, and 200 for GaLore and APOLLO.",
       kPositive},
      {"optimizer.update_scale", &s.update_scale,
       "Multiplies the low-rank optimizers' steps: by default 0.25 for GaLore and 1 for APOLLO."},
      {"optimizer.demo_decay", &s.demo_decay,
       "The share of DeMo's momentum that is left after a step.", kFraction},
      {"optimizer.demo_chunk", &s.demo_chunk,
       "The longest side of the chunks that DeMo transforms.", Between(1, 1024)},
      {"optimizer.demo_top_k", &s.demo_top_k, "The coefficients of each chunk that DeMo sends.",
       kPositive},
      {"optimizer.eps", &s.eps, "AdamW's epsilon, added to the root of the second moment.",
       AtLeast(1e-30)},
      {"optimizer.weight_decay", &s.weight_decay,
       "The decoupled weight decay of tensors with two or more dimensions."},
      {"optimizer.clip", &s.clip, "Gradient clipping's limit on the global norm; 0 is off."},
      {"optimizer.schedule", Choice(&s.schedule, {"constant", "cosine", "wsd"}),
       "The learning rate schedule after warmup. `wsd` (warmup-stable-decay) holds the peak, then "
       "decays."},
      {"optimizer.warmup_steps", &s.warmup_steps,
       "Steps of linear warmup: step n of W uses lr x n / W."},
      {"optimizer.final_lr_ratio", &s.final_lr_ratio,
       "The last step's learning rate over the peak, for `cosine` and `wsd`.", kFraction},
      {"optimizer.decay_fraction", &s.decay_fraction,
       "The share of the steps over which `wsd` decays.", kFraction, &s.decay_steps},
      {"optimizer.decay_steps", &s.decay_steps,
       "In place of `optimizer.decay_fraction`: the last steps, over which `wsd` decays."},
      {"optimizer.decay_until", &s.decay_until,
       "The step at which `cosine` or `wsd` reaches its final rate, as at the end of a phase. At "
       "0, or if the warmup ends no earlier, it is the run's last."},
      {"optimizer.decay_shape", Choice(&s.decay_shape, {"linear", "sqrt", "cosine"}),
       "How `wsd` decays. `sqrt` is 1 - sqrt(x), where x is the share of the decay that is done."},
      {"optimizer.groups", &s.groups,
       "Parameter groups: a list of tables with `match`, a glob on Hugging Face's tensor names, "
       "and any of `lr_scale`, `weight_decay` and `frozen`. A tensor is in the first that "
       "matches."},
  };
}

std::vector<Key> LayoutKeys(ParallelSettings& s, MemorySettings& memory) {
  return {
      {"parallel.auto", &s.automatic,
       "At each launch, takes the layout, micro-batch and recomputation that `lockstep plan "
       "--search` ranks first."},
      {"parallel.tensor", &s.tensor,
       "The tensor parallel size: ranks that split each block's heads and MLP, and the vocabulary.",
       kAxis},
      {"parallel.sequence", &s.sequence,
       "Sequence parallelism: the tensor ranks also split the tokens of norms, dropout and "
       "residuals."},
      {"parallel.tensor_pieces", &s.tensor_pieces,
       "Cuts tensor parallelism's collectives into this many pieces, which overlap their GEMMs; 0 "
       "takes the number that plans fastest.",
       AtMost(16)},
      {"parallel.context", &s.context, "The context parallel size: ranks that split each sequence.",
       kAxis},
      {"parallel.context_mode", Choice(&s.context_mode, {"ring", "ulysses"}),
       "Ring attention passes keys and values round; Ulysses trades tokens for heads by "
       "all-to-all."},
      {"parallel.pipeline", &s.pipeline,
       "The pipeline parallel size: stages that split the layers.", kAxis},
      {"parallel.schedule", Choice(&s.schedule, {kScheduleNames.begin(), kScheduleNames.end()}),
       "The pipeline schedule: the order of a stage's forward and backward passes."},
      {"parallel.chunks", &s.chunks,
       "Model chunks (virtual stages) on each stage; 0 is 2 for `interleaved`, `zbv` and "
       "`dualpipev`, and otherwise 1.",
       AtMost(4096)},
      {"parallel.layers", &s.layers,
       "The blocks in each chunk, in the model's order; empty balances their cost. The first chunk "
       "also has the embedding and the last the head, so those two may be 0.",
       AtMost(4096)},
      {"parallel.expert", &s.expert,
       "The expert parallel size: ranks of a stage that split the experts.", kAxis},
      {"parallel.expert_tensor", &s.expert_tensor,
       "Tensor parallelism within experts: ranks that split each expert's intermediate size.",
       kAxis},
      {"parallel.expert_slices", &s.expert_slices,
       "Cuts the routed tokens into this many slices, so that one's all-to-all overlaps another's "
       "GEMMs; 0 chooses.",
       AtMost(256)},
      {"parallel.zero", &s.zero,
       "The ZeRO stage. 1 shards optimizer state, 2 gradients too, and 3 weights too, as FSDP "
       "does.",
       AtMost(3)},
      {"parallel.shard_group", &s.shard_group,
       "Ranks that shard one copy of the state; 0 is all data and context ranks. Fewer give hybrid "
       "sharding (HSDP)."},
      {"parallel.weight_shards", &s.weight_shards,
       "Ranks that shard the weights; 0 follows `parallel.zero`."},
      {"parallel.gradient_shards", &s.gradient_shards,
       "Ranks that shard the gradients: a multiple of the weights' number."},
      {"parallel.optimizer_shards", &s.optimizer_shards,
       "Ranks that shard the optimizer state: a multiple of the gradients' number."},
      {"parallel.local_weights", &s.local_weights,
       "Shards the weights only within a node, so that no pass all-gathers them over the network."},
      {"parallel.reshard", &s.reshard,
       "`false` keeps a stage's weights and gradients unsharded for a whole step: more memory, "
       "less traffic."},
      {"parallel.prefetch", &s.prefetch, "How many layers ahead sharded weights are all-gathered.",
       AtMost(16)},
      {"parallel.gradient_transport", Choice(&s.gradient_transport, {"fp32", "bf16"}),
       "The type in which data and context ranks reduce gradients."},
      {"parallel.compression", Choice(&s.compression, {"none", "powersgd"}),
       "Compresses the gradients' sum between nodes, with error feedback. The training then "
       "depends on the layout."},
      {"parallel.compression_rank", &s.compression_rank, "The rank of PowerSGD's approximations.",
       Between(1, 256)},
      {"parallel.collectives", Choice(&s.collectives, {"auto", "flat", "hierarchical"}),
       "The collectives' algorithm. `auto` chooses by message size on the CPU, and is `flat` on "
       "CUDA, where NCCL knows the topology."},
      {"parallel.ranks_per_node", &s.ranks_per_node,
       "Treats each group of this many ranks as a node; 0 asks MPI."},
      {"parallel.switches", &s.switches,
       "A file of the network's switches, with a line `HOST TOP.MIDDLE.LEAF` for each host. "
       "Without it, Slurm's variables are used."},
      {"parallel.bucket_mb", &s.bucket_mb,
       "The gradient bucket size: the most MiB in one all-reduce.", Between(1e-3, 1 << 20)},
      {"parallel.overlap", &s.overlap, "Overlaps communication with computation."},
      {"parallel.overlap_passes", Choice(&s.overlap_passes, {"auto", "on", "off"}),
       "Interleaves one micro-batch's forward pass with another's backward pass, so that each "
       "one's collectives hide behind the other's kernels. `auto` does so where it plans faster "
       "and fits."},
      {"memory.recompute", Choice(&memory.recompute, {"none", "selective", "full", "auto"}),
       "Activation checkpointing: what the backward pass recomputes. `selective`: norms and "
       "activation functions. `full`: all but each block's input. `auto`: block by block, as "
       "little as lets the job fit."},
      {"memory.offload", &memory.offload,
       "What is offloaded from the device: any of `optimizer`, `weights` and `activations`."},
      {"memory.offload_dir", &memory.offload_dir,
       "A folder on a local disk to offload to, in place of host memory."},
      {"memory.offload_pace", &memory.offload_pace,
       "Scales how many activations are offloaded. At 1, their transfers should hide behind "
       "computation; more saves more memory, and takes longer.",
       Between(1e-3, 1e9)},
      {"memory.update_on", Choice(&memory.update_on, {"auto", "device", "host"}),
       "Where offloaded optimizer state is updated; `auto` takes the faster by the cluster's "
       "bandwidths."},
      {"memory.limit_gib", &memory.limit_gib,
       "The most GiB of tensors that `auto` choices and plans allow a rank; 0 is what the device "
       "has."},
      {"memory.loss_chunk", &memory.loss_chunk,
       "Tokens in one chunk of the loss, whose logits exist at once; 0 chooses by device and "
       "vocabulary."},
      {"memory.expert_rows", &memory.expert_rows,
       "A rank saves activations for this multiple of its experts' even load. Tokens past that are "
       "recomputed in the backward pass.",
       Between(0.01, 1 << 16)},
  };
}

std::vector<Key> CheckpointKeys(CheckpointSettings& s) {
  return {
      {"checkpoint.every", &s.every,
       "Steps between saves. The last step is saved too. 0 alone saves nothing."},
      {"checkpoint.minutes", &s.minutes,
       "Also saves when this long has passed since the last save; 0 is off. By default 30, unless "
       "`checkpoint.every` and `checkpoint.milestone` are 0."},
      {"checkpoint.milestone", &s.milestone,
       "Multiples of this step are saved and never pruned; 0 is off."},
      {"checkpoint.keep", &s.keep,
       "How many of the newest checkpoints stay, beside milestones, final models, branches' "
       "sources and the last sound one; 0 keeps all. A resume inherits it."},
      {"checkpoint.background", &s.background,
       "Saves asynchronously: training waits only for a copy to host memory, if that fits."},
      {"checkpoint.from", &s.from,
       "A checkpoint to branch from, or a run to take its newest. The branch needs a `run.dir` of "
       "its own."},
      {"checkpoint.with_optimizer", &s.with_optimizer,
       "A branch also takes the optimizer state, the step and the position in the data. `false` "
       "takes the weights alone."},
  };
}

std::vector<Key> GuardKeys(GuardSettings& s) {
  return {
      {"guard.skips", &s.skips,
       "A step whose loss or gradient is NaN or infinite is skipped. More than this many in a row "
       "end the run."},
      {"guard.norm_spike", &s.norm_spike,
       "Drops an update whose gradient norm is above this multiple of the recent median, such as "
       "5; 0 is off."},
      {"guard.spike", &s.spike,
       "A loss spike above this multiple of the recent median, such as 1.3, rolls the run back to "
       "its last checkpoint and skips the batches since; 0 is off."},
      {"guard.rollbacks", &s.rollbacks, "How often a run may roll back. One more spike ends it."},
      {"guard.check_every", &s.check_every,
       "Multiples of this step are checked for silent data corruption, and take about twice as "
       "long; 0 is off."},
      {"guard.slow", &s.slow,
       "Reports a straggler: a rank whose work keeps taking this multiple of its peers' time; 0 is "
       "off."},
  };
}

std::vector<Key> PlanKeys(PlanSettings& s) {
  return {
      {"plan.cluster", &s.cluster,
       "The cluster to plan for: `dgx-a100`, `dgx-h100`, `dgx-h200`, `local` or a file. By default "
       "`dgx-h100`, but `local` for `run.device=cpu` and at a launch."},
      {"plan.gpus", &s.gpus, "The ranks to plan for; 0 is the fewest that the layout needs.",
       AtMost(1 << 20)},
      {"plan.document_tokens", &s.document_tokens,
       "The mean length of a document, at which a plan prices attention under "
       "`data.mask_documents`. 0 takes each sequence for one document, which costs the most."},
      {"plan.storage_gb_s", &s.storage_gb_s,
       "The bandwidth at which the whole job writes and reads a checkpoint.", Between(1e-3, 1e6)},
      {"plan.mtbf_hours", &s.mtbf_hours,
       "The mean time between failures, in GPU-hours; 0 plans for none."},
      {"plan.restart_minutes", &s.restart_minutes,
       "The time from a failure until the job starts to load its checkpoint."},
  };
}

}  // namespace

std::vector<Key> Keys(Settings& s) {
  std::vector<Key> keys;
  for (const std::vector<Key>& group :
       {RunKeys(s.run), ModelKeys(s.model), ExpertKeys(s.model), LoraKeys(s.model.lora),
        DistillKeys(s.model.distill), DataKeys(s.data, s.eval), LogKeys(s.log),
        OptimizerKeys(s.optimizer), LayoutKeys(s.parallel, s.memory), CheckpointKeys(s.checkpoint),
        GuardKeys(s.guard), PlanKeys(s.plan)}) {
    keys.insert(keys.end(), group.begin(), group.end());
  }
  keys.push_back({"phase", &s.phases,
                  "A list of tables. From its `from_step` on, each replaces `data.*` and "
                  "`optimizer.*` keys, also those of the command line."});
  return keys;
}

}  // namespace lockstep
