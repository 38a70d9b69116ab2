#include "model/feed_forward/moe.h"

#include <algorithm>

#include "graph/ops/linear.h"
#include "graph/ops/pointwise.h"
#include "model/feed_forward/mlp.h"

namespace lockstep {
namespace {

constexpr double kBalanceWeightOfNewExperts = 0.01;  // as in the Switch Transformer
constexpr int64_t kMaxExpertsInAll = 1 << 16;

bool ConcernsExperts(const ModelSettings& s) {
  const double rates = s.capacity_factor + s.router_aux_loss_coef.value_or(0) +
                       s.router_z_loss_coef + s.router_bias_rate;
  return rates != 0 ||
         s.top_k + s.expert_ffn + s.expert_groups + s.top_groups + s.shared_experts.value_or(0) !=
             0 ||
         s.router != RouterScore::kAuto || s.router_bias;
}

Status CheckGroups(const RoutingOptions& r) {
  const int64_t size = r.experts / r.groups;
  if (r.top_groups == r.groups) return OkStatus();
  if (r.top_groups < r.groups && r.experts % r.groups == 0 && size >= 2 &&
      r.top_k <= r.top_groups * size)
    return OkStatus();
  return BadInput("model.expert_groups (", r.groups, ") must divide model.experts (", r.experts,
                  ") into groups of 2 or more, and model.top_groups (", r.top_groups,
                  ") of them must hold model.top_k (", r.top_k, ") experts");
}

}  // namespace

Value MoeSpec::Routed(const Builder& b, Value x, const ModelSpec& model) const {
  if (latent == 0) return Moe(b, model.ToResidual(b), x, routing, experts);
  const LinearOptions options = {model.parts.Get<MlpSpec>(kMlp).bias};
  const Value narrow = Linear(b.Scope("fc1_latent_proj"), x, Axis::Plain(latent), options);
  return Linear(model.ToResidual(b.Scope("fc2_latent_proj")),
                Moe(b, b, narrow, routing, experts, x), x.axis(), options);
}

Value MoeSpec::Build(const Builder& b, Value x, const ModelSpec& model) const {
  const Value routed = Routed(b, x, model);
  if (SharedWidth() == 0) return routed;
  MlpSpec mlp = model.parts.Get<MlpSpec>(kMlp);
  mlp.width = SharedWidth();
  Value shared = mlp.Build(b.Scope(shared_scope), x, model);
  if (shared_gate) {
    const Builder gate = b.Scope(shared_scope + "_gate");
    shared =
        SigmoidGate(gate, shared, Linear(gate, x, Axis::Plain(1), {.use = LogicalTensor::kRouter}));
  }
  return Add(b, routed, shared);
}

Status MoeSpec::Override(const ModelSettings& s, int64_t /*hidden_before*/,
                         const ModelSpec& model) {
  RoutingOptions& r = routing;
  if (s.experts > 0) r.experts = s.experts;
  if (s.top_k > 0) r.top_k = s.top_k;
  if (s.expert_groups > 0) r.groups = s.expert_groups;
  r.top_groups = s.top_groups > 0 ? s.top_groups : std::min(r.top_groups, r.groups);
  int64_t& width = experts.width;
  if (s.expert_ffn > 0) width = s.expert_ffn;
  if (width == 0) width = s.ffn > 0 ? s.ffn : model.parts.Get<MlpSpec>(kMlp).width;
  shared_experts = s.shared_experts.value_or(shared_experts);
  if (s.shared_experts) shared_width = 0;
  if (s.router != RouterScore::kAuto) r.sigmoid = s.router == RouterScore::kSigmoid;
  r.capacity_factor = s.capacity_factor;
  r.balance_weight = s.router_aux_loss_coef.value_or(r.balance_weight);
  r.z_weight = s.router_z_loss_coef;
  r.bias_rate = s.router_bias_rate;
  r.biased = r.biased || s.router_bias || r.bias_rate > 0;

  if (r.top_k > r.experts)
    return BadInput("model.top_k (", r.top_k, ") is more than model.experts (", r.experts, ")");
  LS_TRY(CheckGroups(r));
  const int64_t blocks = std::ranges::count_if(model.blocks, &BlockSpec::has_experts);
  if (r.experts * blocks > kMaxExpertsInAll) {
    return BadInput("model.experts (", r.experts, ") x ", blocks, " layers is above the limit of ",
                    kMaxExpertsInAll);
  }
  return OkStatus();
}

void MoeSpec::Describe(const ModelSpec& model, Traits& traits) const {
  traits.Add("model.experts", routing.experts);
  traits.Add("model.top_k", routing.top_k);
  traits.Add("model.expert_ffn", experts.width);
  traits.Add("model.shared_experts",
             static_cast<double>(SharedWidth()) / static_cast<double>(experts.width));
  if (shared_gate && SharedWidth() > 0) traits.Add("shared expert's gate", true);
  if (experts.ungated) traits.Add("ungated experts", true);
  if (latent > 0) traits.Add("moe_latent_size", latent);
  if (experts.clamped)
    traits.Add("clamped SwiGLU", Cat(experts.clamped->alpha, "/", experts.clamped->limit));
  if (routing.top_groups < routing.groups) {
    traits.Add("model.expert_groups", routing.groups);
    traits.Add("model.top_groups", routing.top_groups);
  }
  traits.Add("routed_scaling_factor", routing.scale);
  traits.Add("model.router", routing.sigmoid ? "sigmoid" : "softmax");
  traits.Add("norm_topk_prob", routing.normalize);
  traits.Add("model.router_bias", routing.biased);
  if (SharedWidth() > 0) traits.Add("mlp_bias", model.parts.Get<MlpSpec>(kMlp).bias);
  traits.Add("model.router_aux_loss_coef", routing.balance_weight, Traits::kOnTraining);
}

Status PlaceExperts(const ModelSettings& s, const std::function<bool()>& has_weights,
                    ModelSpec& m) {
  const bool is_new = !m.parts.Has(kMoe);
  if (is_new && s.experts == 0) {
    if (!ConcernsExperts(s)) return OkStatus();
    return BadInput(
        "settings for experts or a router are given, but the model has none; set model.experts");
  }
  RoutingOptions& routing = MoeOf(m).routing;
  if (is_new) routing.balance_weight = kBalanceWeightOfNewExperts;
  // One score over its own sum is always 1, and the router would never learn. So a single expert is
  // weighted by its score, as in the Switch Transformer. Weights that were trained with one keep
  // their rule.
  const int64_t top_k = s.top_k > 0 ? s.top_k : routing.top_k;
  if (top_k == 1 && (routing.top_k != 1 || !has_weights())) routing.normalize = false;
  for (BlockSpec& block : m.blocks) {
    if (block.feed_forward.exists() && (is_new || s.dense_layers))
      block.feed_forward.part = block.index < s.dense_layers.value_or(0) ? kMlp : kMoe;
  }
  return OkStatus();
}

}  // namespace lockstep
