#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

// Lockstep's one installed header. A program describes an architecture's forward pass as for one
// device, registers it, and calls Main. Gradients, every kind of parallelism and checkpoints
// follow.
#pragma GCC visibility push(default)
namespace lockstep::api {

// The defaults of the settings model.layers, model.hidden and so on.
struct Shape {
  int64_t layers = 0;
  int64_t hidden = 0;
  int64_t heads = 0;
  int64_t kv_heads = 0;  // 0 is as many as heads
  int64_t head_dim = 0;  // 0 is hidden / heads
  int64_t ffn = 0;
  int64_t vocab = 0;
};

// What a value holds for each token. Tensor ranks split all but the first.
enum class Width : uint8_t { kHidden, kHeads, kKvHeads, kFfn };

struct Projection {
  std::string name;
  Width width = Width::kHidden;
};

// What files call an expert's three matrices.
struct ExpertNames {
  std::string gate = "gate_proj";
  std::string up = "up_proj";
  std::string down = "down_proj";
};

// Only a Scope makes a Value or a Table.
struct Value {
  int id = -1;
};
// A weight with a row for each id of the vocabulary. To embed and predict with one ties the two.
struct Table {
  int id = -1;
};

// A place in the model, such as "blocks.3.mlp", after which the weights made in it are named. A
// call that breaks its stated rule is refused before the first step, with that name.
class Scope {
 public:
  struct State;
  explicit Scope(std::shared_ptr<const State> state);

  Scope operator[](const std::string& name) const;
  // The same scope, with initial matrices `factor` times as large.
  Scope ScaleInit(float factor) const;
  // The same scope, for a projection into the residual stream, which model.init=scaled shrinks.
  Scope ToResidual() const;
  // The same scope, whose linears' weights lie in files as [in, out], as GPT-2's do.
  Scope Transposed() const;
  // The same scope, with other heads, kv_heads, head_dim or ffn. So blocks may differ in size.
  Scope WithShape(const Shape& shape) const;

  // The sizes, with the user's settings.
  Shape shape() const;
  // The index of the block that the scope is in, or -1.
  int64_t block() const;
  // A field of the model's config.json: a usual one, or one of its Family's defaults.
  double Number(const std::string& field) const;
  bool Flag(const std::string& field) const;
  std::string Text(const std::string& field) const;

  // A model embeds, goes through its blocks, and ends with the loss, once each. A value may be used
  // in any later block, and every value must be used.
  Table NewTable() const;
  Value Embed(Table table) const;
  // Learned positions, which limit data.seq_len.
  Value EmbedPositions(int64_t positions) const;
  Value Blocks(Value x, const std::function<Value(const Scope&, Value)>& block) const;
  void NextTokenLoss(Table table, Value x) const;

  // From kHidden to any width, or from kHeads or kFfn to kHidden.
  Value Linear(Value x, Width to, bool bias = false) const;
  // Several projections as one GEMM, all to kHidden or none. Neighbours of one name share a tensor.
  std::vector<Value> Linear(Value x, const std::vector<Projection>& to, bool bias = false) const;

  // Normalises kHidden, or each head.
  Value RmsNorm(Value x, float eps = 1e-5F) const;
  // Normalises kHidden.
  Value LayerNorm(Value x, float eps = 1e-5F) const;
  // Drops from kHidden at the rate of model.dropout, or if that is not set, at `rate` or not at
  // all. Each dropout needs a scope of its own.
  Value Dropout(Value x) const;
  Value Dropout(Value x, float rate) const;

  // Rotary positions on each head.
  Value Rope(Value x, double theta = 1e4) const;
  // Rotary positions with the base and scaling of config.json and model.rope_theta.
  Value ConfiguredRope(Value x) const;
  // Causal attention of kHeads to two of kKvHeads. A query sees `window` keys, ending with its own.
  Value Attention(Value q, Value k, Value v) const;
  Value Attention(Value q, Value k, Value v, int64_t window) const;

  // The operands of an elementwise call have one width.
  Value Add(Value a, Value b) const;
  Value Gelu(Value x) const;
  Value SwiGlu(Value gate, Value up) const;

  // Whether model.experts and model.dense_layers give this block experts. If so it must call
  // Experts once, which takes kHidden and gives it. With `names`, the weights lie in this very
  // scope.
  bool has_experts() const;
  Value Experts(Value x) const;
  Value Experts(Value x, const ExpertNames& names) const;

 private:
  std::shared_ptr<const State> state_;
};

// Makes `name` a value of model.from. `forward` may be called many times, from several threads.
void Register(const std::string& name, const Shape& defaults,
              std::function<void(const Scope&)> forward);

// A model_type of Hugging Face. Folders of that type then load as model.from, and runs export as
// one. Its config.json has Llama's fields for the sizes, the rotary positions and weight tying, and
// Qwen3-MoE's for experts.
struct Family {
  std::string model_type;
  std::string class_name;  // for the field `architectures`
  // A JSON object: the fields that a config.json may leave out. It also declares the family's own.
  std::string defaults = "{}";
  // The family's names for usual fields, such as {"hidden_size", "n_embd"}.
  std::map<std::string, std::string> renamed;
  // Further values of model.from, each with the fields of its config.json as JSON.
  std::map<std::string, std::string> presets;
  std::function<void(const Scope&)> forward;
};
void RegisterFamily(const Family& family);

// The lockstep command, with the architectures registered so far. Returns its exit status.
int Main(int argc, char** argv);

}  // namespace lockstep::api
#pragma GCC visibility pop
