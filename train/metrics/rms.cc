#include "train/metrics/rms.h"

#include <algorithm>
#include <cmath>

#include "checkpoint/checkpoint.h"
#include "checkpoint/state_slices.h"
#include "graph/ops/probe.h"

namespace lockstep {
namespace {

// The masters that this rank would save, in runs of rows that the host can hold twice.
std::vector<StateSlice> BandsOfMasters(const State& state) {
  const std::vector<Array> arrays = ArraysOf(state);
  std::vector<StateSlice> bands;
  for (const StateSlice& slice : OwnSlices(state)) {
    if (!arrays[slice.array].is_weights()) continue;
    const int64_t rows = CeilDiv(kBandSize, slice.values.cols);
    for (int64_t row = 0; row < slice.values.rows; row += rows)
      bands.push_back(slice.Rows(row, std::min(rows, slice.values.rows - row)));
  }
  return bands;
}

// From this rank's sums of squares, by array.
StepRms::Named RmsOfTensors(const std::vector<Array>& arrays, const std::vector<double>& own,
                            const World& world) {
  const std::vector<double> squares = world.SumEach(own);
  StepRms::Named named;
  for (size_t i = 0; i < arrays.size(); ++i) {
    if (!arrays[i].is_weights()) continue;
    named.emplace_back(arrays[i].weights_name(),
                       std::sqrt(squares[i] / static_cast<double>(arrays[i].whole().size())));
  }
  return named;
}

}  // namespace

RmsMeter::RmsMeter(Trainer& trainer, const Batch& batch, const World& world)
    : trainer_(trainer), world_(world) {
  const std::vector<double> squares = trainer.ActivationSquares(batch);
  trainer.executor().TakeTraffic();  // or the step would count it
  const int64_t tokens = std::ssize(batch.ids) * trainer.job().mesh.data;
  for (size_t i = 0; const ProbedOutput& probe : ProbesOf(*trainer.job().model.graph)) {
    activations_.emplace_back(probe.name,
                              std::sqrt(squares[i++] / static_cast<double>(tokens * probe.width)));
  }
  for (const StateSlice& band : BandsOfMasters(trainer.state()))
    band.Download(trainer.executor(), before_.emplace_back(band.values.size()).data());
}

StepRms RmsMeter::Finish() {
  const std::vector<Array> arrays = ArraysOf(trainer_.state());
  std::vector<double> weights(arrays.size());
  std::vector<double> updates(arrays.size());
  std::vector<float> after;
  for (size_t b = 0; const StateSlice& band : BandsOfMasters(trainer_.state())) {
    const std::vector<float> before = std::move(before_[b++]);
    after.resize(before.size());
    band.Download(trainer_.executor(), after.data());
    double of_weights = 0;
    double of_updates = 0;
    for (size_t i = 0; i < before.size(); ++i) {
      const double change = double{after[i]} - before[i];
      of_weights += double{before[i]} * before[i];
      of_updates += change * change;
    }
    weights[band.array] += of_weights;
    updates[band.array] += of_updates;
  }
  return {RmsOfTensors(arrays, weights, world_), RmsOfTensors(arrays, updates, world_),
          std::move(activations_)};
}

}  // namespace lockstep
