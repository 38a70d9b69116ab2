#include "tests/support/draws.h"

#include <absl/strings/str_split.h>

#include <array>
#include <cstdlib>

#include "tests/support/dice.h"
#include "tests/support/files.h"
#include "tests/support/jobs.h"

namespace lockstep::test {
namespace {

struct Preset {
  enum Experts { kNever, kMay, kOwn, kGrouped };

  const char* name;
  Experts experts = kNever;
  bool window = false;
  bool latent = false;
  enum { kNone, kSharedKeys, kOwnKeys } linear = kNone;  // whether its value heads may share keys
};

// Tests with few draws reach only the first, so those that differ least from another come last.
constexpr std::array<Preset, 19> kPresets = {
    {{"gpt2-124m"},
     {"tiny", Preset::kMay},
     {"llama3-8b", Preset::kMay},
     {.name = "qwen3-next-80b-a3b", .experts = Preset::kOwn, .linear = Preset::kSharedKeys},
     {"qwen3-0.6b", Preset::kMay},
     {.name = "./tests/support/nemotron-h",
      .experts = Preset::kGrouped,
      .linear = Preset::kSharedKeys},
     {.name = "mistral-7b", .window = true},
     {.name = "kimi-linear-48b-a3b",
      .experts = Preset::kGrouped,
      .latent = true,
      .linear = Preset::kOwnKeys},
     {.name = "olmo3-7b", .window = true},
     {.name = "gemma3-4b", .window = true},
     {.name = "qwen3.5-9b", .linear = Preset::kSharedKeys},
     {.name = "gpt-oss-20b", .experts = Preset::kOwn, .window = true},
     {"glm4.5", Preset::kGrouped},
     {.name = "deepseek-v3", .experts = Preset::kGrouped, .latent = true},
     {.name = "qwen3.5-35b-a3b", .experts = Preset::kOwn, .linear = Preset::kSharedKeys},
     {"qwen1.5-moe-a2.7b", Preset::kOwn},
     {"qwen2.5-0.5b", Preset::kMay},
     {"./tests/support/llama-yarn"},
     {"smollm3-3b"}}};

std::string DrawLinearAttention(Dice& dice, const Preset& preset) {
  const int key_heads = dice.OneOf({1, 2, 3, 4, 6});
  std::ostringstream words;
  words << " model.linear_head_dim=" << dice.Between(3, 9) << " model.linear_heads="
        << key_heads * (preset.linear == Preset::kOwnKeys ? 1 : dice.Between(1, 4));
  if (preset.linear == Preset::kSharedKeys)
    words << " model.linear_key_heads=" << key_heads
          << " model.linear_key_dim=" << dice.Between(3, 9);
  return words.str();
}

// `<<` is evaluated from left to right, so the draws come in one order with every compiler.
std::string DrawModel(Dice& dice, const Preset& preset, int data_ranks) {
  const std::string from = preset.name;
  const bool gpt2 = from == "gpt2-124m";
  const int kv_heads = dice.OneOf({1, 2, 3, 4, 6});
  const int heads = kv_heads * (gpt2 || preset.latent ? 1 : dice.Between(1, 4));
  const int head_dim = 2 * dice.Between(2, 5);
  const int micro_batch = dice.Between(1, 3);
  std::ostringstream words;
  words << "model.from=" << from << " model.heads=" << heads << " model.kv_heads=" << kv_heads
        << " model.head_dim=" << head_dim
        << " model.hidden=" << (gpt2 ? heads * head_dim : dice.Between(9, 40))
        << " model.layers=" << dice.Between(1, 7) << " model.ffn=" << dice.Between(9, 60)
        << " model.vocab=" << dice.Between(9, 200) << " model.dropout=" << dice.OneOf({0.0, 0.2})
        << " data.seq_len=" << dice.OneOf({7, 8, 12, 16, 24, 36})
        << " data.micro_batch=" << micro_batch
        << " data.global_batch=" << data_ranks * micro_batch * dice.Between(1, 7)
        << " run.seed=" << dice.Between(0, 9999)
        << " model.mtp_layers=" << (gpt2 ? 0 : dice.OneOf({0, 0, 0, 0, 1, 2}));
  if (preset.window) words << " model.window=" << dice.OneOf({1, 2, 3, 5, 8, 13});
  if (preset.latent)
    words << " model.kv_latent=" << dice.Between(3, 20)
          << " model.q_latent=" << dice.OneOf({0, 7, 12});
  if (preset.linear != Preset::kNone) words << DrawLinearAttention(dice, preset);
  return words.str();
}

// For half of the models that can have them.
std::string DrawExperts(Dice& dice, const Preset& preset) {
  if (preset.experts == Preset::kNever || (preset.experts == Preset::kMay && dice.OneIn(2)))
    return "";
  const int experts = dice.OneOf({2, 3, 4, 6, 12});
  std::ostringstream words;
  words << " model.experts=" << experts << " model.top_k=" << dice.Between(1, std::min(experts, 4))
        << " model.expert_ffn=" << dice.Between(5, 24)
        << " model.capacity_factor=" << dice.OneOf({0.0, 0.0, 0.8, 1.25})
        << " model.router_aux_loss_coef=" << dice.OneOf({0.0, 0.1, 1.0})
        << " model.router_z_loss_coef=" << dice.OneOf({0.0, 0.1});
  // What a family's config.json cannot state is refused.
  if (preset.experts == Preset::kOwn)
    return words.str() + (preset.window ? "" : " model.shared_experts=2");
  words << " model.shared_experts=" << dice.OneOf({0, 0, 1, 2})
        << " model.dense_layers=" << dice.OneOf({0, 0, 1})
        << " model.router_bias_rate=" << dice.OneOf({0.0, 0.01});
  if (preset.experts == Preset::kMay) {
    words << " model.router=" << dice.OneOf({"softmax", "sigmoid"});
  } else {
    words << " model.expert_groups=" << dice.OneOf({1, 2, 3})
          << " model.top_groups=" << dice.Between(1, 2);
  }
  return words.str();
}

// The smaller the vocabulary, the shorter the documents.
std::string DrawRecipe(Dice& dice) {
  std::ostringstream words;
  words << " data.mask_documents=" << dice.OneOf({"true", "false"})
        << dice.OneOf({" data.eos=0", " data.eos=0 model.vocab=9 data.ignore_ids=1"})
        << " model.z_loss_coef=" << dice.OneOf({0.0, 0.05})
        << " log.layer_norms=" << dice.OneOf({"true", "false"});
  return words.str();
}

// A glob for a tensor, for its like in all blocks, for its expert or module, or for its block.
std::string DrawGlob(Dice& dice, const std::vector<LogicalTensor>& tensors) {
  const LogicalTensor& tensor = tensors[dice.Between(0, static_cast<int>(tensors.size()) - 1)];
  const std::vector<std::string> parts = absl::StrSplit(tensor.StoredName(), '.');
  const int kept = dice.Between(std::min<int>(parts.size(), 3), static_cast<int>(parts.size()));
  std::vector<std::string> glob(parts.begin(), parts.begin() + kept);
  if (kept > 3 && dice.OneIn(2)) glob[2] = "*";
  return Join(glob, ".") + "*";
}

// For half of the jobs. The last norm is always trained, so that the gradient is more than noise.
std::string DrawGroups(Dice& dice, const Model& model) {
  if (dice.OneIn(2)) return "";
  const std::vector<LogicalTensor>& tensors = model.graph->tensors;
  std::vector<std::string> groups;
  const auto add = [&](const std::string& glob, const char* options) {
    groups.push_back(Cat("{match='", glob, "',", options, "}"));
  };
  add(std::ranges::find(tensors, model.blocks + 1, &LogicalTensor::layer)->name, "lr_scale=2");
  for (int i = dice.Between(1, 5); i > 0; --i) {
    const std::string glob = DrawGlob(dice, tensors);
    add(glob, dice.OneOf({"frozen=true", "frozen=true", "lr_scale=0.5", "weight_decay=2"}));
  }
  if (dice.OneIn(2)) add(tensors[0].name, "frozen=true");
  if (dice.OneIn(3)) add("*", "frozen=true");
  return Cat(" optimizer.groups=[", Join(groups, ","), "]");
}

std::string DrawLora(Dice& dice) {
  std::ostringstream words;
  words << " lora.init=random lora.rank=" << dice.OneOf({1, 2, 3, 8})
        << " lora.alpha=" << dice.OneOf({2, 8}) << " lora.quantize=" << dice.OneOf({"none", "nf4"})
        << " lora.targets="
        << dice.OneOf({"all-linear", "all-linear", ".*", "[q_proj,v_proj]", ".*(up_proj|c_fc|w3)",
                       ".*[.][1-9][.].*"})
        << dice.OneOf({"", "", "", " optimizer.groups=[{match='*lora_A*',frozen=true}]"})
        << " model.router_bias_rate=0";
  // Rows of several NF4 blocks, which ranks cut anywhere.
  if (dice.OneIn(2)) words << " model.ffn=" << dice.Between(65, 200);
  return words.str();
}

std::string DrawTeacher(Dice& dice) {
  std::ostringstream words;
  words << " model.vocab=257 distill.teacher=tests/reference/"
        << dice.OneOf({"gpt2", "llama", "gemma3", "olmo3", "mixtral", "gpt-oss", "deepseek-v3",
                       "qwen3.5", "kimi-linear", "nemotron-h"})
        << " distill.weight=" << dice.OneOf({0.3, 1.0})
        << " distill.temperature=" << dice.OneOf({1.0, 2.5});
  return words.str();
}

std::string DrawExpertLayout(Dice& dice) {
  std::ostringstream words;
  words << " parallel.expert=" << dice.OneOf({1, 2, 2, 2, 3, 3, 4, 4, 6})
        << " parallel.expert_tensor=" << dice.OneOf({1, 1, 2, 2, 3})
        << " parallel.expert_slices=" << dice.Between(0, 3)
        << " memory.expert_rows=" << dice.OneOf({0.3, 1.0, 1.5, 9.0});
  return words.str();
}

std::string DrawLayout(Dice& dice, const Mesh& mesh) {
  const std::string schedule =
      dice.OneOf({"gpipe", "1f1b", "interleaved", "zero-bubble", "zbv", "dualpipev"});
  std::ostringstream words;
  words << "parallel.tensor=" << mesh.tensor << " parallel.context=" << mesh.context
        << " parallel.pipeline=" << mesh.pipeline << " parallel.schedule=" << schedule
        << " parallel.chunks=" << (schedule == "interleaved" ? dice.Between(2, 3) : 0)
        << " parallel.overlap_passes=" << dice.OneOf({"off", "on"})
        << " parallel.sequence=" << dice.OneOf({"true", "false"})
        << " parallel.tensor_pieces=" << dice.OneOf({1, 1, 2, 3})
        << " parallel.context_mode=" << dice.OneOf({"ring", "ulysses"})
        << " parallel.bucket_mb=" << dice.OneOf({0.004, 128.0})
        << " parallel.overlap=" << dice.OneOf({"true", "true", "false"})
        << " memory.recompute=" << dice.OneOf({"none", "selective", "full"})
        << " memory.loss_chunk=" << dice.OneOf({0, 5, 16});
  return words.str();
}

std::string DrawSharding(Dice& dice) {
  std::ostringstream words;
  words << " parallel.zero=" << dice.Between(0, 3)
        << " parallel.shard_group=" << dice.OneOf({0, 0, 2, 3})
        << " parallel.weight_shards=" << dice.OneOf({0, 0, 0, 2})
        << " parallel.optimizer_shards=" << dice.OneOf({0, 0, 0, 4})
        << " parallel.local_weights=" << dice.OneOf({"false", "false", "true"})
        << " parallel.reshard=" << dice.OneOf({"true", "true", "false"})
        << " parallel.prefetch=" << dice.Between(0, 2)
        << " parallel.collectives=" << dice.OneOf({"auto", "flat", "hierarchical", "hierarchical"})
        << " parallel.ranks_per_node=" << dice.OneOf({0, 2, 3, 4});
  return words.str();
}

Mesh DrawMesh(Dice& dice, int least_ranks, int most_ranks) {
  const auto size = [&] { return dice.OneOf({1, 1, 2, 2, 2, 3, 4}); };
  while (true) {
    const Mesh mesh = {size(), size(), size(), size()};
    if (mesh.ranks() >= least_ranks && mesh.ranks() <= most_ranks) return mesh;
  }
}

// Whether the layout that it draws works.
bool Complete(Dice& dice, const Mesh& mesh, Draw& draw) {
  draw.ranks = mesh.ranks();
  draw.layout = DrawLayout(dice, mesh);
  draw.layout += DrawSharding(dice);
  const auto works = [&](const std::string& more) {
    return SmallJob(draw.model + " " + draw.layout + more, draw.ranks).ok();
  };
  if (!works("")) return false;
  // Most expert sizes do not fit, and to start over each time would make dense models the rule.
  for (int tries = draw.model.find("experts") == std::string::npos ? 0 : 8; tries > 0; --tries) {
    if (const std::string more = DrawExpertLayout(dice); works(more)) {
      draw.layout += more;
      break;
    }
  }
  return true;
}

}  // namespace

Draw DrawJob(uint64_t seed, int most_ranks) {
  Dice dice(seed);
  const Mesh mesh = DrawMesh(dice, 2, most_ranks);
  const Preset& preset = kPresets[seed % kPresets.size()];
  for (int tries = 0;; ++tries) {
    LS_CHECK(tries < 10'000);
    Draw draw = {DrawModel(dice, preset, mesh.data)};
    draw.model += DrawExperts(dice, preset);
    draw.model += DrawRecipe(dice);
    if (seed % 3 == 1) draw.model += " data.pack=documents";
    if (!Complete(dice, mesh, draw)) continue;
    draw.model += DrawGroups(dice, Must(SmallJob(draw.model, 1)).model);
    if (dice.OneIn(3)) draw.model += " log.rms_every=1";
    if (dice.OneIn(3)) draw.model += Cat(" model.mup_base_hidden=", dice.Between(8, 48));
    return draw;
  }
}

Draw DrawAdaptedJob(uint64_t seed, int most_ranks) {
  Dice dice(seed);
  const Preset& preset = kPresets[seed % kPresets.size()];
  for (int tries = 0;; ++tries) {
    LS_CHECK(tries < 10'000);
    const Mesh mesh = DrawMesh(dice, 2, most_ranks);
    Draw draw = {DrawModel(dice, preset, mesh.data)};
    draw.model += DrawExperts(dice, preset);
    draw.model += DrawRecipe(dice);
    if (seed % 3 != 0) draw.model += DrawLora(dice);
    if (seed % 3 != 1) draw.model += DrawTeacher(dice);
    if (!Complete(dice, mesh, draw)) continue;
    draw.layout += dice.OneOf({"", "", "", " memory.offload=weights,optimizer,activations"});
    return draw;
  }
}

Draw DrawAgain(const Draw& first, uint64_t seed, int most_ranks) {
  Dice dice(~seed);
  Draw draw = first;
  while (!Complete(dice, DrawMesh(dice, 1, most_ranks), draw)) continue;
  return draw;
}

int Draws(int otherwise) {
  const char* text = std::getenv("LOCKSTEP_DRAWS");
  return text == nullptr ? otherwise : std::stoi(text);
}

}  // namespace lockstep::test
