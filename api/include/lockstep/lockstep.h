#pragma once

#include <cstdint>
#include <functional>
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

// Only a Scope makes these two.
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
  // With the user's settings.
  Shape shape() const;

  // A model embeds, goes through its blocks, and ends with the loss, once each. A block sees only
  // what the one before it made, and every value must be used.
  Table NewTable() const;
  Value Embed(Table table) const;
  Value Blocks(Value x, const std::function<Value(const Scope&, Value)>& block) const;
  void NextTokenLoss(Table table, Value x) const;

  // From kHidden to any width, or from kHeads or kFfn to kHidden.
  Value Linear(Value x, Width to, bool bias = false) const;
  // Several from kHidden to other widths, as one product.
  std::vector<Value> Linear(Value x, const std::vector<Projection>& to, bool bias = false) const;

  // Of kHidden, or of each head.
  Value RmsNorm(Value x, float eps = 1e-5F) const;
  // Of kHidden.
  Value LayerNorm(Value x, float eps = 1e-5F) const;
  // Of kHidden, at the rate of model.dropout. Each needs a scope of its own.
  Value Dropout(Value x) const;

  // Rotary positions on each head.
  Value Rope(Value x, double theta = 1e4) const;
  // Causal, of kHeads to two of kKvHeads.
  Value Attention(Value q, Value k, Value v) const;

  // The operands of these have one width.
  Value Add(Value a, Value b) const;
  Value Gelu(Value x) const;
  Value SwiGlu(Value gate, Value up) const;

  // Whether model.experts and model.dense_layers give this block experts. If so it must call
  // Experts once, which takes kHidden and gives it.
  bool has_experts() const;
  Value Experts(Value x) const;

 private:
  std::shared_ptr<const State> state_;
};

// Makes `name` a value of model.from. `forward` may be called many times, from several threads.
void Register(const std::string& name, const Shape& defaults,
              std::function<void(const Scope&)> forward);

// The lockstep command, with the architectures registered so far. Returns its exit status.
int Main(int argc, char** argv);

}  // namespace lockstep::api
#pragma GCC visibility pop
