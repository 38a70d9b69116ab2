#pragma once

#include "kernels/math.h"
#include "kernels/strip.h"

namespace lockstep::kernels {

inline constexpr int kMaxGatedNormWidth = 2048;

// How a mixer's output is gated, element by element, and where its RMSNorm stands.
struct GateOptions {
  bool sigmoid = false;     // in place of SiLU
  bool gate_first = false;  // the norm takes the gated values, as in Mamba-2
  int width = 0;            // of each run of columns that is normalised; 0 leaves out the norm
  float eps = 0;

  LS_SCALARS(sigmoid, gate_first, width, eps)
};

// y = norm(x) · weight · f(gate), or norm(x · f(gate)) · weight. With `dy` it is the backward pass,
// and y the gradient of x.
struct GatedNorm {
  static constexpr const char* kName = "gated_norm";
  static constexpr Traits kTraits = {.kind = KernelKind::kNorm};
  static constexpr int kRun = 16;

  In x;
  In gate;
  In weight;  // for each column, or for those of one run
  In dy;
  Out y;
  Out dgate;
  Out dweights;  // f32 [runs, columns]: each run's share of the gradient
  GateOptions options;

  int64_t runs() const { return CeilDiv(x.rows, kRun); }
  StripGrid grid() const { return StripGrid::Over({x, gate, dy, y, dgate}, runs(), options.width); }

  template <bool kBackward, class Strip>
  LS_TASK void Pass(int64_t run, const Strip& strip) const {
    using T = Strip::Type;
    using Values = float[Strip::kMost];
    Values gain;
    Values dgain;
    const int64_t first_gain = weight ? strip.col() % weight.size() : 0;
    ForValues(strip, [&](int i) {
      gain[i] = weight && strip.Has(i) ? static_cast<float>(weight.data<T>()[first_gain + i]) : 1;
      dgain[i] = 0;
    });
    for (int64_t row = run * kRun; row < (run + 1) * kRun; ++row) {
      Row<Strip> own;
      strip.Load(x.row<T>(RowOrLast(x, row)), own.x);
      strip.Load(gate.row<T>(RowOrLast(x, row)), own.gate);
      if (kBackward) strip.Load(dy.row<T>(RowOrLast(x, row)), own.dy);
      const float reciprocal = Normalize(strip, own);
      if (kBackward) {
        Differentiate(strip, gain, reciprocal, own);
      } else {
        ForValues(strip, [&](int i) { own.x[i] = own.normed[i] * gain[i] * After(own.gate[i]); });
      }
      if (row >= x.rows) continue;
      strip.Store(own.x, y.row<T>(row));
      if (!kBackward) continue;
      strip.Store(own.gate, dgate.row<T>(row));
      ForValues(strip, [&](int i) { dgain[i] += own.dy[i] * own.normed[i]; });
    }
    if (kBackward && dweights) strip.Store(dgain, dweights.row<float>(run));
  }

  LS_SCALARS(options)
  auto operands() { return std::tie(x, gate, weight, dy, y, dgate, dweights); }
  void OnCpu(Stream& stream) const;
  void OnCuda(Stream& stream) const;

 private:
  template <class Strip>
  struct Row {
    float x[Strip::kMost];
    float gate[Strip::kMost];
    float dy[Strip::kMost];
    float slope[Strip::kMost];  // of f
    float normed[Strip::kMost];
  };

  LS_PORTABLE float Before(float factor) const { return options.gate_first ? factor : 1; }
  LS_PORTABLE float After(float factor) const { return options.gate_first ? 1 : factor; }

  // Replaces the gate by f(gate), and returns the reciprocal of the RMS.
  template <class Strip>
  LS_TASK float Normalize(const Strip& strip, Row<Strip>& row) const {
    ForValues(strip, [&](int i) {
      const float open = Sigmoid(row.gate[i]);
      row.gate[i] = options.sigmoid ? open : row.gate[i] * open;
      row.slope[i] = row.gate[i] * (1 - open) + (options.sigmoid ? 0 : open);
      row.normed[i] = row.x[i] * Before(row.gate[i]);
    });
    if (options.width == 0) return 1;
    float squares = 0;
    ForValues(strip, [&](int i) { squares += row.normed[i] * row.normed[i]; });
    const float reciprocal = ReciprocalRoot(strip.Sum(squares) * PerColumn() + options.eps);
    ForValues(strip, [&](int i) { row.normed[i] *= reciprocal; });
    return reciprocal;
  }

  // Replaces x and the gate by their gradients, and dy by that of the weighted norm.
  template <class Strip>
  LS_TASK void Differentiate(const Strip& strip, const float* gain, float reciprocal,
                             Row<Strip>& row) const {
    float along = 0;
    if (options.width > 0) {
      ForValues(strip,
                [&](int i) { along += row.dy[i] * After(row.gate[i]) * gain[i] * row.normed[i]; });
      along = strip.Sum(along) * PerColumn();
    }
    ForValues(strip, [&](int i) {
      const float factor = row.gate[i];
      const float dinput =
          reciprocal * (row.dy[i] * After(factor) * gain[i] - along * row.normed[i]);
      row.gate[i] = row.slope[i] *
                    (options.gate_first ? dinput * row.x[i] : row.dy[i] * gain[i] * row.normed[i]);
      row.x[i] = dinput * Before(factor);
      row.dy[i] *= After(factor);
    });
  }

  LS_PORTABLE float PerColumn() const { return 1 / static_cast<float>(options.width); }
};

template <bool kBackward>
struct GatedNormPass : GatedNorm {
  template <class Strip>
  LS_TASK void Task(int64_t run, const Strip& strip) const {
    Pass<kBackward>(run, strip);
  }
};

}  // namespace lockstep::kernels
