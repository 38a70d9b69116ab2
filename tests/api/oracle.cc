#include "tests/api/oracle.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <deque>
#include <functional>
#include <numbers>
#include <numeric>
#include <ranges>
#include <utility>

#include "core/hash.h"
#include "core/text.h"
#include "kernels/random.h"
#include "tests/support/dice.h"

namespace lockstep::test {
namespace {

// y += factor · x
void Axpy(double factor, const double* x, double* y, int64_t n) {
  for (int64_t i = 0; i < n; ++i) y[i] += factor * x[i];
}

double Dot(const double* a, const double* b, int64_t n) {
  double even = 0;
  double odd = n % 2 == 1 ? a[n - 1] * b[n - 1] : 0;
  for (int64_t i = 0; i + 1 < n; i += 2) {
    even += a[i] * b[i];
    odd += a[i + 1] * b[i + 1];
  }
  return even + odd;
}

// In place. Returns the log-sum-exp.
double Softmax(double* x, int64_t n) {
  const double max = *std::max_element(x, x + n);
  double sum = 0;
  for (int64_t i = 0; i < n; ++i) sum += x[i] = std::exp(x[i] - max);
  for (int64_t i = 0; i < n; ++i) x[i] /= sum;
  return max + std::log(sum);
}

struct Variable {
  Matrix value;
  Matrix gradient;
};

// Reverse-mode differentiation: each operation computes its result, and leaves a function that
// adds to its operands' gradients.
class Oracle {
 public:
  Oracle(const RandomGraph& graph, const OracleOptions& options)
      : g_(graph),
        options_(options),
        tokens_(std::ssize(graph.batch.ids)),
        dice_(options.noise_seed.value_or(0)) {
    for (const auto& [name, w] : graph.weights) weights_[name] = {w, Matrix(w.rows, w.cols)};
  }

  OracleResult Run() && {
    for (const Call& call : g_.calls) {
      if (call.kind == Call::kLinear) {
        Linear(call);
      } else if (call.kind == Call::kLoss) {
        Loss(Project(In(call, 0), Weight(call.table)));
      } else {
        values_.push_back(&Rounded(Apply(call)));
      }
    }
    for (const auto& step : std::views::reverse(backward_)) step();
    for (auto& [name, weight] : weights_) result_.gradients[name] = std::move(weight.gradient);
    return std::move(result_);
  }

 private:
  Variable& Apply(const Call& call) {
    switch (call.kind) {
      case Call::kEmbed:
        return Embed(Weight(call.table));
      case Call::kRmsNorm:
        return Norm(In(call, 0), Weight(call.path), nullptr);
      case Call::kLayerNorm:
        return Norm(In(call, 0), Weight(call.path), &weights_.at(call.path + ".bias"));
      case Call::kDropout:
        return Dropout(In(call, 0), MaskOf(call));
      case Call::kRope:
        return Rope(In(call, 0), call.theta);
      case Call::kAttention:
        return Attention(In(call, 0), In(call, 1), In(call, 2), MaskOf(call));
      case Call::kAdd:
        return Add(In(call, 0), In(call, 1));
      case Call::kGelu:
        return Gelu(In(call, 0));
      case Call::kSwiGlu:
        return SwiGlu(In(call, 0), In(call, 1));
      default:
        return Experts(In(call, 0), call.path + ".block_sparse_moe");
    }
  }

  Variable& In(const Call& call, int i) { return *values_[call.inputs[i]]; }
  Variable& Weight(const std::string& path) { return weights_.at(path + ".weight"); }
  Variable& New(int64_t cols) {
    return variables_.emplace_back(Variable{Matrix(tokens_, cols), Matrix(tokens_, cols)});
  }
  int Sample(int64_t token) const { return static_cast<int>(token / g_.seq_len); }
  int Position(int64_t token) const { return static_cast<int>(token % g_.seq_len); }
  bool Counts(int64_t token) const { return g_.batch.ids[token] != RandomGraph::kPaddingId; }
  kernels::DropoutMask MaskOf(const Call& call) const {
    return {static_cast<float>(g_.dropout), Hash(call.path, 0)};
  }

  Variable& Rounded(Variable& x) {
    if (!options_.noise_seed) return x;
    const auto round = [this](Matrix& m) {
      for (double& value : m.values) value *= 1 + 0x1p-16 * dice_.Between(-200, 200);
    };
    round(x.value);
    backward_.emplace_back([&x, round] { round(x.gradient); });
    return x;
  }

  // f(i, a, b) gives element i of the result, and its derivatives by a and by b.
  template <class F>
  Variable& Elementwise(Variable& a, Variable& b, F f) {
    Variable& y = New(a.value.cols);
    for (size_t i = 0; i < y.value.values.size(); ++i)
      y.value.values[i] = f(i, a.value.values[i], b.value.values[i])[0];
    backward_.emplace_back([&a, &b, &y, f] {
      for (size_t i = 0; i < y.value.values.size(); ++i) {
        const std::array<double, 3> at = f(i, a.value.values[i], b.value.values[i]);
        a.gradient.values[i] += at[1] * y.gradient.values[i];
        b.gradient.values[i] += at[2] * y.gradient.values[i];
      }
    });
    return y;
  }

  Variable& Add(Variable& a, Variable& b) {
    return Elementwise(a, b, [](size_t, double x, double y) {
      return std::array{x + y, 1.0, 1.0};
    });
  }

  Variable& Gelu(Variable& a) {
    return Elementwise(a, a, [](size_t, double x, double) {
      const double c = std::sqrt(2 / std::numbers::pi);
      const double t = std::tanh(c * (x + 0.044715 * x * x * x));
      const double slope = (1 + t + x * (1 - t * t) * c * (1 + 3 * 0.044715 * x * x)) / 2;
      return std::array{x * (1 + t) / 2, slope, 0.0};
    });
  }

  Variable& SwiGlu(Variable& gate, Variable& up) {
    return Elementwise(gate, up, [](size_t, double x, double u) {
      const double s = 1 / (1 + std::exp(-x));
      return std::array{x * s * u, s * (1 + x * (1 - s)) * u, x * s};
    });
  }

  Variable& Dropout(Variable& a, kernels::DropoutMask mask) {
    return Elementwise(a, a, [this, mask, cols = a.value.cols](int64_t i, double x, double) {
      const double kept = mask.Factor(Sample(i / cols), Position(i / cols), 0, i % cols);
      return std::array{x * kept, kept, 0.0};
    });
  }

  Variable& Embed(Variable& table) {
    const int64_t n = table.value.cols;
    Variable& y = New(n);
    for (int64_t t = 0; t < tokens_; ++t) Axpy(1, table.value[g_.batch.ids[t]], y.value[t], n);
    backward_.emplace_back([this, &table, &y, n] {
      for (int64_t t = 0; t < tokens_; ++t)
        Axpy(1, y.gradient[t], table.gradient[g_.batch.ids[t]], n);
    });
    return y;
  }

  // x · wᵀ, with the columns from `first` on of `into` as the result, if that is given.
  Variable& Project(Variable& x, Variable& w, Variable* into = nullptr, int64_t first = 0) {
    Variable& y = into != nullptr ? *into : New(w.value.rows);
    const int64_t n = x.value.cols;
    for (int64_t t = 0; t < tokens_; ++t) {
      for (int64_t o = 0; o < w.value.rows; ++o)
        y.value[t][first + o] = Dot(x.value[t], w.value[o], n);
    }
    backward_.emplace_back([this, &x, &w, &y, n, first] {
      for (int64_t t = 0; t < tokens_; ++t) {
        for (int64_t o = 0; o < w.value.rows; ++o) {
          const double dy = y.gradient[t][first + o];
          if (dy == 0) continue;
          Axpy(dy, w.value[o], x.gradient[t], n);
          Axpy(dy, x.value[t], w.gradient[o], n);
        }
      }
    });
    return into != nullptr ? y : Rounded(y);
  }

  void TakeFp8Operand(const std::string& name, Matrix& own) {
    if (options_.fp8 == nullptr) return;
    result_.replaced[name] = own;
    for (size_t i = 0; const double value : options_.fp8->at(name).values) {
      if (!std::isnan(value)) own.values[i] = value;
      ++i;
    }
  }

  // A copy of x that is the operand `name`.x going forward.
  Variable& AsInput(Variable& x, const std::string& name) {
    Variable& copy = Rounded(Elementwise(x, x, [](size_t, double value, double) {
      return std::array{value, 1.0, 0.0};
    }));
    TakeFp8Operand(name + ".x", copy.value);
    return copy;
  }
  // Going backward, the gradient of y is the operand `name`.dy.
  Variable& AsResult(Variable& y, const std::string& name) {
    backward_.emplace_back([this, name, &y] { TakeFp8Operand(name + ".dy", y.gradient); });
    return y;
  }

  void Linear(const Call& call) {
    Variable& x = AsInput(In(call, 0), call.path);
    std::vector<int64_t> starts = {0};
    for (const int output : call.outputs)
      starts.push_back(starts.back() + g_.SizeOf(g_.widths[output]));
    Variable& all = New(starts.back());
    for (size_t i = 0; i < call.outputs.size(); ++i)
      Project(x, Weight(call.PathOf(i)), &all, starts[i]);
    AsResult(all, call.path);

    for (size_t i = 0; i < call.outputs.size(); ++i) {
      const int64_t first = starts[i];
      const int64_t n = starts[i + 1] - first;
      Variable* bias = call.bias ? &weights_.at(call.PathOf(i) + ".bias") : nullptr;
      Variable& y = New(n);
      for (int64_t t = 0; t < tokens_; ++t) {
        Axpy(1, all.value[t] + first, y.value[t], n);
        if (bias != nullptr) Axpy(1, bias->value[0], y.value[t], n);
      }
      backward_.emplace_back([this, &all, &y, bias, first, n] {
        for (int64_t t = 0; t < tokens_; ++t) {
          Axpy(1, y.gradient[t], all.gradient[t] + first, n);
          if (bias != nullptr) Axpy(1, y.gradient[t], bias->gradient[0], n);
        }
      });
      values_.push_back(&Rounded(y));
    }
  }

  // Of each run of columns as long as the weight. With a bias, it also takes away the mean.
  Variable& Norm(Variable& x, Variable& weight, Variable* bias) {
    const int64_t n = weight.value.rows;
    const auto mean = [n](const double* a) { return std::accumulate(a, a + n, 0.0) / n; };
    Variable& y = New(x.value.cols);
    std::vector<double> normed = x.value.values;
    std::vector<double> deviations;
    for (int64_t at = 0; at < std::ssize(normed); at += n) {
      double* run = &normed[at];
      const double centre = bias != nullptr ? mean(run) : 0;
      for (int64_t i = 0; i < n; ++i) run[i] -= centre;
      deviations.push_back(std::sqrt(Dot(run, run, n) / n + 1e-5));
      for (int64_t i = 0; i < n; ++i) {
        run[i] /= deviations.back();
        y.value.values[at + i] =
            run[i] * weight.value.values[i] + (bias != nullptr ? bias->value.values[i] : 0);
      }
    }
    backward_.emplace_back([&x, &weight, &y, bias, n, mean, normed, deviations] {
      std::vector<double> d(n);
      for (int64_t at = 0; at < std::ssize(normed); at += n) {
        const double* dy = &y.gradient.values[at];
        if (bias != nullptr) Axpy(1, dy, bias->gradient[0], n);
        for (int64_t i = 0; i < n; ++i) {
          weight.gradient.values[i] += dy[i] * normed[at + i];
          d[i] = dy[i] * weight.value.values[i];
        }
        const double centre = bias != nullptr ? mean(d.data()) : 0;
        const double along = Dot(d.data(), &normed[at], n) / n;
        for (int64_t i = 0; i < n; ++i)
          x.gradient.values[at + i] +=
              (d[i] - centre - along * normed[at + i]) / deviations[at / n];
      }
    });
    return y;
  }

  Variable& Rope(Variable& x, double theta) {
    const auto turn = [this, theta](const Matrix& from, Matrix& to, double direction) {
      const int64_t half = g_.shape.head_dim / 2;
      for (int64_t i = 0; i < half; ++i) {
        const double frequency = std::pow(theta, -static_cast<double>(i) / half);
        for (int64_t t = 0; t < tokens_; ++t) {
          const double cos = std::cos(Position(t) * frequency);
          const double sin = direction * std::sin(Position(t) * frequency);
          for (int64_t col = i; col < from.cols; col += 2 * half) {
            to[t][col] += from[t][col] * cos - from[t][col + half] * sin;
            to[t][col + half] += from[t][col + half] * cos + from[t][col] * sin;
          }
        }
      }
    };
    Variable& y = New(x.value.cols);
    turn(x.value, y.value, 1);
    backward_.emplace_back([&x, &y, turn] { turn(y.gradient, x.gradient, -1); });
    return y;
  }

  Variable& Attention(Variable& q, Variable& k, Variable& v, kernels::DropoutMask mask) {
    const int64_t n = g_.shape.head_dim;
    const double scale = 1 / std::sqrt(n);
    // Calls visit(query, key, the query's column, the key's, probability, dropout's factor).
    const auto for_each_pair = [this, &q, &k, mask, n, scale](const auto& visit) {
      std::vector<double> p(g_.seq_len);
      for (int head = 0; head < g_.shape.heads; ++head) {
        const int64_t col = head * n;
        const int64_t kv_col = head / (g_.shape.heads / g_.shape.kv_heads) * n;
        for (int64_t t = 0; t < tokens_; ++t) {
          const int64_t first = t - Position(t);
          for (int j = 0; j <= Position(t); ++j)
            p[j] = scale * Dot(q.value[t] + col, k.value[first + j] + kv_col, n);
          Softmax(p.data(), Position(t) + 1);
          for (int j = 0; j <= Position(t); ++j)
            visit(t, first + j, col, kv_col, p[j], mask.Factor(Sample(t), Position(t), head, j));
        }
      }
    };
    Variable& y = New(q.value.cols);
    for_each_pair([&](int64_t t, int64_t s, int64_t col, int64_t kv_col, double p, double kept) {
      Axpy(p * kept, v.value[s] + kv_col, y.value[t] + col, n);
    });
    backward_.emplace_back([&q, &k, &v, &y, for_each_pair, n, scale] {
      for_each_pair([&](int64_t t, int64_t s, int64_t col, int64_t kv_col, double p, double kept) {
        const double* dy = y.gradient[t] + col;
        const double dscore =
            scale * p * (kept * Dot(dy, v.value[s] + kv_col, n) - Dot(dy, y.value[t] + col, n));
        Axpy(p * kept, dy, v.gradient[s] + kv_col, n);
        Axpy(dscore, k.value[s] + kv_col, q.gradient[t] + col, n);
        Axpy(dscore, q.value[t] + col, k.gradient[s] + kv_col, n);
      });
    });
    return y;
  }

  static constexpr int kExperts = RandomGraph::kExperts;
  static constexpr double kEpsilon = 1e-20;  // in the sum of the chosen scores, as in DeepSeek-V3

  // All are [tokens, experts].
  struct Routing {
    Matrix chosen;  // 1 or 0
    Matrix kept;    // the same, without the choices past a capacity
    Matrix load;    // the expert's choices in the token's sequence, over its counted tokens
  };

  Routing Route(const std::string& path) {
    Routing r = {{tokens_, kExperts}, {tokens_, kExperts}, {tokens_, kExperts}};
    std::vector<double>& loads = result_.loads.emplace_back(kExperts);
    for (int64_t first = 0; first < tokens_; first += g_.seq_len) {
      const auto sequence = std::views::iota(first, first + g_.seq_len);
      double counted = 0;
      for (const int64_t t : sequence) counted += Counts(t) ? 1 : 0;
      const double capacity =
          g_.capacity_factor == 0
              ? INFINITY
              : std::ceil(g_.capacity_factor * RandomGraph::kTopK * counted / kExperts);
      std::array<double, kExperts> counts{};
      for (int choice = 0; choice < RandomGraph::kTopK; ++choice) {
        for (const int64_t t : sequence) {
          std::array<float, kExperts> merits{};
          for (int e = 0; e < kExperts; ++e) {
            if (r.chosen[t][e] == 0)
              merits[e] = Uniform(Philox(Hash(path, 0), Sample(t), Position(t), e, 0).word[0]);
          }
          const int64_t e = std::ranges::max_element(merits) - merits.begin();
          r.chosen[t][e] = 1;
          r.kept[t][e] = !Counts(t) || ++counts[e] <= capacity ? 1 : 0;
        }
      }
      Axpy(1, counts.data(), loads.data(), kExperts);
      for (const int64_t t : sequence) {
        if (Counts(t)) Axpy(1 / counted, counts.data(), r.load[t], kExperts);
      }
    }
    return r;
  }

  // The experts' weights for each token, with the router's two losses on the way back.
  Variable& Gate(Variable& logits, const Routing& r) {
    double share = 0;  // of a token in the means over tokens and routers
    for (int64_t t = 0; t < tokens_; ++t) share += Counts(t) ? g_.shape.layers : 0;
    share = 1 / share;
    Variable& y = New(kExperts);
    Matrix p = logits.value;
    for (int64_t t = 0; t < tokens_; ++t) {
      const double lse = Softmax(p[t], kExperts);
      const double sum = Dot(p[t], r.chosen[t], kExperts) + kEpsilon;
      for (int e = 0; e < kExperts; ++e) y.value[t][e] = r.kept[t][e] * p[t][e] / sum;
      if (!Counts(t)) continue;
      const double balance = kExperts * Dot(p[t], r.load[t], kExperts);
      result_.balance_loss += share * balance;
      result_.z_loss += share * lse * lse;
      for (int e = 0; e < kExperts; ++e) {
        logits.gradient[t][e] = share * p[t][e] *
                                (RandomGraph::kBalanceWeight * (kExperts * r.load[t][e] - balance) +
                                 RandomGraph::kZWeight * 2 * lse);
      }
    }
    backward_.emplace_back([this, &logits, &y, p, r] {
      for (int64_t t = 0; t < tokens_; ++t) {
        const double mean = Dot(y.gradient[t], y.value[t], kExperts);
        const double sum = Dot(p[t], r.chosen[t], kExperts) + kEpsilon;
        for (int e = 0; e < kExperts; ++e) {
          logits.gradient[t][e] +=
              y.value[t][e] * y.gradient[t][e] - r.chosen[t][e] * p[t][e] / sum * mean;
        }
      }
    });
    return y;
  }

  // Every expert sees every token, most with a weight of 0.
  Variable& Experts(Variable& x, const std::string& path) {
    Variable& weights = Gate(Project(x, Weight(path + ".gate")), Route(path));
    Variable* y = &New(x.value.cols);
    for (int e = 0; e < kExperts; ++e) {
      const std::string own = Cat(path, ".experts.", e, ".");
      Variable& in = AsInput(x, own + "in");
      Variable& gate = AsResult(Project(in, Weight(own + "w1")), own + "gate");
      Variable& up = AsResult(Project(in, Weight(own + "w3")), own + "up");
      Variable& hidden = AsInput(Weighted(SwiGlu(gate, up), weights, e), own + "out");
      y = &Add(*y, AsResult(Project(hidden, Weight(own + "w2")), own + "out"));
    }
    return *y;
  }

  // Each row of x times that row's weight for expert `e`.
  Variable& Weighted(Variable& x, Variable& weights, int e) {
    const int64_t n = x.value.cols;
    Variable& y = New(n);
    for (int64_t t = 0; t < tokens_; ++t) Axpy(weights.value[t][e], x.value[t], y.value[t], n);
    backward_.emplace_back([this, &weights, &x, &y, e, n] {
      for (int64_t t = 0; t < tokens_; ++t) {
        Axpy(weights.value[t][e], y.gradient[t], x.gradient[t], n);
        weights.gradient[t][e] = Dot(y.gradient[t], x.value[t], n);
      }
    });
    return y;
  }

  void Loss(Variable& logits) {
    const std::vector<int32_t>& targets = g_.batch.targets;
    const double share =
        1 / static_cast<double>(std::ranges::count_if(targets, [](int id) { return id >= 0; }));
    for (int64_t t = 0; t < tokens_; ++t) {
      if (targets[t] < 0) continue;
      double* p = logits.value[t];
      result_.loss -= share * p[targets[t]];
      result_.loss += share * Softmax(p, logits.value.cols);
      p[targets[t]] -= 1;
      Axpy(share, p, logits.gradient[t], logits.value.cols);
    }
  }

  const RandomGraph& g_;
  const OracleOptions& options_;
  int64_t tokens_;
  Dice dice_;
  std::map<std::string, Variable> weights_;
  std::deque<Variable> variables_;
  std::vector<Variable*> values_;  // by the graph's value
  std::vector<std::function<void()>> backward_;
  OracleResult result_;
};

}  // namespace

OracleResult RunOracle(const RandomGraph& graph, const OracleOptions& options) {
  return Oracle(graph, options).Run();
}

}  // namespace lockstep::test
