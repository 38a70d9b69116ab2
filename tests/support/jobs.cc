#include "tests/support/jobs.h"

#include <absl/strings/str_split.h>

#include <cfloat>
#include <cmath>
#include <numeric>

#include "config/read_settings.h"
#include "tests/support/files.h"
#include "train/inputs.h"
#include "train/verify/verify.h"

namespace lockstep::test {

StatusOr<Settings> ReadWords(const std::string& words) {
  return ReadSettings(absl::StrSplit(words, ' ', absl::SkipEmpty()));
}

StatusOr<Job> SmallJob(const std::string& words, int ranks, DeviceKind device) {
  constexpr const char* kSmall =
      "model.from=tiny model.layers=2 model.hidden=32 model.ffn=48 model.vocab=67 "
      "data.train=synthetic data.seq_len=24 data.global_batch=12 run.precision=fp32 ";
  LS_ASSIGN(const Settings settings, ReadWords(kSmall + words));
  LS_ASSIGN(const Model model, ResolveModel(settings.model));
  const auto per_node = static_cast<int>(settings.parallel.ranks_per_node);
  return ResolveJob(settings, model,
                    {Target(device), ranks, std::gcd(std::min(per_node, ranks), ranks)});
}

int64_t Count(const Routine& routine, std::string_view name) {
  return std::ranges::count_if(routine, [&](const Instruction& i) { return i.name() == name; });
}

double Flops(const Routine& routine) {
  double sum = 0;
  for (const Instruction& i : routine) sum += i.communicates() ? 0 : i.kernel->flops();
  return sum;
}

Batch RandomBatch(const Job& job, int rank, int64_t step) {
  const DataSettings& data = job.settings.data;
  Loader loader(Must(OpenLoader(job, /*training=*/true)).blend(),
                {job.mesh.DataIndex(rank), job.mesh.data, data.mask_documents, data.ignore_ids});
  Cursors cursors;
  LS_CHECK(loader.Skip(cursors, data.SequencesUpTo(step - 1)).ok());
  return Must(loader.Next(cursors, data.BatchAt(step)));
}

std::map<std::string, std::vector<float>> GatherAll(Trainer& trainer, const StateView& which) {
  std::map<std::string, std::vector<float>> all;
  for (int i = 0; const LogicalTensor& tensor : trainer.state().tensors)
    all[tensor.name] = trainer.Gather(i++, which);
  return all;
}

Outcome OneStep(Trainer& trainer, const Batch& batch, int64_t step) {
  Outcome outcome;
  trainer.ComputeGradients(batch);
  outcome.gradients = GatherAll(trainer, &Trainable::gradients);
  outcome.weights = GatherAll(trainer, &Trainable::masters);
  outcome.result = trainer.Update(step, 1e-3);
  return outcome;
}

std::vector<double> LayerNorms(const StepResult& result) {
  if (!result.metrics.contains(kLayerSquaresMetric)) return {};
  std::vector<double> norms = result.metrics.at(kLayerSquaresMetric);
  for (double& norm : norms) norm = std::sqrt(norm);
  return norms;
}

void ExpectSameTraining(const Outcome& got, const Outcome& expected, double tolerance) {
  const double norm = expected.result.grad_norm;
  EXPECT_NEAR(got.result.loss, expected.result.loss, tolerance * expected.result.loss);
  EXPECT_NEAR(got.result.grad_norm, norm, tolerance * norm);
  for (const char* name : {"output_z_loss", "mtp_loss.1", "mtp_loss.2", "distill_loss",
                           kBalanceLossMetric, kRouterZLossMetric}) {
    const double loss = expected.result.Scalar(name);
    EXPECT_NEAR(got.result.Scalar(name), loss, tolerance * loss) << name;
  }
  EXPECT_THAT(LayerNorms(got.result), testing::Pointwise(testing::DoubleNear(tolerance * norm),
                                                         LayerNorms(expected.result)));
  EXPECT_EQ(got.result.Scalar(kDroppedMetric), expected.result.Scalar(kDroppedMetric));
  EXPECT_EQ(got.result.ExpertLoads(), expected.result.ExpertLoads());
  for (const auto& [name, values] : expected.gradients) {
    EXPECT_LE(RelativeError(got.gradients.at(name), values, norm), tolerance) << name;
  }
}

void ExpectSameUpdates(const Outcome& got, const Outcome& expected, double tolerance) {
  const auto distance = [](const std::vector<float>& a, const std::vector<float>& b) {
    double squares = 0;
    for (size_t i = 0; i < a.size(); ++i) squares += std::pow(double{a[i]} - b.at(i), 2);
    return std::sqrt(squares);
  };
  double whole = 0;
  for (const auto& [name, weights] : expected.weights)
    whole = std::hypot(whole, distance(weights, expected.initial.at(name)));
  for (const auto& [name, weights] : expected.weights) {
    const double moved = std::max(distance(weights, expected.initial.at(name)), 1e-3 * whole);
    const double last_bits = FLT_EPSILON * distance(weights, std::vector<float>(weights.size()));
    EXPECT_LE(distance(weights, got.weights.at(name)), tolerance * moved + last_bits)
        << "the weights of " << name;
  }
}

}  // namespace lockstep::test
