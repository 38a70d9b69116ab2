#include "model/stored_weights.h"

#include <algorithm>
#include <span>

#include "core/hash.h"
#include "core/io/file.h"
#include "graph/graph.h"
#include "graph/teacher.h"
#include "model/hf/peft.h"
#include "model/hf/pretrained.h"
#include "model/teacher.h"

namespace lockstep {
namespace {

// An owner's tensors are neighbours.
std::vector<LogicalTensor> TensorsOwnedBy(LogicalTensor::Owner owner, const Model& model) {
  std::vector<LogicalTensor> own = model.graph->tensors;
  std::erase_if(own, [&](const LogicalTensor& tensor) { return tensor.owner != owner; });
  return own;
}

// The bytes of a quantised tensor leave out its scales.
uint64_t ChecksumOfValues(const StoredTensor& tensor, uint64_t hash) {
  if (!tensor.decode) return Checksum(tensor.raw(), hash);
  constexpr int64_t kRun = 1 << 16;
  std::vector<float> values;
  for (int64_t first = 0, size = tensor.size(); first < size; first += kRun) {
    values.resize(std::min(kRun, size - first));
    tensor.Read(first, 1, values);
    hash = Checksum({reinterpret_cast<const char*>(values.data()), std::span(values).size_bytes()},
                    hash);
  }
  return hash;
}

}  // namespace

StatusOr<std::vector<StoredTensor>> OpenTrainedWeights(const Model& model) {
  if (model.lora.rank == 0)
    return OpenPretrained(model.folder, TensorsOwnedBy(LogicalTensor::kRun, model));
  if (model.lora.from.empty()) return std::vector<StoredTensor>();
  return Within("lora.from",
                OpenPeftAdapters(ExpandHome(model.lora.from), model.lora, model.graph->tensors));
}

StatusOr<std::vector<StoredTensor>> OpenFixedWeights(const Model& model) {
  std::vector<StoredTensor> all;
  if (model.lora.rank > 0) {
    const std::vector<LogicalTensor> base = TensorsOwnedBy(LogicalTensor::kBase, model);
    LS_ASSIGN(all, OpenPretrained(model.folder, base));
    for (size_t i = 0; i < all.size(); ++i) {
      if (!all[i].shape.empty() && all[i].size() != base[i].size())
        return BadInput("lora.rank freezes ", base[i].name,
                        ", so model.vocab cannot add rows to it");
    }
  }
  all.resize(model.graph->tensors.size());
  if (!model.teacher) return all;

  std::vector<LogicalTensor> tensors = TensorsOwnedBy(LogicalTensor::kTeacher, model);
  for (LogicalTensor& tensor : tensors) tensor.name.erase(0, kTeacherPrefix.size());
  const auto stored = OpenPretrained(model.teacher->card.folder, tensors);
  LS_TRY(Within("distill.teacher", stored.status()));
  std::ranges::copy_backward(*stored, all.end());
  return all;
}

uint64_t BaseFingerprint(const std::vector<LogicalTensor>& tensors,
                         const std::vector<StoredTensor>& fixed, uint64_t seed, int part,
                         int parts) {
  uint64_t sum = 0;
  for (size_t i = part; i < tensors.size(); i += parts) {
    const LogicalTensor& tensor = tensors[i];
    if (tensor.owner != LogicalTensor::kBase) continue;
    const uint64_t of_name = Checksum(tensor.name);
    if (!fixed[i].shape.empty()) {
      sum += ChecksumOfValues(fixed[i], of_name);
    } else {
      const LogicalTensor::Initializer& initial = tensor.initial;
      sum += Checksum(Cat(initial.mean, " ", initial.stddev, " ", initial.stddev > 0 ? seed : 0),
                      of_name);
    }
  }
  return sum;
}

}  // namespace lockstep
