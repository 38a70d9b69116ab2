#include "train/trainer.h"

#include <algorithm>
#include <cmath>

#include "checkpoint/logical.h"
#include "checkpoint/pretrained.h"
#include "checkpoint/restore.h"
#include "compiler/tokens.h"
#include "kernels/cudnn_version.h"
#include "train/guards/repeatability.h"

namespace lockstep {

Trainer::Trainer(const Job& job, const World& world, const CompileOptions& options)
    : job_(job), world_(world), compiled_(Compile(job, world.rank(), options)) {}

StatusOr<std::unique_ptr<Trainer>> Trainer::Create(const Job& job, Device& device,
                                                   const World& world,
                                                   const CompileOptions& options) {
  if (job.device() == DeviceKind::kCuda) LS_TRY(world.Agree(kernels::CheckCudnn()));
  std::unique_ptr<Trainer> t(new Trainer(job, world, options));
  LS_ASSIGN(t->executor_, Executor::Create(t->program(), device, world));
  if (job.purpose == Job::kTrain && job.settings.run.deterministic)
    LS_TRY(CheckRepeatability(*t, world));
  return t;
}

Status Trainer::Initialize() {
  LS_ASSIGN(const auto stored, world_.Agree(OpenPretrained(job_.model.folder, state().tensors)));
  pretrained_ = !stored.empty();
  if (world_.Sum(pretrained_ ? 1 : 0) % world_.size() != 0) {
    return BadInput("only some ranks find weights in ", job_.model.folder);
  }
  if (pretrained_) {
    LoadMasters(state(), stored, *executor_);
  } else {
    DrawMasters(state(), job_.settings.run.seed, *executor_);
  }
  executor_->Run(program().refresh_weights);
  return OkStatus();
}

Status Trainer::Restore(Checkpoint& checkpoint, bool with_optimizer) {
  LS_TRY(world_.Agree(ReadState(checkpoint, state(), with_optimizer, *executor_)));
  executor_->Run(program().refresh_weights);
  return OkStatus();
}

void Trainer::ComputeGradients(const Batch& batch) {
  Feed(batch);
  const auto each_of = [](int64_t n) { return 1 / static_cast<double>(std::max<int64_t>(n, 1)); };
  Write(program().io.loss_scale(), each_of(valid_tokens_));
  const DataSettings& data = job_.settings.data;
  if (job_.model.SparseLayers() > 0) {
    routed_tokens_ = SumOverDataRanks(RoutedTokens(data, batch));
    Write(program().io.router_scale(), each_of(routed_tokens_));
  }
  const auto fewer = program().ramp.find(std::ssize(batch.ids) / (data.micro_batch * data.seq_len));
  executor_->Run(fewer == program().ramp.end() ? program().gradients : fewer->second);
}

StepResult Trainer::Update(int64_t step, double lr) {
  Write(program().io.step(), static_cast<double>(step));
  Write(program().io.lr(), lr);
  executor_->Run(program().norm);
  const StepTotals totals = ReadTotals();
  StepResult result = {Loss{totals.loss, valid_tokens_}.mean(),
                       std::sqrt(totals.gradient_squares),
                       ReadRouting(totals),
                       Loss{totals.output_z_loss, valid_tokens_}.mean(),
                       ReadLayerNorms(),
                       !std::isfinite(totals.loss + totals.gradient_squares)};
  if (result.skipped) return result;
  executor_->Run(program().update);
  executor_->stream().Synchronize();
  return result;
}

Loss Trainer::Evaluate(const Batch& batch) {
  LS_CHECK(!program().evaluate.empty());
  Feed(batch);
  executor_->Run(program().evaluate);
  return {ReadTotals().loss, valid_tokens_};
}

std::vector<float> Trainer::Predict(const Batch& batch) {
  Evaluate(batch);
  std::vector<float> logits(program().io.logits.size());
  executor_->Download(logits.data(), program().io.logits);
  return logits;
}

std::vector<float> Trainer::Gather(int tensor, Tensor Trainable::*which) {
  return GatherTensor(state(), tensor, which, *executor_, world_);
}

Status Trainer::SaveGradients(const std::string& path) {
  return SaveTensors(path, state(), &Trainable::gradients, *executor_, world_);
}

int64_t Trainer::SumOverDataRanks(int64_t own) const {
  return world_.Sum(own) / (job_.mesh.ranks() / job_.mesh.data);
}

void Trainer::Feed(const Batch& batch) {
  const int64_t own = std::ranges::count_if(batch.targets, [](int32_t id) { return id >= 0; });
  valid_tokens_ = SumOverDataRanks(own);
  const std::vector<int32_t> tokens = PackTokens(job_, program().groups, batch);
  executor_->Upload(program().io.tokens.Flat().Rows(0, std::ssize(tokens)), tokens.data());
}

void Trainer::Write(const Tensor& scalar, double value) {
  const auto narrow = static_cast<float>(value);
  executor_->Upload(scalar, &narrow);
}

StepTotals Trainer::ReadTotals() {
  StepTotals totals;
  executor_->Download(&totals, program().io.totals.Rows(0, kStepTotals));
  return totals;
}

std::vector<double> Trainer::ReadLayerNorms() {
  std::vector<double> norms(program().io.layers);
  if (!norms.empty()) executor_->Download(norms.data(), program().io.layer_squares());
  for (double& norm : norms) norm = std::sqrt(norm);
  return norms;
}

RoutingResult Trainer::ReadRouting(const StepTotals& totals) {
  const int64_t routers = job_.model.SparseLayers();
  const int64_t experts = job_.model.routing.experts;
  if (routers == 0) return {};
  RoutingResult result = {Loss{totals.balance_loss, routed_tokens_ * routers}.mean(),
                          Loss{totals.z_loss, routed_tokens_ * routers}.mean(),
                          std::llround(totals.dropped)};
  std::vector<double> loads(routers * experts);
  executor_->Download(loads.data(), program().io.totals.Rows(kStepTotals, std::ssize(loads)));
  for (auto first = loads.begin(); first != loads.end(); first += experts)
    result.loads.emplace_back(first, first + experts);
  return result;
}

}  // namespace lockstep
