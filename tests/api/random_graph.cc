#include "tests/api/random_graph.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/text.h"
#include "tests/support/dice.h"

namespace lockstep::test {
namespace {

using api::Width;
using enum api::Width;

// Draws calls one after another. An operand is most often the newest value, so that kernels which
// fuse become neighbours, and else any that the builder's rules allow.
class Drawer {
 public:
  Drawer(Dice& dice, RandomGraph& graph) : dice_(dice), g_(graph) {}

  void Run() {
    for (int embeddings = dice_.OneOf({1, 1, 2}); embeddings > 0; --embeddings)
      Append({.kind = Call::kEmbed, .table = Table()}, {kHidden}, 0.25);
    for (layer_ = 0; layer_ <= g_.shape.layers + 1; ++layer_) {
      const bool block = layer_ > 0 && layer_ <= g_.shape.layers;
      const int count = block ? dice_.Between(1, 6) : dice_.OneOf({0, 0, 1, 2});
      const int with_experts = block && g_.experts ? dice_.Between(0, count - 1) : -1;
      for (int i = 0; i < count; ++i) {
        AnyCall();
        if (i == with_experts) Experts(Pick(kHidden));
      }
      g_.results.push_back(UseTheRest());
    }
    --layer_;
    Append({.kind = Call::kLoss, .inputs = {g_.results.back()}, .table = Table()}, {}, 0);
  }

 private:
  struct Value {
    int layer = 0;
    double size = 0;  // a guess at its root mean square
    bool used = false;
  };

  void AnyCall() {
    const Width any = dice_.OneOf({kHidden, kHidden, kHidden, kFfn, kFfn, kHeads, kKvHeads});
    const Width heads = dice_.OneOf({kHeads, kKvHeads});
    switch (dice_.Between(0, 13)) {
      case 0:
        Linear(Pick(kHidden), {any});
        break;
      case 1:
        ToHidden(Pick(dice_.OneOf({kHeads, kFfn})));
        break;
      case 2:
        Linear(Pick(kHidden), {heads, dice_.OneOf({kFfn, kHeads, kKvHeads})});
        break;
      case 3:
        Norm(Pick(dice_.OneOf({kHidden, kHidden, heads})));
        break;
      case 4:
        Unary(Call::kDropout, Pick(kHidden));
        break;
      case 5:
        Rope(Pick(heads));
        break;
      case 6:
        Unary(Call::kGelu, Pick(any));
        break;
      case 7:
      case 8:
        Binary(dice_.OneOf({Call::kAdd, Call::kAdd, Call::kSwiGlu}), any);
        break;
      case 9:
        AttendTo(Pick(kKvHeads));
        break;
      case 10:
        SelfAttention();
        break;
      case 11:
        Norm(Binary(Call::kAdd, kHidden));
        break;
      default:
        Mlp();
    }
  }

  void Mlp() {
    const int x = dice_.OneIn(2) ? Norm(Pick(kHidden)) : Pick(kHidden);
    int y = 0;
    if (dice_.OneIn(2)) {
      y = Unary(Call::kGelu, Linear(x, {kFfn}));
    } else {
      const int gate = Linear(x, {kFfn, kFfn});
      y = Append({.kind = Call::kSwiGlu, .inputs = {gate, gate + 1}}, {kFfn}, 0.6);
    }
    ToHidden(dice_.OneIn(3) ? Add(y, Pick(kFfn)) : y);
  }

  void SelfAttention() {
    const int first = Linear(Pick(kHidden), {kHeads, kKvHeads, kKvHeads});
    std::vector inputs = {first, first + 1, first + 2};
    for (int i = 0; i < 2; ++i) {
      if (!dice_.OneIn(4)) inputs[i] = Rope(inputs[i]);
    }
    Append({.kind = Call::kAttention, .inputs = inputs}, {kHeads}, 0.5);
  }

  // With `kv` as the keys or the values, or both.
  int AttendTo(int kv) {
    std::vector inputs = {Pick(kHeads), kv, kv};
    inputs[dice_.Between(1, 2)] = Pick(kKvHeads);
    return Append({.kind = Call::kAttention, .inputs = inputs}, {kHeads}, values_[inputs[2]].size);
  }

  // Sums the values that nothing uses. Some of this layer's are left for the next.
  int UseTheRest() {
    int sum = -1;
    for (int v = static_cast<int>(values_.size()) - 1; v >= 0; --v) {
      const bool may_wait = sum >= 0 && values_[v].layer == layer_ && layer_ <= g_.shape.layers;
      if (values_[v].used || (may_wait && dice_.OneIn(3))) continue;
      const int term = g_.widths[v] == kHidden ? v : ToHidden(v);
      sum = sum < 0 ? term : Add(sum, term);
      values_[sum].used = true;
    }
    values_[sum].used = false;
    return sum;
  }

  int Pick(Width width) {
    const bool from_afar = dice_.OneIn(4);
    std::vector<int> visible;
    for (int v = 0; v < std::ssize(values_); ++v) {
      if (g_.widths[v] == width && (values_[v].layer + 1 >= layer_ || from_afar))
        visible.push_back(v);
    }
    if (visible.empty()) return Linear(Pick(kHidden), {width});
    const int last = static_cast<int>(visible.size()) - 1;
    return visible[dice_.OneIn(2) ? last : dice_.Between(0, last)];
  }

  int ToHidden(int x) { return Linear(g_.widths[x] == kKvHeads ? AttendTo(x) : x, {kHidden}); }

  int Linear(int x, const std::vector<Width>& to) {
    const int first = Append({.kind = Call::kLinear, .inputs = {x}, .bias = dice_.OneIn(2)}, to, 1);
    const Call& call = g_.calls.back();
    for (size_t i = 0; i < to.size(); ++i) {
      WeightFor(x, call.PathOf(i) + ".weight", g_.SizeOf(to[i]));
      if (call.bias) Weight(call.PathOf(i) + ".bias", g_.SizeOf(to[i]), 1, 0.25);
    }
    return first;
  }

  int Norm(int x) {
    const bool whole = g_.widths[x] == kHidden;
    const Call::Kind kind = whole && dice_.OneIn(2) ? Call::kLayerNorm : Call::kRmsNorm;
    const int y = Append({.kind = kind, .inputs = {x}}, {g_.widths[x]}, 1);
    const std::string& path = g_.calls.back().path;
    const int64_t width = whole ? g_.shape.hidden : g_.shape.head_dim;
    for (double& w : (g_.weights[path + ".weight"] = Matrix(width, 1)).values)
      w = dice_.Between(4, 12) / 8.0;
    if (kind == Call::kLayerNorm) Weight(path + ".bias", width, 1, 0.25);
    return y;
  }

  void Experts(int x) {
    Append({.kind = Call::kExperts, .inputs = {x}}, {kHidden}, 0.5);
    const std::string path = g_.calls.back().path + ".block_sparse_moe.";
    const int64_t ffn = g_.shape.ffn;
    WeightFor(x, path + "gate.weight", RandomGraph::kExperts);
    for (int e = 0; e < RandomGraph::kExperts; ++e) {
      WeightFor(x, Cat(path, "experts.", e, ".w1.weight"), ffn);
      WeightFor(x, Cat(path, "experts.", e, ".w3.weight"), ffn);
      Weight(Cat(path, "experts.", e, ".w2.weight"), g_.shape.hidden, ffn, 1 / std::sqrt(ffn));
    }
  }

  int Rope(int x) {
    return Append({.kind = Call::kRope, .inputs = {x}, .theta = dice_.OneIn(5) ? 1e2 : 1e4},
                  {g_.widths[x]}, values_[x].size);
  }

  int Unary(Call::Kind kind, int x) {
    return Append({.kind = kind, .inputs = {x}}, {g_.widths[x]}, values_[x].size);
  }

  int Add(int a, int b) {
    if (dice_.OneIn(2)) std::swap(a, b);
    return Append({.kind = Call::kAdd, .inputs = {a, b}}, {g_.widths[a]},
                  std::hypot(values_[a].size, values_[b].size));
  }

  int Binary(Call::Kind kind, Width width) {
    const int a = Pick(width);
    const int b = Pick(width);
    if (kind == Call::kAdd) return Add(a, b);
    return Append({.kind = kind, .inputs = {a, b}}, {width},
                  0.6 * values_[a].size * values_[b].size);
  }

  // One of two, so that embeddings and the head often share one.
  std::string Table() {
    const std::string name = dice_.OneOf({"words", "others"});
    if (!g_.weights.contains(name + ".weight"))
      Weight(name + ".weight", g_.shape.vocab, g_.shape.hidden, 0.125);
    return name;
  }

  // A matrix that takes x to values of about 1.
  void WeightFor(int x, const std::string& name, int64_t rows) {
    const int64_t cols = g_.SizeOf(g_.widths[x]);
    Weight(name, rows, cols, 1 / (values_[x].size * std::sqrt(cols)));
  }

  // Of whole numbers from -7 to 7, times a power of two.
  void Weight(const std::string& name, int64_t rows, int64_t cols, double stddev) {
    const double unit = std::exp2(std::round(std::log2(stddev / 4.3)));
    for (double& w : (g_.weights[name] = Matrix(rows, cols)).values)
      w = unit * dice_.Between(-7, 7);
  }

  // Returns the first output.
  int Append(Call call, const std::vector<Width>& outputs, double size) {
    const bool block = layer_ > 0 && layer_ <= g_.shape.layers;
    call.layer = layer_;
    call.name = Cat("c", g_.calls.size());
    call.path = block ? Cat("blocks.", layer_ - 1, ".", call.name) : call.name;
    for (const int input : call.inputs) values_[input].used = true;
    const auto first = static_cast<int>(values_.size());
    for (const Width width : outputs) {
      call.outputs.push_back(static_cast<int>(values_.size()));
      values_.push_back({layer_, size});
      g_.widths.push_back(width);
    }
    // Without a rate, dropout is its input, and no value of this layer.
    if (call.kind == Call::kDropout && g_.dropout == 0) call.kind = Call::kGelu;
    g_.calls.push_back(std::move(call));
    return first;
  }

  Dice& dice_;
  RandomGraph& g_;
  int layer_ = 0;
  std::vector<Value> values_;
};

// Makes a graph's calls through the public header.
class Player {
 public:
  Player(const RandomGraph& graph, const api::Scope& root) : g_(graph), root_(root) {}

  void Run() {
    int layer = 0;
    root_["blocks"].Blocks(Layer(root_, layer),
                           [&](const api::Scope& s, api::Value) { return Layer(s, ++layer); });
    Layer(root_, ++layer);
  }

 private:
  api::Value Layer(const api::Scope& scope, int layer) {
    for (const Call& call : g_.calls) {
      if (call.layer != layer) continue;
      const std::vector<api::Value> outputs = Make(scope[call.name], call);
      values_.insert(values_.end(), outputs.begin(), outputs.end());
    }
    return values_[g_.results[layer]];
  }

  std::vector<api::Value> Make(const api::Scope& s, const Call& call) {
    const auto in = [&](int i) { return values_[call.inputs[i]]; };
    switch (call.kind) {
      case Call::kEmbed:
        return {s.Embed(Table(call.table))};
      case Call::kLinear:
        return Linear(s, call, in(0));
      case Call::kRmsNorm:
        return {s.RmsNorm(in(0))};
      case Call::kLayerNorm:
        return {s.LayerNorm(in(0))};
      case Call::kDropout:
        return {s.Dropout(in(0))};
      case Call::kRope:
        return {s.Rope(in(0), call.theta)};
      case Call::kAttention:
        return {s.Attention(in(0), in(1), in(2))};
      case Call::kAdd:
        return {s.Add(in(0), in(1))};
      case Call::kGelu:
        return {s.Gelu(in(0))};
      case Call::kSwiGlu:
        return {s.SwiGlu(in(0), in(1))};
      case Call::kExperts:
        return {s.Experts(in(0))};
      case Call::kLoss:
        s.NextTokenLoss(Table(call.table), in(0));
    }
    return {};
  }

  std::vector<api::Value> Linear(const api::Scope& s, const Call& call, api::Value x) const {
    if (call.outputs.size() == 1) return {s.Linear(x, g_.widths[call.outputs[0]], call.bias)};
    std::vector<api::Projection> to;
    to.reserve(call.outputs.size());
    for (const int output : call.outputs) to.push_back({Cat("p", to.size()), g_.widths[output]});
    return s.Linear(x, to, call.bias);
  }

  api::Table Table(const std::string& name) {
    if (!tables_.contains(name)) tables_[name] = root_[name].NewTable();
    return tables_[name];
  }

  const RandomGraph& g_;
  const api::Scope& root_;
  std::vector<api::Value> values_;
  std::map<std::string, api::Table> tables_;
};

}  // namespace

RandomGraph RandomGraph::Draw(uint64_t seed, Sizes sizes, int64_t sequences) {
  Dice dice(seed);
  const bool wide = sizes == kWide;
  RandomGraph g;
  g.shape = {.layers = dice.Between(1, 3),
             .hidden = wide ? dice.OneOf({64, 128, 256}) : dice.OneOf({8, 10, 16}),
             .heads = wide ? 2 : dice.OneOf({2, 4}),
             .kv_heads = dice.OneOf({1, 2}),
             .head_dim = wide ? dice.OneOf({64, 64, 128}) : dice.OneOf({4, 8}),
             .ffn = wide ? dice.OneOf({128, 208, 400}) : dice.OneOf({8, 14, 16}),
             .vocab = wide ? dice.OneOf({100, 250}) : dice.OneOf({11, 16})};
  g.seq_len = wide ? 128 : 8;
  g.dropout = dice.OneIn(wide ? 8 : 3) ? 0.25 : 0;
  g.experts = dice.OneIn(4);
  g.capacity_factor = g.experts && dice.OneIn(2) ? 1 : 0;
  Drawer(dice, g).Run();

  const int last_id = static_cast<int>(g.shape.vocab) - 1;
  for (int64_t i = 0; i < sequences * g.seq_len; ++i) {
    g.batch.ids.push_back(dice.OneIn(8) ? kPaddingId : dice.Between(1, last_id));
    g.batch.targets.push_back(dice.OneIn(8) ? -1 : dice.Between(1, last_id));
  }
  return g;
}

std::string RandomGraph::Register() const {
  api::Register("drawn", shape, [graph = *this](const api::Scope& s) { Player(graph, s).Run(); });
  std::string words =
      Cat("model.from=drawn model.layers=0 model.hidden=0 model.ffn=0 model.vocab=0",
          " model.head_dim=", shape.head_dim, " model.dropout=", dropout, " data.seq_len=", seq_len,
          " data.global_batch=", std::ssize(batch.ids) / seq_len, " data.ignore_ids=", kPaddingId);
  if (!experts) return words;
  return Cat(words, " model.experts=", kExperts, " model.top_k=", kTopK,
             " model.router_aux_loss_coef=", kBalanceWeight, " model.router_z_loss_coef=", kZWeight,
             " model.capacity_factor=", capacity_factor);
}

std::string RandomGraph::Describe() const {
  constexpr std::array kNames = {"Embed",     "Linear", "RmsNorm", "LayerNorm", "Dropout", "Rope",
                                 "Attention", "Add",    "Gelu",    "SwiGlu",    "Experts", "Loss"};
  std::string text;
  for (const Call& call : calls) {
    text += Cat(call.path, ": ", Join(call.outputs), " = ", kNames[call.kind], "(",
                Join(call.inputs), ") ", call.table, "\n");
  }
  return text;
}

int64_t RandomGraph::SizeOf(api::Width width) const {
  if (width == kHeads) return shape.heads * shape.head_dim;
  if (width == kKvHeads) return shape.kv_heads * shape.head_dim;
  return width == kFfn ? shape.ffn : shape.hidden;
}

}  // namespace lockstep::test
