#pragma once

#include "kernels/document_starts.h"
#include "kernels/math.h"
#include "kernels/strip.h"

// The short convolution of a recurrent mixer: causal, depthwise, and followed by SiLU. No tap
// reaches into another document. Queries and keys are then L2-normalised, head by head.
namespace lockstep::kernels {

inline constexpr int kMaxConvTaps = 8;
inline constexpr int kMaxNormalizedWidth = StripGrid::kAnyWidth;

// What both passes read.
struct ConvInputs {
  static constexpr float kL2Eps = 1e-6;

  LS_PORTABLE int64_t taps() const { return weight.cols; }
  LS_PORTABLE int64_t RunsOfASequence(int run) const { return CeilDiv(starts.length, run); }
  int64_t Runs(int run) const { return x.rows / starts.length * RunsOfASequence(run); }
  // The row of a sequence's position, or if there is none, of the nearest.
  LS_PORTABLE int64_t RowOf(int64_t sequence, int64_t at) const {
    return sequence * starts.length + (at < 0 ? 0 : at < starts.length ? at : starts.length - 1);
  }
  // The same in the halo, for a negative position.
  LS_PORTABLE int64_t HaloRowOf(int64_t sequence, int64_t at) const {
    return sequence * (taps() - 1) + (at + taps() > 0 ? at + taps() - 1 : 0);
  }
  auto operands() { return std::tie(x, halo, starts.ends, weight, bias); }

  In x;
  In halo;  // the taps - 1 rows before each sequence's first; absent if those start at position 0
  DocumentStarts starts;
  In weight;  // dense [channels, taps], with the token's own last
  In bias;
  int head_dim = 0;  // 0 leaves out the norm
  float scale = 1;   // of the normalised heads

  LS_SCALARS(starts, head_dim, scale)
};

// A strip's weights and its last kTaps inputs. A shorter filter has zeros for its oldest taps.
template <class Strip>
struct ConvWindow {
  static constexpr int kTaps = kMaxConvTaps;
  using T = Strip::Type;
  using Values = float[Strip::kMost];

  LS_TASK ConvWindow(const ConvInputs& inputs, const Strip& own, int64_t own_sequence)
      : in(inputs), strip(own), sequence(own_sequence) {
    ForValues(strip, [&](int i) {
      const T* filter = in.weight.row<T>(strip.col() + i);
      LS_UNROLL
      for (int j = 0; j < kTaps; ++j) {
        const int64_t tap = j - kTaps + in.taps();
        weight[j][i] = tap >= 0 && strip.Has(i) ? static_cast<float>(filter[tap]) : 0;
        x[j][i] = 0;
      }
      bias[i] =
          in.bias && strip.Has(i) ? static_cast<float>(in.bias.data<T>()[strip.col() + i]) : 0;
    });
  }

  // Moves on to the position `at`.
  LS_TASK void Push(int64_t at) {
    const bool starts = in.starts.At(sequence, at < in.starts.length ? at : 0);
    depth = starts ? 0 : depth + 1;
    LS_UNROLL
    for (int j = 0; j + 1 < kTaps; ++j)
      ForValues(strip, [&](int i) { x[j][i] = starts ? 0 : x[j + 1][i]; });
    strip.Load(at < 0 && in.halo ? in.halo.row<T>(in.HaloRowOf(sequence, at))
                                 : in.x.row<T>(in.RowOf(sequence, at)),
               x[kTaps - 1]);
  }

  // Gives the newest position's sums and their sigmoids, and returns the reciprocal of the L2 norm.
  LS_TASK float Convolve(Values& sum, Values& open) const {
    ForValues(strip, [&](int i) {
      float total = bias[i];
      LS_UNROLL
      for (int j = 0; j < kTaps; ++j) total += weight[j][i] * x[j][i];
      sum[i] = total;
      open[i] = Sigmoid(total);
    });
    if (in.head_dim == 0) return 1;
    float squares = 0;
    ForValues(strip, [&](int i) { squares += sum[i] * open[i] * (sum[i] * open[i]); });
    return ReciprocalRoot(strip.Sum(squares) + ConvInputs::kL2Eps);
  }

  const ConvInputs& in;
  const Strip& strip;
  int64_t sequence;
  int depth = 0;  // the newest position's predecessors in its document, as far as they were pushed
  Values weight[kTaps];
  Values x[kTaps];
  Values bias;
};

struct ShortConv {
  static constexpr const char* kName = "short_conv";
  static constexpr Traits kTraits = {.kind = KernelKind::kActivation};
  static constexpr int kRun = 32;

  ConvInputs in;
  Out y;

  StripGrid grid() const { return StripGrid::Over({y, in.x, in.halo}, in.Runs(kRun), in.head_dim); }
  template <class Strip>
  LS_TASK void Task(int64_t run, const Strip& strip) const {
    const int64_t first = run % in.RunsOfASequence(kRun) * kRun;
    ConvWindow window(in, strip, run / in.RunsOfASequence(kRun));
    for (int64_t at = first + 1 - in.taps(); at < first + kRun; ++at) {
      window.Push(at);
      if (at < first) continue;
      float sum[Strip::kMost];
      float open[Strip::kMost];
      const float factor = in.scale * window.Convolve(sum, open);
      ForValues(strip, [&](int i) { sum[i] *= open[i] * factor; });
      if (at < in.starts.length)
        strip.Store(sum, y.row<typename Strip::Type>(in.RowOf(window.sequence, at)));
    }
  }

  LS_SCALARS(in)
  auto operands() { return std::tuple_cat(in.operands(), std::tie(y)); }
  void OnCpu(Stream& stream) const;
  void OnCuda(Stream& stream) const;
};

// An input's gradient is whole once the taps - 1 positions after it have added to it, so a task
// goes on past the end of its run.
struct ShortConvBackward {
  static constexpr const char* kName = "short_conv_backward";
  static constexpr Traits kTraits = {.kind = KernelKind::kActivation};
  static constexpr int kRun = 64;

  ConvInputs in;
  In dy;
  Out dx;
  Out dhalo;
  Out dweights;  // f32 [runs, weight.size()]: each run's share of the gradient
  Out dbiases;   // f32 [runs, channels]

  StripGrid grid() const {
    return StripGrid::Over({dx, dy, dhalo, in.x, in.halo}, in.Runs(kRun), in.head_dim);
  }

  template <class Strip>
  LS_TASK void Task(int64_t run, const Strip& strip) const {
    using T = Strip::Type;
    const int64_t first = run % in.RunsOfASequence(kRun) * kRun;
    ConvWindow window(in, strip, run / in.RunsOfASequence(kRun));
    Sums<Strip> sums(strip);
    for (auto offset = static_cast<int>(1 - in.taps()); offset < kRun + kTaps - 1; ++offset) {
      window.Push(first + offset);
      if (offset < 0) continue;
      float gradient[Strip::kMost];
      strip.Load(dy.row<T>(in.RowOf(window.sequence, first + offset)), gradient);
      ThroughActivation(window, first + offset < in.starts.length, gradient);
      sums.Add(window, gradient, /*own=*/offset < kRun);
      if (T* row = RowOfGradient<T>(window.sequence, first, offset - (kTaps - 1)))
        strip.Store(sums.dx[0], row);
    }
    StoreShares(sums, strip, run);
  }

  LS_SCALARS(in)
  auto operands() {
    return std::tuple_cat(in.operands(), std::tie(dy, dx, dhalo, dweights, dbiases));
  }
  void OnCpu(Stream& stream) const;
  void OnCuda(Stream& stream) const;

 private:
  static constexpr int kTaps = kMaxConvTaps;

  template <class Strip>
  struct Sums {
    using Values = float[Strip::kMost];

    LS_TASK explicit Sums(const Strip& strip) {
      ForValues(strip, [&](int i) {
        dbias[i] = 0;
        LS_UNROLL
        for (int j = 0; j < kTaps; ++j) dx[j][i] = dweight[j][i] = 0;
      });
    }

    // `gradient` is that of the newest position's sums. Only the run's `own` count for the weights.
    LS_TASK void Add(const ConvWindow<Strip>& window, const Values& gradient, bool own) {
      LS_UNROLL
      for (int j = 0; j < kTaps; ++j) {
        const bool reached = kTaps - 1 - j <= window.depth;
        ForValues(window.strip, [&](int i) {
          dx[j][i] = j + 1 < kTaps ? dx[(j + 1) % kTaps][i] : 0;
          if (reached) dx[j][i] += window.weight[j][i] * gradient[i];
          if (own) dweight[j][i] += window.x[j][i] * gradient[i];
        });
      }
      if (own) ForValues(window.strip, [&](int i) { dbias[i] += gradient[i]; });
    }

    Values dx[kTaps];  // of the window's positions
    Values dweight[kTaps];
    Values dbias;
  };

  // Turns the gradient of the newest position's output into that of its sums.
  template <class Window>
  LS_TASK void ThroughActivation(const Window& window, bool exists,
                                 Window::Values& gradient) const {
    typename Window::Values sum;
    typename Window::Values open;
    const float reciprocal = window.Convolve(sum, open);
    float along = 0;  // the part of the gradient that would only change the head's length
    if (in.head_dim > 0) {
      ForValues(window.strip, [&](int i) { along += gradient[i] * sum[i] * open[i]; });
      along = window.strip.Sum(along) * reciprocal * reciprocal;
    }
    const float factor = exists ? in.scale * reciprocal : 0;
    ForValues(window.strip, [&](int i) {
      const float silu = sum[i] * open[i];
      gradient[i] = factor * (gradient[i] - along * silu) * (open[i] + silu * (1 - open[i]));
    });
  }

  // Null unless the run from `first` on stores the gradient of the position `offset` after that.
  template <class T>
  LS_TASK T* RowOfGradient(int64_t sequence, int64_t first, int offset) const {
    if (offset >= kRun || first + offset >= in.starts.length) return nullptr;
    if (offset >= 0) return dx.row<T>(in.RowOf(sequence, first + offset));
    const bool in_halo = dhalo && first == 0 && offset + in.taps() > 0;
    return in_halo ? dhalo.row<T>(in.HaloRowOf(sequence, offset)) : nullptr;
  }

  template <class Strip>
  LS_TASK void StoreShares(const Sums<Strip>& sums, const Strip& strip, int64_t run) const {
    ForValues(strip, [&](int i) {
      if (!strip.Has(i)) return;
      float* filter = dweights.row<float>(run) + (strip.col() + i) * in.taps();
      LS_UNROLL
      for (int j = 0; j < kTaps; ++j) {
        if (const int64_t tap = j - kTaps + in.taps(); tap >= 0) filter[tap] = sums.dweight[j][i];
      }
      if (dbiases) dbiases.row<float>(run)[strip.col() + i] = sums.dbias[i];
    });
  }
};

}  // namespace lockstep::kernels
