#include "tests/support/draws.h"

#include <cstdlib>

#include "tests/support/dice.h"
#include "tests/support/jobs.h"

namespace lockstep::test {
namespace {

// `<<` is evaluated from left to right, so the draws come in one order with every compiler.
std::string DrawModel(Dice& dice, int data_ranks) {
  const std::string from =
      dice.OneOf({"gpt2-124m", "tiny", "llama3-8b", "qwen2.5-0.5b", "qwen3-0.6b"});
  const bool gpt2 = from == "gpt2-124m";
  const int kv_heads = dice.OneOf({1, 2, 3, 4, 6});
  const int heads = kv_heads * (gpt2 ? 1 : dice.Between(1, 4));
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
        << " run.seed=" << dice.Between(0, 9999);
  return words.str();
}

// For half of the models that can have them.
std::string DrawExperts(Dice& dice, const std::string& model) {
  if (model.find("gpt2") != std::string::npos || dice.Between(0, 1) == 0) return "";
  const int experts = dice.OneOf({2, 3, 4, 6, 12});
  std::ostringstream words;
  words << " model.experts=" << experts << " model.top_k=" << dice.Between(1, std::min(experts, 4))
        << " model.expert_ffn=" << dice.Between(5, 24)
        << " model.shared_experts=" << dice.OneOf({0, 0, 1, 2})
        << " model.dense_layers=" << dice.OneOf({0, 0, 1})
        << " model.router=" << dice.OneOf({"softmax", "sigmoid"})
        << " model.capacity_factor=" << dice.OneOf({0.0, 0.0, 0.8, 1.25})
        << " model.router_aux_loss_coef=" << dice.OneOf({0.0, 0.1, 1.0})
        << " model.router_z_loss_coef=" << dice.OneOf({0.0, 0.1})
        << " model.router_bias_rate=" << dice.OneOf({0.0, 0.01});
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

std::string DrawExpertLayout(Dice& dice) {
  std::ostringstream words;
  words << " parallel.expert=" << dice.OneOf({1, 2, 2, 2, 3, 3, 4, 4, 6})
        << " parallel.expert_tensor=" << dice.OneOf({1, 1, 2, 2, 3})
        << " parallel.expert_slices=" << dice.Between(0, 3)
        << " memory.expert_rows=" << dice.OneOf({0.3, 1.0, 1.5, 9.0});
  return words.str();
}

std::string DrawLayout(Dice& dice, const Mesh& mesh) {
  const std::string schedule = dice.OneOf({"gpipe", "1f1b", "interleaved", "zero-bubble"});
  std::ostringstream words;
  words << "parallel.tensor=" << mesh.tensor << " parallel.context=" << mesh.context
        << " parallel.pipeline=" << mesh.pipeline << " parallel.schedule=" << schedule
        << " parallel.chunks=" << (schedule == "interleaved" ? dice.Between(2, 3) : 1)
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
  while (true) {
    Draw draw = {DrawModel(dice, mesh.data)};
    draw.model += DrawExperts(dice, draw.model);
    draw.model += DrawRecipe(dice);
    if (Complete(dice, mesh, draw)) return draw;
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
