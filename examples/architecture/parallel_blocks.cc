// A decoder whose attention and MLP read the same normalised input, as in GPT-J and PaLM, with
// normalised queries and keys. The program is the lockstep command with one more model:
//
//   mpirun -n 4 parallel_blocks train model.from=parallel-blocks data.train=synthetic
#include <lockstep/lockstep.h>

#include <cmath>

namespace {

using lockstep::api::Scope;
using lockstep::api::Table;
using lockstep::api::Value;
using lockstep::api::Width;

Value ToResidual(const Scope& s, Value x) {
  const float factor = 1 / std::sqrt(2 * static_cast<float>(s.shape().layers));
  return s.ScaleInit(factor).Linear(x, Width::kHidden);
}

Value Attention(const Scope& s, Value x) {
  const auto qkv =
      s.Linear(x, {{"q", Width::kHeads}, {"k", Width::kKvHeads}, {"v", Width::kKvHeads}});
  const Value q = s.Rope(s["q_norm"].RmsNorm(qkv[0]));
  const Value k = s.Rope(s["k_norm"].RmsNorm(qkv[1]));
  return ToResidual(s["out"], s.Attention(q, k, qkv[2]));
}

Value Mlp(const Scope& s, Value x) {
  if (s.has_experts()) return s.Experts(x);
  return ToResidual(s["down"], s.Gelu(s["up"].Linear(x, Width::kFfn, /*bias=*/true)));
}

Value Block(const Scope& s, Value x) {
  const Value normed = s["norm"].LayerNorm(x);
  const Value attended = Attention(s["attention"], normed);
  const Value both = s.Add(attended, Mlp(s["mlp"], normed));
  return s.Add(x, s.Dropout(both));
}

void Forward(const Scope& s) {
  const Table words = s["words"].NewTable();
  const Value x = s["blocks"].Blocks(s.Embed(words), Block);
  s.NextTokenLoss(words, s["norm"].LayerNorm(x));
}

}  // namespace

int main(int argc, char** argv) {
  lockstep::api::Register(
      "parallel-blocks",
      {.layers = 4, .hidden = 128, .heads = 4, .kv_heads = 2, .ffn = 512, .vocab = 256}, Forward);
  return lockstep::api::Main(argc, argv);
}
