#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "checkpoint/checkpoint.h"
#include "model/hf/safetensors.h"
#include "model/model.h"

// Checkpoints that hold LoRA adapters, and only name their base.
namespace lockstep {

// Refuses a checkpoint whose adapters, or lack of them, do not suit the model. `fingerprint` is
// that of the model's base.
Status CheckSameAdapters(const Checkpoint& checkpoint, const Model& model, uint64_t fingerprint);

// The model that such a checkpoint stands for. The checkpoint must outlive it.
class AdaptedModel {
 public:
  // `base`, unless it is empty, is the folder that the base has moved to.
  static StatusOr<AdaptedModel> Open(Checkpoint& checkpoint, const std::string& base);

  // Writes peft's folder, which needs none of the base's weights.
  Status WritePeftFolder(const std::string& to, StoredTensor::Type type) const;

  // Refuses a base that is not the one the adapters were trained on. It must precede Scan.
  Status OpenBase();
  // The merged weights, as a checkpoint of them would list and scan them.
  std::vector<Array> Arrays() const;
  Status Scan(const Array& array, const std::function<void(std::span<const float>)>& take) const;

 private:
  explicit AdaptedModel(Checkpoint& checkpoint) : checkpoint_(&checkpoint) {}

  // A weight's matrix 'A' or 'B'; empty if it has no adapter.
  StatusOr<std::vector<float>> ReadFactor(const LogicalTensor& weight, char matrix) const;
  // One of peft's tensors, which for a stack of experts joins the matrices of all.
  StatusOr<std::vector<float>> ReadForPeft(const LogicalTensor& weight, char matrix) const;
  Status ScanMerged(size_t tensor, const std::function<void(std::span<const float>)>& take) const;

  Checkpoint* checkpoint_;
  Model model_;
  std::string base_name_;  // for people
  uint64_t seed_ = 0;
  std::map<std::string, size_t> numbers_;  // of the model's tensors, by stored name
  std::vector<StoredTensor> base_;
};

}  // namespace lockstep
