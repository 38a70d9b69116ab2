#include "model/sizes.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <vector>

#include "kernels/norm.h"
#include "model/feed_forward/mlp.h"
#include "model/feed_forward/moe.h"
#include "model/hf/hf_weights.h"
#include "model/mixers/attention.h"
#include "model/mixers/latent_attention.h"
#include "model/mixers/linear_attention.h"

namespace lockstep {
namespace {

// How far, as a factor, a size or a number of key-value heads may be from the one that is wanted.
constexpr double kFurthestFactor = 1.5;

double LogDistance(double a, double b) { return std::abs(std::log(a / b)); }

double Times(int64_t size, double factor) { return static_cast<double>(size) * factor; }

// The nearest width whose share on each of `ways` ranks suits the GEMMs' tiles: a multiple of 128,
// or for narrow ones of a power of two that is within an eighth of the share, and at least 16.
int64_t TiledWidth(double width, int64_t ways = 1) {
  const auto eighth = static_cast<uint64_t>(width / static_cast<double>(8 * ways));
  const int64_t unit =
      ways * std::clamp<int64_t>(static_cast<int64_t>(std::bit_floor(eighth)), 16, 128);
  return unit * std::max<int64_t>(std::llround(width / static_cast<double>(unit)), 1);
}

// The divisor of `heads` that is nearest to `wanted`, among those that the layouts can split.
int64_t KvHeadsNear(double wanted, int64_t heads, const ShapeSplits& splits) {
  int64_t best = 1;
  for (int64_t count = 2; count <= heads; ++count) {
    const auto suits = [&](int64_t ways) { return count % ways == 0 || ways % count == 0; };
    if (heads % count == 0 && std::ranges::all_of(splits.heads, suits) &&
        LogDistance(static_cast<double>(count), wanted) <
            LogDistance(static_cast<double>(best), wanted))
      best = count;
  }
  return best;
}

int64_t UnitOfHeads(const ShapeSplits& splits) {
  return std::reduce(splits.heads.begin(), splits.heads.end(), int64_t{1},
                     std::lcm<int64_t, int64_t>);
}

// The rising numbers of heads that a size may have: the layouts' multiples, by factors of four
// significant bits, that can be grouped about as the recipe's are.
std::vector<int64_t> HeadCounts(const ModelSpec& m, const ShapeSplits& splits) {
  const int64_t unit = UnitOfHeads(splits);
  const auto can_group = [&](int64_t heads) {
    if (m.parts.Has(kLatentAttention)) return true;
    const auto& attention = m.parts.Get<AttentionSpec>(kFullAttention);
    const double wanted = std::max(
        static_cast<double>(heads * attention.kv_heads) / static_cast<double>(attention.heads),
        1.0);
    return LogDistance(static_cast<double>(KvHeadsNear(wanted, heads, splits)), wanted) <=
           std::log(kFurthestFactor);
  };
  std::vector<int64_t> counts;
  for (uint64_t factor = 1;; factor += std::max<uint64_t>(std::bit_floor(factor) / 8, 1)) {
    const int64_t heads = unit * static_cast<int64_t>(factor);
    if (heads < 1 || heads > kernels::kMaxNormWidth) return counts;
    if (can_group(heads)) counts.push_back(heads);
  }
}

// Sets the heads, the latents and the hidden size. Returns the factor by which the widths scale.
double ScaleAttention(const ModelSpec& m, int64_t heads, const ShapeSplits& splits,
                      ModelSettings& s) {
  s.heads = heads;
  if (m.parts.Has(kLatentAttention)) {
    const auto& latent = m.parts.Get<LatentAttentionSpec>(kLatentAttention);
    const double factor = static_cast<double>(heads) / static_cast<double>(latent.heads);
    s.hidden = TiledWidth(Times(m.hidden, factor));
    s.kv_heads = 0;
    s.kv_latent = TiledWidth(Times(latent.kv_latent, factor));
    if (latent.q_latent > 0) s.q_latent = TiledWidth(Times(latent.q_latent, factor));
    return factor;
  }
  const auto& attention = m.parts.Get<AttentionSpec>(kFullAttention);
  const double factor = static_cast<double>(heads) / static_cast<double>(attention.heads);
  const bool heads_fill_width = attention.heads * attention.head_dim == m.hidden;
  s.hidden = heads_fill_width ? heads * attention.head_dim : TiledWidth(Times(m.hidden, factor));
  s.kv_heads = KvHeadsNear(Times(attention.kv_heads, factor), heads, splits);
  s.head_dim = attention.head_dim;
  return factor;
}

// The key heads scale, and each keeps its value heads.
void ScaleLinearAttention(const LinearAttentionSpec& linear, double factor,
                          const ShapeSplits& splits, ModelSettings& s) {
  const int64_t unit = UnitOfHeads(splits);
  const double units = Times(linear.key_heads, factor) / static_cast<double>(unit);
  s.linear_key_heads = unit * std::max<int64_t>(std::llround(units), 1);
  s.linear_heads = s.linear_key_heads * (linear.heads / linear.key_heads);
}

ModelSettings ShapeWithHeads(ModelSettings s, const ModelSpec& m, int64_t heads,
                             const ShapeSplits& splits) {
  const double factor = ScaleAttention(m, heads, splits, s);
  if (const LinearAttentionSpec* linear = LinearAttentionOf(m))
    ScaleLinearAttention(*linear, factor, splits, s);
  const auto depth = [&](int64_t blocks) {
    return std::max<int64_t>(std::llround(Times(blocks, std::sqrt(factor))), 1);
  };
  s.layers = std::max(depth(std::ssize(m.blocks)), splits.chunks);
  const auto is_dense = [](const BlockSpec& block) { return block.feed_forward.part == kMlp; };
  const int64_t dense = std::ranges::count_if(m.blocks, is_dense);
  if (dense > 0) s.ffn = TiledWidth(Times(m.parts.Get<MlpSpec>(kMlp).width, factor), splits.ffn);
  if (std::ranges::none_of(m.blocks, &BlockSpec::has_experts)) return s;

  const auto& moe = m.parts.Get<MoeSpec>(kMoe);
  s.expert_ffn = TiledWidth(Times(moe.experts.width, factor), splits.expert_ffn);
  // A shared expert that has a width of its own scales as that many experts.
  if (moe.shared_width > 0) s.shared_experts = CeilDiv(moe.shared_width, moe.experts.width);
  if (dense > 0 && std::ranges::is_partitioned(m.blocks, is_dense)) {
    s.dense_layers = depth(dense);
    s.layers = std::max(s.layers, *s.dense_layers + 1);
  }
  return s;
}

}  // namespace

ParameterCounts ParameterCounts::Of(const Model& model) {
  ParameterCounts counts;
  int64_t of_experts = 0;
  for (const LogicalTensor& tensor : model.graph->tensors) {
    if (tensor.owner == LogicalTensor::kTeacher) continue;
    counts.all += tensor.size();
    if (tensor.use != LogicalTensor::kEmbedding && tensor.use != LogicalTensor::kHead)
      counts.non_embedding += tensor.size();
    if (tensor.lives_with_experts()) of_experts += tensor.size();
  }
  counts.active = counts.all - of_experts;
  if (model.routers.empty()) return counts;
  const RoutingOptions& routing = model.routers[0].options;
  counts.active += of_experts / routing.experts * routing.top_k;
  return counts;
}

StatusOr<ModelSettings> ScaleToSize(const ModelSettings& recipe, double parameters,
                                    const ShapeSplits& splits) {
  LS_ASSIGN(const Model model, ResolveModel(recipe));
  LS_ASSIGN(const StoredTensors weights, ReadWeights(model.folder));
  if (!weights.empty())
    return BadInput(
        "model.from=", recipe.from,
        " has weights, which fit no other size; name a folder with only its config.json");
  const auto shape = [&](int64_t heads) {
    return ShapeWithHeads(recipe, *model.spec, heads, splits);
  };
  // A shape that is refused, as one past the limit of the hidden size is, counts as too large.
  const auto size = [&](int64_t heads) {
    const StatusOr<Model> scaled = ResolveModel(shape(heads));
    return scaled.ok() ? static_cast<double>(ParameterCounts::Of(*scaled).all) : INFINITY;
  };
  const std::vector<int64_t> counts = HeadCounts(*model.spec, splits);
  const auto above = std::ranges::lower_bound(counts, parameters, {}, size);
  if (above == counts.end())
    return BadInput(recipe.from, " has no shape so large that the layout can split");
  const double smaller = above == counts.begin() ? 0 : size(above[-1]);
  const double larger = size(*above);
  if (std::min(parameters / smaller, larger / parameters) <= kFurthestFactor)
    return shape(parameters / smaller < larger / parameters ? above[-1] : *above);
  LS_TRY(ResolveModel(shape(*above)).status());
  return BadInput(
      smaller > 0
          ? Cat("the nearest shapes of ", recipe.from, " have ", HumanCount(smaller), " and ")
          : Cat("the smallest shape of ", recipe.from, " has "),
      HumanCount(larger), " parameters; a recipe with more and narrower heads has finer steps");
}

}  // namespace lockstep
