#pragma once

#include <cmath>
#include <map>
#include <memory>

#include "checkpoint/checkpoint.h"
#include "compiler/compile.h"
#include "data/batch.h"
#include "runtime/executor.h"

namespace lockstep {

// A sum of cross-entropies, and the number of tokens in it.
struct Loss {
  double mean() const { return tokens > 0 ? sum / static_cast<double>(tokens) : NAN; }

  double sum = 0;
  int64_t tokens = 0;
};

// By token of a batch. Both are 0 for the tokens that another rank counts, and mean nothing for
// those without a target.
struct TokenScores {
  std::vector<float> losses;
  std::vector<float> margins;  // of the highest logit over the target's
};

struct StepResult {
  // A metric of one number, or 0 if the model has none of that name.
  double Scalar(const std::string& name) const {
    return metrics.contains(name) ? metrics.at(name)[0] : 0;
  }
  // By router and expert: how often it was chosen.
  std::vector<std::vector<double>> ExpertLoads() const;

  double loss = 0;  // NaN, though the step is not skipped, if the batch has no target
  double grad_norm = 0;
  bool skipped = false;  // as one of those two is not finite
  bool outlier = false;  // the update was dropped, as its finite norm is above the limit
  // All other metrics that the Graph declares. Its further losses are means, without their weights.
  std::map<std::string, std::vector<double>> metrics;
};

// One rank's part of a model in training. All but the accessors is collective.
class Trainer {
 public:
  // Initialize or Restore must follow. The device must outlive the Trainer. With run.deterministic,
  // refuses a job whose step does not give the same bits twice.
  static StatusOr<std::unique_ptr<Trainer>> Create(
      const Job& job, Device& device, const World& world, const CompileOptions& options = {},
      std::shared_ptr<Connections> connections = nullptr);
  // One rank of a larger job, with even routing, whose peers the connections imitate.
  static StatusOr<std::unique_ptr<Trainer>> AsRank(int rank, const Job& job, Device& device,
                                                   const World& alone,
                                                   std::shared_ptr<Connections> connections);

  // Starts from the weights in the model's folder if there are any, else from random ones.
  Status Initialize();
  // Draws all weights, the fixed ones too, whatever the model's folders hold.
  void DrawWeights(uint64_t seed);
  // Without the optimizer's state, only for a Trainer that is new or cleared.
  Status Restore(Checkpoint& checkpoint, bool with_optimizer);

  // Leaves the gradient of the global batch's mean loss in the state.
  void ComputeGradients(const Batch& batch);
  // Clips that gradient, takes step `step` of the optimizer unless it is skipped or an outlier, and
  // waits for the device. An update on the host goes on beside whatever the Trainer does next.
  StepResult Update(int64_t step, double lr, double norm_limit = INFINITY);
  // Needs a job with validation data.
  Loss Evaluate(const Batch& batch);
  // After Evaluate: the loss of each of the batch's targets that this rank counts, and 0 for the
  // others. Not collective.
  std::vector<float> TokenLosses();
  // Needs a job with eval.tasks, and a batch of its scored_micro_batches with masked documents.
  TokenScores Score(const Batch& batch);
  // By probe, the sum of the squares of the global batch's activations. Needs log.rms_every, and
  // must not come between ComputeGradients and Update.
  std::vector<double> ActivationSquares(const Batch& batch);
  // The logits after the last token. Needs a job that predicts.
  std::vector<float> Predict(const Batch& batch);

  // On the root, one logical tensor in the order of its file.
  std::vector<float> Gather(int tensor, const StateView& which);

  const Job& job() const { return job_; }
  const Program& program() const { return compiled_.program; }
  const State& state() const { return compiled_.state; }
  bool pretrained() const { return pretrained_; }
  // Tells the base of the adapters from any other, once the weights are loaded.
  uint64_t base_fingerprint() const { return base_fingerprint_; }
  Executor& executor() { return *executor_; }

 private:
  Trainer(const Job& job, int rank, const World& world, const CompileOptions& options);
  void ConfigureStream();
  // Reads the base of adapters and the teacher. Refuses a checkpoint that they do not suit.
  Status LoadFixed(const Checkpoint* checkpoint);
  void Feed(const Batch& batch);
  void UploadTokens(const Batch& batch, const StepIo& io);
  // The variant of a routine for the batch's size.
  const Routine& RoutineFor(const char* name, const Batch& batch) const;
  void Write(const Tensor& scalar, double value);
  // The sums of the metrics, by name.
  std::map<std::string, std::vector<double>> ReadMetrics();

  Job job_;
  World world_;
  Compiled compiled_;
  std::unique_ptr<Executor> executor_;
  bool pretrained_ = false;
  uint64_t base_fingerprint_ = 0;
  std::map<const TokenField*, int64_t> counts_;  // over the global batch that was fed last
};

// A rank's batch of random tokens.
Batch RandomTokens(const Job& job, int rank);

}  // namespace lockstep
