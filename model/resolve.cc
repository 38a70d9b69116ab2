#include <algorithm>

#include "graph/lora.h"
#include "kernels/norm.h"
#include "model/base_record.h"
#include "model/family.h"
#include "model/feed_forward/moe.h"
#include "model/find.h"
#include "model/hf/hf_config.h"
#include "model/hf/hf_weights.h"
#include "model/mixers/attention.h"
#include "model/mixers/latent_attention.h"
#include "model/mixers/linear_attention.h"
#include "model/model.h"
#include "model/teacher.h"

namespace lockstep {
namespace {

bool HasOneBranch(const BlockSpec& block) {
  return !block.mixer.exists() || !block.feed_forward.exists();
}

// The shortest pattern that the blocks' mixers repeat at least twice. Without one it is the last
// block, or all of them if they have one branch each.
size_t PeriodOfMixers(const std::vector<BlockSpec>& blocks) {
  const auto mixer = [](const BlockSpec& block) { return block.mixer.part; };
  for (size_t period = 1; 2 * period <= blocks.size(); ++period) {
    if (std::ranges::equal(std::span(blocks).subspan(period),
                           std::span(blocks).first(blocks.size() - period), {}, mixer, mixer))
      return period;
  }
  return HasOneBranch(blocks.back()) ? blocks.size() : 1;
}

// Further blocks go on with the mixers' pattern, and have experts if the model has any.
void SetDepth(size_t depth, ModelSpec& m) {
  const size_t period = PeriodOfMixers(m.blocks);
  while (m.blocks.size() < depth) {
    BlockSpec block = m.blocks[m.blocks.size() - period];
    block.index = std::ssize(m.blocks);
    if (m.parts.Has(kMoe) && !HasOneBranch(block)) block.feed_forward.part = kMoe;
    m.blocks.push_back(block);
  }
  m.blocks.resize(depth);
}

// A model that has no sliding window gets one in every block.
void AddWindow(ModelSpec& m) {
  if (m.parts.Has(kSlidingAttention) || !m.parts.Has(kFullAttention)) return;
  const AttentionSpec full = AttentionOf(m);
  (m.parts.Edit<AttentionSpec>(kSlidingAttention) = full).window = 1;
  for (BlockSpec& block : m.blocks) {
    if (block.mixer.part == kFullAttention) block.mixer.part = kSlidingAttention;
  }
}

void OverrideFrame(const ModelSettings& s, ModelSpec& m) {
  if (s.layers > 0) SetDepth(s.layers, m);
  if (s.window > 0) AddWindow(m);
  if (s.hidden > 0) m.hidden = s.hidden;
  if (s.vocab > 0) m.vocab = s.vocab;
  m.set_dropout = s.dropout;
  for (std::optional<float>* rate : {&m.embedding_dropout, &m.residual_dropout}) {
    if (s.dropout && *rate) *rate = m.set_dropout;
  }
  if (s.init_stddev > 0) m.init_stddev = static_cast<float>(s.init_stddev);
  if (s.init != Init::kAuto) m.scaled_init = s.init == Init::kScaled;
  m.mup_base_hidden = s.mup_base_hidden;
  m.mtp_layers = s.mtp_layers;
  if (!s.saved_files) m.stored_mtp_layers = s.mtp_layers;
  m.mtp_weight = static_cast<float>(s.mtp_weight);
  m.z_loss_weight = static_cast<float>(s.z_loss_coef);
}

// A key that concerns none of the model's parts must not seem to hold.
Status RefuseIdleKeys(const ModelSettings& s, const ModelSpec& m) {
  const std::string& family = m.family->name;
  if (s.window > 0 && (!m.parts.Has(kSlidingAttention) || !m.architecture.empty()))
    return BadInput("model.window is set, but ", family, " has no sliding window");
  if ((s.kv_latent > 0 || s.q_latent) && !m.parts.Has(kLatentAttention))
    return BadInput("model.kv_latent or model.q_latent is set, but ", family,
                    " has no latent attention");
  if (s.linear_heads + s.linear_head_dim + s.linear_key_heads + s.linear_key_dim > 0 &&
      LinearAttentionOf(m) == nullptr)
    return BadInput("a model.linear_* key is set, but ", family, " has no linear attention");
  if (s.mtp_layers > 0 && HasOneBranch(m.blocks.back()))
    return BadInput("model.mtp_layers is set, but ", family,
                    " has no block with both a mixer and an MLP");
  if (s.rope_theta != 0 && !m.Describe().Has("model.rope_theta"))
    return BadInput("model.rope_theta is set, but ", family, " has no rotary positions");
  if ((s.mtp_layers > 0 || s.mup_base_hidden > 0) && !m.architecture.empty())
    return BadInput(s.mtp_layers > 0 ? "model.mtp_layers" : "model.mup_base_hidden",
                    " is set, but `", m.architecture, "` has a forward pass of its own");
  return OkStatus();
}

bool HasWeights(const ModelCard& card) {
  const StatusOr<StoredTensors> weights = ReadWeights(card.folder);
  return card.saved_files || !weights.ok() || !weights->empty();
}

}  // namespace

StatusOr<Model> ResolveModel(const ModelSettings& settings) {
  LS_ASSIGN(ModelCard card, settings.saved_files
                                ? ModelOfFiles(settings.saved_files, "the checkpoint's config.json")
                                : FindModel(settings.from));
  ModelSpec spec = *card.spec;
  OverrideFrame(settings, spec);
  if (spec.hidden > kernels::kMaxNormWidth)
    return BadInput("model.hidden (", spec.hidden, ") is above the limit of ",
                    kernels::kMaxNormWidth);
  LS_TRY(PlaceExperts(
      settings, [&] { return HasWeights(card); }, spec));
  for (auto& [name, part] : spec.parts) LS_TRY(part->Override(settings, card.spec->hidden, spec));
  LS_TRY(RefuseIdleKeys(settings, spec));
  LS_TRY(ChooseFamily(spec));

  card.lora = settings.lora;
  if (card.saved_files && card.saved_files->contains(kBaseFile)) {
    LS_ASSIGN(const BaseRecord base, BaseRecord::Of(*card.saved_files, "the checkpoint"));
    card.folder = base.folder;
  }
  LS_ASSIGN(card.teacher, ResolveTeacher(settings.distill, spec));
  LS_ASSIGN(Model model, BuildModel(card, spec));
  if (card.lora.rank > 0) LS_TRY(CheckLoraTargets(card.lora, model.graph->tensors));
  return model;
}

}  // namespace lockstep
