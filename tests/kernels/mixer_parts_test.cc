// What a recurrent mixer runs around its recurrence. The gradients are checked against central
// differences of the forward formulas, in float64.
#include <cmath>

#include "kernels/copy_heads.h"
#include "kernels/decay_gates.h"
#include "kernels/gated_norm.h"
#include "kernels/short_conv.h"
#include "kernels/squared_relu.h"
#include "tests/kernels/kernel_test.h"

namespace lockstep::test {
namespace {

double Logistic(double x) { return 1 / (1 + std::exp(-x)); }

// The slope of loss() in one of the values that it reads.
double SlopeIn(double& value, const std::function<double()>& loss) {
  constexpr double kStep = 1e-5;
  const double kept = std::exchange(value, value + kStep);
  const double above = loss();
  value = kept - kStep;
  const double below = loss();
  value = kept;
  return (above - below) / (2 * kStep);
}

class MixerParts : public KernelTest {
 protected:
  // A GPU's threads share wide heads in ways that need a test, whose float64 takes long.
  static int64_t OnCudaOr(int64_t on_cuda, int64_t otherwise) {
    return std::get<0>(GetParam()) == DeviceKind::kCuda ? on_cuda : otherwise;
  }
  Array Like(const Array& t) { return t ? Blank(t.dtype, t.rows, t.cols) : Array(); }
  Array Dense(int64_t rows, int64_t cols, double scale = 1) {
    const Array values = Random(DType::kF32, rows, cols, scale);
    return Filled(
        dtype(), rows, cols, [&](auto i, auto j) { return values(i, j); }, /*dense=*/true);
  }
  // For each position, where the next document starts.
  Array Ends(int64_t sequences, int64_t length) {
    int64_t end = 0;
    return Filled(
        DType::kI32, sequences, length,
        [&](auto, auto at) {
          if (at == 0 || at == end) end = std::min(at + Between(1, 12), length);
          return end;
        },
        /*dense=*/true);
  }
  // The sums of the columns of `shares` must be these.
  void ExpectShares(const Array& shares, const Elements& expected) {
    const Array read = Read(shares);
    ExpectNear(Filled(DType::kF32, shares.cols, 1,
                      [&](auto col, auto) {
                        double sum = 0;
                        for (int64_t row = 0; row < read.rows; ++row) sum += read(row, col);
                        return sum;
                      }),
               expected, 4);
  }
};
LS_INSTANTIATE_KERNEL_SUITE(MixerParts);

struct ConvCase {
  double& Input(int64_t sequence, int64_t at, int64_t col) {
    return at >= 0 ? x.values[(sequence * length + at) * x.cols + col]
                   : halo.values[((sequence + 1) * (weight.cols - 1) + at) * x.cols + col];
  }
  double Activated(int64_t sequence, int64_t at, int64_t col) {
    double sum = bias ? bias(col) : 0;
    for (int64_t back = 0; back < weight.cols && back <= first + at; ++back) {
      if (ends && ends(sequence, first + at - back) <= static_cast<double>(first + at)) break;
      sum += weight(col, weight.cols - 1 - back) * Input(sequence, at - back, col);
    }
    return sum * Logistic(sum);
  }
  // The outputs of the head that has the column, or of the column alone without a norm.
  std::vector<double> Head(int64_t sequence, int64_t at, int64_t col) {
    if (head_dim == 0) return {Activated(sequence, at, col)};
    std::vector<double> head(head_dim);
    double squares = 1e-6;
    for (int i = 0; i < head_dim; ++i)
      squares += std::pow(head[i] = Activated(sequence, at, col - col % head_dim + i), 2);
    for (double& value : head) value *= kScale / std::sqrt(squares);
    return head;
  }
  // The part of the loss in that head, over some positions.
  double Loss(int64_t sequence, int64_t begin, int64_t end, int64_t col) {
    double loss = 0;
    for (int64_t at = std::max<int64_t>(begin, 0); at < std::min(end, length); ++at) {
      for (int64_t i = col - col % std::max(head_dim, 1); const double y : Head(sequence, at, col))
        loss += y * dy(sequence * length + at, i++);
    }
    return loss;
  }
  double InputGradient(int64_t sequence, int64_t at, int64_t col) {
    return SlopeIn(Input(sequence, at, col),
                   [&] { return Loss(sequence, at, at + weight.cols, col); });
  }
  double ParameterGradient(double& parameter, int64_t col) {
    return SlopeIn(parameter, [&] { return Loss(0, 0, length, col) + Loss(1, 0, length, col); });
  }

  static constexpr float kScale = 0.5;
  int64_t first = 0;
  int64_t length = 0;
  int head_dim = 0;
  Array x, halo, ends, weight, bias, dy;
};

TEST_P(MixerParts, ShortConvStaysWithinDocuments) {
  struct Sizes {
    int64_t taps;
    int64_t head_dim;  // 0 has no norm
    int64_t cols;
  };
  // The rounds with aligned rows are every other, and take each of CUDA's kernels.
  const std::vector<Sizes> sizes = {{4, 13, 26}, {4, OnCudaOr(128, 16), OnCudaOr(256, 32)},
                                    {2, 0, 35},  {7, 24, 48},
                                    {1, 9, 9},   {3, 0, 264},
                                    {8, 0, 3},   {2, OnCudaOr(64, 8), OnCudaOr(192, 24)},
                                    {4, 0, 5},   {4, OnCudaOr(136, 8), OnCudaOr(136, 8)}};
  int round = 0;
  ForRounds(
      [&] {
        const int64_t taps = sizes[round].taps;
        const int64_t cols = sizes[round].cols;
        ConvCase c = {round == 0 || round == 7 ? 0 : Between(1, 9),
                      round == 2 ? 1 : Between(65, 80), static_cast<int>(sizes[round].head_dim)};
        c.x = Random(2 * c.length, cols);
        c.dy = Random(2 * c.length, cols);
        c.weight = Dense(cols, taps, 0.5);
        if (c.first > 0 && taps > 1) c.halo = Random(2 * (taps - 1), cols);
        if (round % 4 != 0) c.ends = Ends(2, c.first + c.length);
        if (++round % 3 != 1) c.bias = Random(cols, 1);
        const kernels::ConvInputs in = {
            c.x,    c.halo,     {c.ends, c.first, c.length},          c.weight,
            c.bias, c.head_dim, c.head_dim > 0 ? ConvCase::kScale : 1};

        const Array y = Like(c.x);
        Run(kernels::ShortConv{in, y});
        ExpectNear(y, [&](auto i, auto j) {
          return c.Head(i / c.length, i % c.length, j)[j % std::max(c.head_dim, 1)];
        });

        const int64_t runs = in.Runs(kernels::ShortConvBackward::kRun);
        const Array dx = Like(c.x);
        const Array dhalo = Like(c.halo);
        const Array dweights = Blank(DType::kF32, runs, c.weight.size());
        const Array dbiases = c.bias ? Blank(DType::kF32, runs, cols) : Array();
        Run(kernels::ShortConvBackward{in, c.dy, dx, dhalo, dweights, dbiases});
        ExpectNear(dx,
                   [&](auto i, auto j) { return c.InputGradient(i / c.length, i % c.length, j); });
        if (dhalo)
          ExpectNear(dhalo, [&](auto i, auto j) {
            return c.InputGradient(i / (taps - 1), i % (taps - 1) - (taps - 1), j);
          });
        ExpectShares(dweights, [&](auto i, auto) {
          return c.ParameterGradient(c.weight.values[i], i / taps);
        });
        if (dbiases)
          ExpectShares(dbiases,
                       [&](auto i, auto) { return c.ParameterGradient(c.bias.values[i], i); });
      },
      static_cast<int>(sizes.size()));
}

struct GateCase {
  double Opened(int64_t row, int64_t col) const {
    return Logistic(gate(row, col)) * (options.sigmoid ? 1 : gate(row, col));
  }
  int64_t width() const { return std::max(options.width, 1); }
  // The outputs of the run of columns that has this one.
  std::vector<double> Run(int64_t row, int64_t col) const {
    const int64_t first = col - col % width();
    std::vector<double> y(width());
    double squares = 0;
    for (int64_t i = 0; i < width(); ++i) {
      y[i] = x(row, first + i) * Opened(row, first + i);
      squares += std::pow(options.gate_first ? y[i] : x(row, first + i), 2);
    }
    const double rms = std::sqrt(squares / static_cast<double>(width()) + options.eps);
    for (int64_t i = 0; weight && i < width(); ++i) y[i] *= weight((first + i) % weight.rows) / rms;
    return y;
  }
  double Loss(int64_t row, int64_t col) const {
    double loss = 0;
    for (int64_t i = col - col % width(); const double y : Run(row, col)) loss += y * dy(row, i++);
    return loss;
  }

  kernels::GateOptions options;
  Array x, gate, weight, dy;
};

TEST_P(MixerParts, GatedNormInEachOrder) {
  int round = 0;
  ForRounds(
      [&] {
        const int kind = round++ / 2;
        const int64_t width = kind == 2 && wide() ? OnCudaOr(520, 40) : Width(32) + 8;
        const int64_t rows = Between(17, 20);
        const int64_t cols = (kind == 3 ? 13 : 2) * width;
        GateCase c = {{kind % 2 == 1, kind == 2, kind == 3 ? 0 : static_cast<int>(width), 0.1},
                      Random(rows, cols),
                      Random(rows, cols),
                      kind == 3 ? Array() : Random(kind == 2 ? cols : width, 1),
                      Random(rows, cols)};
        const Array y = Like(c.x);
        const Array dx = Like(c.x);
        const Array dgate = Like(c.x);
        kernels::GatedNorm kernel = {
            .x = c.x, .gate = c.gate, .weight = c.weight, .y = y, .options = c.options};
        Run(kernel);
        ExpectNear(y, [&](auto i, auto j) { return c.Run(i, j)[j % c.width()]; });

        const Array shares =
            c.weight ? Blank(DType::kF32, kernel.runs(), cols, /*dense=*/true) : Array();
        Run(kernels::GatedNorm{c.x, c.gate, c.weight, c.dy, dx, dgate, shares, c.options});
        for (const auto& [gradient, of] : {std::pair{&dx, &c.x}, {&dgate, &c.gate}}) {
          ExpectNear(*gradient, [&, &of = of](auto i, auto j) {
            return SlopeIn(of->values[i * cols + j], [&] { return c.Loss(i, j); });
          });
        }
        if (!shares) return;
        ExpectShares(shares, [&](auto j, auto) {
          double sum = 0;
          for (int64_t i = 0; i < rows; ++i)
            sum += SlopeIn(c.weight.values[j % c.weight.rows], [&] { return c.Loss(i, j); });
          return sum;
        });
      },
      8);
}

struct DecayCase {
  int64_t HeadOf(int64_t col) const { return col / (a.cols / a_log.rows); }
  double Step(int64_t row, int64_t col) const {
    return std::clamp<double>(std::log1p(std::exp(a(row, col) + dt_bias(col))), limits.least,
                              limits.most);
  }
  double LogDecay(int64_t row, int64_t col) const {
    const int64_t at = row % length;
    const bool starts = at == 0 || ends(row / length, at - 1) == static_cast<double>(at);
    const double log_decay = -std::exp(a_log(HeadOf(col))) * Step(row, col);
    return starts ? kernels::kForget : std::max<double>(log_decay, kernels::kForget);
  }
  double Beta(int64_t row, int64_t head) const {
    return b ? Logistic(b(row, head)) : Step(row, head);
  }
  double Loss(int64_t row, int64_t col) const {
    const int64_t head = HeadOf(col);
    return dlog_decay(row, col) * LogDecay(row, col) +
           dlog_beta(row, head) * std::log(Beta(row, head));
  }
  double ParameterGradient(double& parameter, int64_t col) const {
    double sum = 0;
    for (int64_t row = 0; row < a.rows; ++row)
      sum += SlopeIn(parameter, [&] { return Loss(row, col); });
    return sum;
  }

  int64_t length = 0;
  kernels::StepLimits limits;
  Array a, b, ends, a_log, dt_bias, dlog_decay, dlog_beta;
};

TEST_P(MixerParts, DecayGatesClearTheStateAtDocuments) {
  int round = 0;
  ForRounds(
      [&] {
        const int kind = round++ / 2;
        const int64_t length = Between(9, 30);
        const int64_t rows = 2 * length;
        const int64_t heads = Width(24);
        const int64_t cols = heads * (kind == 1 ? Width(24) : 1);
        DecayCase c = {length,
                       kind == 2 ? kernels::StepLimits{0.01, 4} : kernels::StepLimits(),
                       Random(dtype(), rows, cols, 3),
                       kind == 2 ? Array() : Random(rows, heads),
                       Ends(2, length),
                       Random(dtype(), heads, 1, 2),
                       Random(cols, 1),
                       Random(DType::kF32, rows, cols),
                       Random(DType::kF32, rows, heads)};
        const kernels::GateInputs in = {c.a,     c.b,       {c.ends, 0, length},
                                        c.a_log, c.dt_bias, c.limits};
        const Array log_decay = Like(c.dlog_decay);
        const Array beta = Like(c.dlog_beta);
        Run(kernels::DecayGates{in, log_decay, beta});
        ExpectNear(log_decay, [&](auto i, auto j) { return c.LogDecay(i, j); });
        ExpectNear(beta, [&](auto i, auto j) { return c.Beta(i, j); });

        const Array da = Like(c.a);
        const Array db = Like(c.b);
        const Array da_logs = Blank(DType::kF32, in.runs(), cols);
        const Array ddt_biases = Like(da_logs);
        Run(kernels::DecayGatesBackward{in, c.dlog_decay, c.dlog_beta, da, db, da_logs,
                                        ddt_biases});
        ExpectNear(da, [&](auto i, auto j) {
          return SlopeIn(c.a.values[i * cols + j], [&] { return c.Loss(i, j); });
        });
        if (db)
          ExpectNear(db, [&](auto i, auto j) { return c.dlog_beta(i, j) * (1 - c.Beta(i, j)); });
        ExpectShares(da_logs, [&](auto j, auto) {
          return c.ParameterGradient(c.a_log.values[c.HeadOf(j)], j);
        });
        ExpectShares(ddt_biases,
                     [&](auto j, auto) { return c.ParameterGradient(c.dt_bias.values[j], j); });

        const Array sums = Random(DType::kF32, rows, 1);
        Run(kernels::AddRowSums{c.dlog_decay, sums});
        ExpectNear(sums, [&](auto i, auto) {
          double sum = sums(i);
          for (int64_t j = 0; j < cols; ++j) sum += c.dlog_decay(i, j);
          return sum;
        });
      },
      6);
}

TEST_P(MixerParts, CopyHeadsTakesAndPutsAPartOfEachHead) {
  ForRounds(
      [&] {
        const int64_t rows = Between(1, 9);
        const int64_t heads = Between(1, 3);
        const int64_t first = Width(16);
        const int64_t width = Width(24);
        const int64_t pitch = first + width + 8;
        const Array fused = Random(rows, heads * pitch);
        const Array other = Random(rows, heads * pitch);
        const Array part = Blank(rows, heads * width);
        Run(kernels::CopyHeads{fused, part, static_cast<int>(heads), static_cast<int>(first)});
        ExpectNear(
            part, [&](auto i, auto j) { return fused(i, j / width * pitch + first + j % width); },
            0);
        Run(kernels::CopyHeads{part, other, static_cast<int>(heads), static_cast<int>(first)});
        ExpectNear(
            other,
            [&](auto i, auto j) {
              return (j % pitch >= first && j % pitch < first + width ? fused : other)(i, j);
            },
            0);
      },
      4);
}

TEST_P(MixerParts, SquaredReluOfAnMlpAndOfExperts) {
  ForRounds(
      [&] {
        const int64_t rows = Between(2, 9);
        const int64_t cols = Width(300);
        const Array x = Random(rows, cols);
        const Array dy = Random(rows, cols);
        const Array y = Like(x);
        const Array dx = Like(x);
        const auto positive = [&](auto i, auto j) { return std::max(x(i, j), 0.0); };
        Run(kernels::SquaredRelu{.x = x, .y = y});
        ExpectNear(y, [&](auto i, auto j) { return std::pow(positive(i, j), 2); });
        Run(kernels::SquaredRelu{.x = x, .dy = dy, .dx = dx});
        ExpectNear(dx, [&](auto i, auto j) { return 2 * positive(i, j) * dy(i, j); });

        // In place, with the entries in reverse, and none for the first row.
        const Array entries =
            Filled(DType::kI32, rows, 1, [&](auto i, auto) { return i == 0 ? -1 : rows - i; });
        const Array weights = Random(DType::kF32, rows, 1);
        const Array dweights = Random(DType::kF32, rows, 1);
        Run(kernels::SquaredRelu{x, dy, dy, x, entries, weights, dweights});
        ExpectNear(dy, [&](auto i, auto j) {
          return i == 0 ? dy(i, j) : weights(rows - i) * std::pow(positive(i, j), 2);
        });
        ExpectNear(x, [&](auto i, auto j) {
          return i == 0 ? x(i, j) : 2 * weights(rows - i) * positive(i, j) * dy(i, j);
        });
        ExpectNear(dweights, [&](auto entry, auto) {
          double sum = entry == 0 ? dweights(0) : 0;
          for (int64_t j = 0; entry > 0 && j < cols; ++j)
            sum += dy(rows - entry, j) * std::pow(positive(rows - entry, j), 2);
          return sum;
        });
      },
      4);
}

}  // namespace
}  // namespace lockstep::test
