#include "train/trainer.h"

#include <algorithm>
#include <cmath>
#include <random>
#include <utility>

#include "checkpoint/adapters.h"
#include "checkpoint/fixed_weights.h"
#include "checkpoint/logical.h"
#include "checkpoint/restore.h"
#include "compiler/passes/spare_sms.h"
#include "compiler/tokens.h"
#include "core/device/fixed_tiles.h"
#include "core/device/spare_sms.h"
#include "graph/metric_digits.h"
#include "graph/ops/probe.h"
#include "kernels/cross_entropy.h"
#include "kernels/cudnn_version.h"
#include "kernels/factorize.h"
#include "model/stored_weights.h"
#include "train/guards/repeatability.h"

namespace lockstep {

std::vector<std::vector<double>> StepResult::ExpertLoads() const {
  std::vector<std::vector<double>> loads;
  while (metrics.contains(LoadsMetric(std::ssize(loads))))
    loads.push_back(metrics.at(LoadsMetric(std::ssize(loads))));
  return loads;
}

Trainer::Trainer(const Job& job, int rank, const World& world, const CompileOptions& options)
    : job_(job), world_(world), compiled_(Compile(job, rank, options)) {}

StatusOr<std::unique_ptr<Trainer>> Trainer::Create(const Job& job, Device& device,
                                                   const World& world,
                                                   const CompileOptions& options,
                                                   std::shared_ptr<Connections> connections) {
  if (job.device() == DeviceKind::kCuda) LS_TRY(world.Agree(kernels::CheckCudnn()));
  std::unique_ptr<Trainer> t(new Trainer(job, world.rank(), world, options));
  if (job.device() == DeviceKind::kCuda && job.purpose == Job::kTrain &&
      std::ranges::any_of(t->state().policies, &Policy::factorizes))
    LS_TRY(world.Agree(kernels::LoadCusolver()));
  LS_ASSIGN(t->executor_, Executor::Create(t->program(), device, world, std::move(connections)));
  t->ConfigureStream();
  if (job.purpose == Job::kTrain && job.settings.run.deterministic)
    LS_TRY(CheckRepeatability(*t, world));
  return t;
}

StatusOr<std::unique_ptr<Trainer>> Trainer::AsRank(int rank, const Job& job, Device& device,
                                                   const World& alone,
                                                   std::shared_ptr<Connections> connections) {
  std::unique_ptr<Trainer> t(new Trainer(job, rank, alone, {.fixed_routing = true}));
  LS_ASSIGN(t->executor_, Executor::Over(std::move(connections), t->program(), device, alone));
  t->ConfigureStream();
  return t;
}

void Trainer::ConfigureStream() {
  if (program().Has(kGradients) && NeedsSpareSms(program()[kGradients], program().buffers, job_))
    executor_->stream().State<SpareSms>().count = SpareSms::kForNccl;
  executor_->stream().State<FixedTiles>().on = job_.settings.run.reproducible;
}

Status Trainer::Initialize() {
  LS_ASSIGN(const auto stored, world_.Agree(OpenTrainedWeights(job_.model)));
  pretrained_ = !stored.empty();
  if (world_.Sum(pretrained_ ? 1 : 0) % world_.size() != 0) {
    return BadInput("only some ranks find weights in ", job_.model.folder);
  }
  const auto is_missing = [](const StoredTensor& tensor) { return tensor.shape.empty(); };
  if (!pretrained_ || std::ranges::any_of(stored, is_missing))
    DrawMasters(state(), job_.settings.run.seed, *executor_);
  if (pretrained_) LoadMasters(state(), stored, *executor_);
  LS_TRY(LoadFixed(nullptr));
  executor_->Run(program()[kRefreshWeights]);
  return OkStatus();
}

void Trainer::DrawWeights(uint64_t seed) {
  DrawMasters(state(), seed, *executor_);
  FillFixedWeights(state(), {}, seed, *executor_);
  executor_->Run(program()[kRefreshWeights]);
}

Status Trainer::LoadFixed(const Checkpoint* checkpoint) {
  const Model& model = job_.model;
  const auto check = [&] {
    return checkpoint != nullptr ? CheckSameAdapters(*checkpoint, model, base_fingerprint_)
                                 : OkStatus();
  };
  if (model.lora.rank == 0 && !model.teacher) return check();

  LS_ASSIGN(const auto stored, world_.Agree(OpenFixedWeights(model)));
  const int64_t found =
      std::ranges::count_if(stored, [](const StoredTensor& t) { return !t.shape.empty(); });
  if (world_.Max(found) != world_.Min(found))
    return BadInput("only some ranks find the weights of model.from or of distill.teacher");
  const auto seed = static_cast<uint64_t>(job_.settings.run.seed);
  if (model.lora.rank > 0) {
    pretrained_ = !stored[0].shape.empty();
    base_fingerprint_ = world_.WrappingSum(
        BaseFingerprint(state().tensors, stored, seed, world_.rank(), world_.size()));
  }
  LS_TRY(check());
  FillFixedWeights(state(), stored, seed, *executor_);
  return OkStatus();
}

Status Trainer::Restore(Checkpoint& checkpoint, bool with_optimizer) {
  LS_TRY(LoadFixed(&checkpoint));
  LS_TRY(world_.Agree(ReadState(checkpoint, state(), with_optimizer, *executor_)));
  executor_->Run(program()[kRefreshWeights]);
  return OkStatus();
}

void Trainer::ComputeGradients(const Batch& batch) {
  Feed(batch);
  for (const auto& [field, count] : counts_)
    Write(program().io.scale(*field), 1 / static_cast<double>(std::max<int64_t>(count, 1)));
  executor_->Run(RoutineFor(kGradients, batch));
}

StepResult Trainer::Update(int64_t step, double lr, double norm_limit) {
  Write(program().io.step(), static_cast<double>(step));
  Write(program().io.lr(), lr);
  executor_->Run(program()[kNorm]);

  StepResult result = {.metrics = ReadMetrics()};
  result.skipped =
      !std::isfinite(result.Scalar(kLossMetric) + result.Scalar(kGradientSquaresMetric));
  for (const Metric& metric : program().io.metrics) {
    double& first = result.metrics[metric.name][0];
    if (metric.per != nullptr) first = Loss{first, counts_[metric.per] * metric.sources}.mean();
  }
  result.metrics.erase(kDigitsMetric);
  result.loss = result.metrics.extract(kLossMetric).mapped()[0];
  result.grad_norm = std::sqrt(result.metrics.extract(kGradientSquaresMetric).mapped()[0]);
  result.outlier = !result.skipped && result.grad_norm > norm_limit;
  if (result.skipped || result.outlier) return result;

  if (program().update_trails) {
    executor_->Start(program()[kUpdate]);
  } else {
    executor_->Run(program()[kUpdate]);
    executor_->stream().Synchronize();
  }
  return result;
}

Loss Trainer::Evaluate(const Batch& batch) {
  Feed(batch);
  executor_->Run(program()[kEvaluate]);
  return {ReadMetrics()[kLossMetric][0], counts_[&tokens::kHasTarget]};
}

std::vector<float> Trainer::TokenLosses() {
  std::vector<float> packed(program().io.losses.size());
  executor_->Download(packed.data(), program().io.losses);
  return UnpackTokenValues(job_, program(), packed);
}

TokenScores Trainer::Score(const Batch& batch) {
  const StepIo& io = program().score_io;
  UploadTokens(batch, io);
  executor_->Run(program()[kScore]);
  std::vector<kernels::RowStatistics> all(io.statistics.rows);
  executor_->Download(all.data(), io.statistics);

  const int64_t tokens = io.tokens.cols;  // of a micro-batch
  const int64_t slices = job_.mesh.tensor;
  TokenScores packed;
  for (int64_t first = 0; first < std::ssize(all); first += slices * tokens) {
    const kernels::CrossEntropy softmax = {
        .logits = Tensor::Dense(DType::kF32, tokens, 1),
        .statistics = Tensor::Dense(DType::kF32, slices * tokens, 3, &all[first])};
    for (int64_t at = 0; at < tokens; ++at) {
      const auto [max, sum, target] = softmax.CombineSlices(at);
      packed.losses.push_back(sum == 0 ? 0 : std::log(sum) + (max - target));
      packed.margins.push_back(max - target);
    }
  }
  return {UnpackTokenValues(job_, program(), packed.losses),
          UnpackTokenValues(job_, program(), packed.margins)};
}

std::vector<double> Trainer::ActivationSquares(const Batch& batch) {
  Feed(batch);
  executor_->Run(RoutineFor(kProbe, batch));
  return ReadMetrics()[kActivationSquaresMetric];
}

std::vector<float> Trainer::Predict(const Batch& batch) {
  Evaluate(batch);
  std::vector<float> logits(program().io.logits.size());
  executor_->Download(logits.data(), program().io.logits);
  return logits;
}

std::vector<float> Trainer::Gather(int tensor, const StateView& which) {
  return GatherTensor(state(), tensor, which, *executor_, world_);
}

void Trainer::Feed(const Batch& batch) {
  for (const TokenField* count : program().io.counts) {
    counts_[count] = world_.Sum(CountTokens(*count, job_.settings.data, batch)) /
                     (job_.mesh.ranks() / job_.mesh.data);
  }
  UploadTokens(batch, program().io);
}

void Trainer::UploadTokens(const Batch& batch, const StepIo& io) {
  const std::vector<int32_t> tokens = PackTokens(job_, program(), batch);
  executor_->Upload(io.tokens.Flat().Rows(0, std::ssize(tokens)), tokens.data());
}

const Routine& Trainer::RoutineFor(const char* name, const Batch& batch) const {
  const DataSettings& data = job_.settings.data;
  return program().Pick(name, std::ssize(batch.ids) / (data.micro_batch * data.seq_len));
}

void Trainer::Write(const Tensor& scalar, double value) {
  const auto narrow = static_cast<float>(value);
  executor_->Upload(scalar, &narrow);
}

std::map<std::string, std::vector<double>> Trainer::ReadMetrics() {
  std::vector<double> totals(program().io.totals.size());
  executor_->Download(totals.data(), program().io.totals);
  std::map<std::string, std::vector<double>> metrics;
  for (auto first = totals.begin(); const Metric& metric : program().io.metrics) {
    metrics[metric.name].assign(first, first + metric.size);
    first += metric.size;
  }
  return metrics;
}

Batch RandomTokens(const Job& job, int rank) {
  const DataSettings& data = job.settings.data;
  const int64_t sequences = data.global_batch / job.mesh.data;
  Batch batch = {.first_sample = job.mesh.DataIndex(rank) * sequences};
  std::mt19937_64 random(batch.first_sample);
  for (int64_t i = 0; i < sequences * data.seq_len; ++i) {
    batch.ids.push_back(static_cast<int32_t>(random() % job.model.vocab));
    batch.targets.push_back(static_cast<int32_t>(random() % job.model.vocab));
  }
  if (data.mask_documents) batch.ends.assign(batch.ids.size(), static_cast<int32_t>(data.seq_len));
  return batch;
}

}  // namespace lockstep
