#include "train/verify/precision_gap.h"

#include <absl/strings/str_format.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "core/log.h"

namespace lockstep {
namespace {

constexpr double kScaleToFind = 0.05;
constexpr double kScaleAllowed = kScaleToFind / 2;
constexpr double kMostDrift = 0.1;
constexpr double kStandardErrors = 4;
constexpr int kFewestBatches = 4;
// The learning rate is small, as Adam turns the noise in a gradient near zero into whole steps.
constexpr double kLearningRate = 1e-4;

// Dot products of one tensor's gradient g and its fp32 reference r.
struct DotProducts {
  double distance_squared() const { return std::max(gg - 2 * gr + rr, 0.0); }

  double gg = 0;
  double gr = 0;
  double rr = 0;
};

// Gathers a tensor's two gradients, and compares them on the root.
DotProducts Compare(Trainer& narrow, Trainer& fp32, int tensor) {
  const std::vector<float> g = narrow.Gather(tensor, &Trainable::gradients);
  const std::vector<float> r = fp32.Gather(tensor, &Trainable::gradients);
  DotProducts sums;
  for (size_t i = 0; i < g.size(); ++i) {
    sums.gg += double{g[i]} * g[i];
    sums.gr += double{g[i]} * r[i];
    sums.rr += double{r[i]} * r[i];
  }
  return sums;
}

// One tensor's gradients over several batches.
class Samples {
 public:
  void Add(const DotProducts& p) {
    batches_.push_back(p);
    sum_ = {sum_.gg + p.gg, sum_.gr + p.gr, sum_.rr + p.rr};
  }

  double norm() const { return std::sqrt(sum_.rr); }
  double distance() const { return std::sqrt(sum_.distance_squared()); }

  // Noise shortens g's projection on r, and lengthens g. The true scale lies between the two.
  double least_scale() const { return sum_.gr / sum_.rr; }
  double most_scale() const { return std::sqrt(sum_.gg / sum_.rr); }
  // By how much the scale lies outside the range from `low` to `high`.
  double ScaleError(double low, double high) const {
    return std::max({least_scale() - high, low - most_scale(), 0.0});
  }

  // The scale's uncertainty, from how it varies between batches. Infinite while too few batches had
  // a gradient, as for an expert that is seldom chosen.
  double Uncertainty() const {
    double residuals = 0;
    double weights = 0;
    for (const DotProducts& p : batches_) {
      residuals += std::pow((p.gr - least_scale() * p.rr) / sum_.rr, 2);
      weights += std::pow(p.rr / sum_.rr, 2);
    }
    if (1 / weights < kFewestBatches - 1) return INFINITY;
    return kStandardErrors * std::sqrt(residuals / (1 - weights));
  }

 private:
  std::vector<DotProducts> batches_;
  DotProducts sum_;
};

// The samples of all tensors, which only the root has.
class Survey {
 public:
  Survey(Trainer& narrow, Trainer& fp32)
      : narrow_(narrow),
        fp32_(fp32),
        tensors_(fp32.state().tensors),
        samples_(tensors_.size()),
        errors_(tensors_.size()),
        open_(tensors_.size(), kOpen) {}

  // Takes the present gradients of the tensors that are not settled. Collective.
  void Sample() {
    for (int t = 0; t < std::ssize(samples_); ++t) {
      if (open_[t] != kOpen) continue;
      const DotProducts dots = Compare(narrow_, fp32_, t);
      samples_[t].Add(dots);
      squares_ += dots.rr;
    }
  }

  // Settles the tensors in which more batches could show no fault, and returns whether all are.
  // Large ones settle first, and cost the most to gather. Collective.
  bool Settle(const World& world) {
    const std::map<int, double> drifts = Drifts();
    const auto drift = [&](int layer) { return drifts.contains(layer) ? drifts.at(layer) : 1; };
    for (size_t t = 0; t < samples_.size(); ++t) {
      if (open_[t] != kOpen) continue;
      const Samples& s = samples_[t];
      const int layer = tensors_[t].layer;
      // An embedding's gradient has passed all blocks, or none if it comes from a tied head.
      errors_[t] = s.ScaleError(drift(std::max(layer, 1)), drift(layer));
      if (!HasScale(s) || errors_[t] + s.Uncertainty() < kScaleAllowed) open_[t] = '-';
    }
    open_ = world.Broadcast(open_);
    return open_.find(kOpen) == std::string::npos;
  }

  // The worst noise of any tensor, as RelativeError measures it.
  WorstError Noise() const {
    WorstError worst;
    for (size_t t = 0; t < samples_.size(); ++t) {
      const Samples& s = samples_[t];
      if (s.distance() != 0)
        worst.Note(s.distance() / std::max(s.norm(), 1e-3 * std::sqrt(squares_)), tensors_[t].name);
    }
    return worst;
  }

  // The worst error of scale among the tensors where chance cannot explain it, or it is known well.
  WorstError Scale() const {
    WorstError worst;
    for (size_t t = 0; t < samples_.size(); ++t) {
      const Samples& s = samples_[t];
      if (HasScale(s) && s.Uncertainty() < std::max(errors_[t], kScaleAllowed))
        worst.Note(errors_[t], tensors_[t].name);
    }
    return worst;
  }

 private:
  static constexpr char kOpen = '?';

  // Whether a gradient has a scale: one that is zero but for rounding has none.
  bool HasScale(const Samples& s) const {
    return s.norm() > 1e-6 * std::sqrt(squares_) && s.distance() < s.norm();
  }

  // The median scale of each block's tensors. Rounding to FP8 shrinks a gradient a little
  // at each linear that it passes, which adds up to some 3% over 32 blocks.
  std::map<int, double> Drifts() const {
    std::map<int, std::vector<double>> scales;
    for (size_t t = 0; narrow_.job().fp8() && t < samples_.size(); ++t) {
      const Samples& s = samples_[t];
      const int layer = tensors_[t].layer;
      if (HasScale(s) && layer > 0 && layer <= narrow_.job().model.blocks)
        scales[layer].push_back((s.least_scale() + s.most_scale()) / 2);
    }
    std::map<int, double> drifts;
    for (auto& [layer, of_layer] : scales) {
      std::ranges::sort(of_layer);
      drifts[layer] = std::clamp(of_layer[of_layer.size() / 2], 1 - kMostDrift, 1.0);
    }
    return drifts;
  }

  Trainer& narrow_;
  Trainer& fp32_;
  const std::vector<LogicalTensor>& tensors_;
  std::vector<Samples> samples_;
  std::vector<double> errors_;  // of the scales
  std::string open_;            // a character for each tensor
  double squares_ = 0;          // of all of fp32's gradients
};

}  // namespace

Status CheckPrecisionGap(Trainer& narrow, Trainer& fp32,
                         const std::function<Status()>& next_gradients, int64_t most_batches,
                         const World& world) {
  const Job& job = narrow.job();
  const char* precision = job.fp8()                     ? "fp8"
                          : job.dtype() == DType::kBf16 ? "bf16"
                                                        : "bf16 transport";
  const std::string differs = Cat(precision, " differs from fp32 by more than rounding");
  const auto too_far = [](const std::string& what, double error, double allowed) {
    return Failure(
        absl::StrFormat("%s is off by %.1e; rounding allows %.1e", what, error, allowed));
  };

  WorstError noise;  // a tensor's distance from fp32's, over its norm
  Survey training(narrow, fp32);
  for (int64_t step = 1; step <= 2; ++step) {
    LS_TRY(next_gradients());
    training.Sample();
    const double loss = narrow.Update(step, kLearningRate).loss;
    const double expected = fp32.Update(step, kLearningRate).loss;
    if (!std::isnan(expected)) noise.Note(std::abs(loss / expected - 1), "the loss");
  }
  noise.Note(training.Noise().error, training.Noise().name);
  const double most_noise = job.fp8() ? 0.5 : 0.1;
  if (world.Any(!(noise.error <= most_noise)))
    return Within(differs, world.Agree(too_far(noise.name, noise.error, most_noise)));

  Survey survey(narrow, fp32);
  int64_t batches = 0;
  for (bool settled = false; !settled && batches < most_batches;) {
    // Each batch gets weights of its own. With the same ones, frequent tokens would meet the same
    // rounding errors every time, and those would not average out.
    narrow.DrawWeights(batches);
    fp32.DrawWeights(batches);
    LS_TRY(next_gradients());
    survey.Sample();
    settled = ++batches >= kFewestBatches && survey.Settle(world);
  }
  const auto [error, name] = survey.Scale();
  const Status verdict =
      error <= kScaleAllowed ? OkStatus() : too_far("the scale of " + name, error, kScaleAllowed);
  LS_TRY(Within(differs, world.Agree(verdict)));
  if (!world.is_root()) return OkStatus();
  Print(absl::StrFormat(
      "%s differs from fp32 by rounding alone: the widest gap is %.1e in %s; over %d batches the "
      "largest error of scale is %.1e",
      precision, noise.error, noise.name, batches, error));
  return OkStatus();
}

}  // namespace lockstep
