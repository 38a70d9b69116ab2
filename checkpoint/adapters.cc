#include "checkpoint/adapters.h"

#include <algorithm>
#include <memory>
#include <set>
#include <thread>

#include "checkpoint/fixed_weights.h"
#include "core/io/file.h"
#include "graph/graph.h"
#include "graph/lora.h"
#include "kernels/matmul.h"
#include "kernels/nf4.h"
#include "model/base_record.h"
#include "model/hf/hub_cache.h"
#include "model/hf/peft.h"
#include "model/stored_weights.h"

namespace lockstep {
namespace {

Status CheckSameBase(const Checkpoint& checkpoint, const Model& model, uint64_t fingerprint,
                     const char* remedy) {
  LS_ASSIGN(const BaseRecord saved,
            BaseRecord::Of(checkpoint.manifest().files, checkpoint.folder()));
  if (saved.fingerprint == fingerprint) return OkStatus();
  const std::string adapters = "the adapters of " + checkpoint.folder();
  if (saved.folder.empty())
    return BadInput(adapters, " were trained on a random base of another run.seed or model.init");
  return BadInput(adapters, " were trained on another base than ",
                  model.folder.empty() ? "this one" : model.folder + " now holds", "; ", remedy,
                  " the weights that were in ", saved.folder);
}

Status CheckSameTargets(const Checkpoint& checkpoint, const Model& model) {
  std::set<std::string> saved;
  for (const Array& array : checkpoint.manifest().arrays) {
    if (array.is_weights()) saved.insert(array.weights_name());
  }
  for (const LogicalTensor& tensor : model.graph->tensors) {
    if (tensor.is_adapter() && saved.erase(tensor.name) == 0)
      return BadInput("lora.targets asks for ", tensor.name, ", which ", checkpoint.folder(),
                      " lacks");
  }
  if (saved.empty()) return OkStatus();
  return BadInput("lora.targets leaves out ", *saved.begin(), ", which ", checkpoint.folder(),
                  " holds");
}

Tensor HostMatrix(std::vector<float>& values, int64_t cols) {
  return Tensor::Dense(DType::kF32, std::ssize(values) / cols, cols, values.data());
}

// Gives the values those that kernels see of them.
void RoundToNf4(const Tensor& values, Stream& stream) {
  const int64_t words_of_a_row = kernels::nf4::WordsOfARow(0, values.cols);
  std::vector<uint32_t> room(values.rows * words_of_a_row);
  const Tensor words = Tensor::Dense(DType::kI32, values.rows, words_of_a_row, room.data());
  kernels::Launch(stream, kernels::QuantizeNf4{values, words});
  kernels::Launch(stream, kernels::DequantizeNf4{words, values});
}

}  // namespace

Status CheckSameAdapters(const Checkpoint& checkpoint, const Model& model, uint64_t fingerprint) {
  const std::string& folder = checkpoint.folder();
  if (!checkpoint.manifest().files.contains(kBaseFile)) {
    if (model.lora.rank == 0) return OkStatus();
    return BadInput(
        "lora.rank is set, but ", folder,
        " holds a whole model; to adapt that, run `lockstep export` on it, and give the "
        "folder as model.from of another run.dir");
  }

  LS_ASSIGN(const Settings saved, ParseSavedSettings(checkpoint.manifest(), folder));
  const LoraSettings& lora = saved.model.lora;
  if (lora.rank != model.lora.rank || lora.alpha != model.lora.alpha) {
    return BadInput(folder, " holds adapters, which need lora.rank=", lora.rank,
                    " and lora.alpha=", lora.alpha,
                    "; to go on otherwise, merge them with `lockstep export`, and give the "
                    "folder as model.from of another run.dir");
  }
  LS_TRY(CheckSameTargets(checkpoint, model));
  return CheckSameBase(checkpoint, model, fingerprint, "model.from must have");
}

StatusOr<AdaptedModel> AdaptedModel::Open(Checkpoint& checkpoint, const std::string& base) {
  LS_ASSIGN(Settings s, ParseSavedSettings(checkpoint.manifest(), checkpoint.folder()));
  s.model.saved_files = std::make_shared<ModelFiles>(checkpoint.manifest().files);
  s.model.distill = {};
  AdaptedModel adapted(checkpoint);
  LS_ASSIGN(adapted.model_, ResolveModel(s.model));
  std::string& folder = adapted.model_.folder;
  if (!base.empty()) folder = ExpandHome(base);
  const bool from_hub = base.empty() && IsHubName(s.model.from) && !folder.ends_with(s.model.from);
  adapted.base_name_ = folder.empty() || from_hub ? s.model.from : folder;
  adapted.seed_ = s.run.seed;
  for (size_t i = 0; const LogicalTensor& tensor : adapted.model_.graph->tensors)
    adapted.numbers_.try_emplace(tensor.StoredName(), i++);
  return adapted;
}

StatusOr<std::vector<float>> AdaptedModel::ReadFactor(const LogicalTensor& weight,
                                                      char matrix) const {
  const auto found = numbers_.find(AdapterName(weight, matrix));
  if (found == numbers_.end()) return std::vector<float>();
  const LogicalTensor& factor = model_.graph->tensors[found->second];
  std::vector<float> values(factor.size());
  LS_TRY(checkpoint_->Read(Cat(kWeightsGroup, factor.name),
                           Window::Dense({0, 0, factor.rows, factor.cols}, values.data())));
  return values;
}

StatusOr<std::vector<float>> AdaptedModel::ReadForPeft(const LogicalTensor& weight,
                                                       char matrix) const {
  const int64_t count = std::max<int64_t>(weight.stack_size, 1);
  const size_t first = numbers_.at(weight.StoredName());
  std::vector<float> all;
  for (int64_t member = 0; member < count; ++member) {
    LS_ASSIGN(const auto values, ReadFactor(model_.graph->tensors[first + member], matrix));
    const int64_t size = std::ssize(values);
    all.resize(count * size);
    for (int64_t i = 0; i < size; ++i)
      all[PeftTensor::IndexOf(i, size, member, count, matrix)] = values[i];
  }
  return all;
}

Status AdaptedModel::WritePeftFolder(const std::string& to, StoredTensor::Type type) const {
  for (const char* name : {kAdapterConfigFile, "config.json"}) {
    if (Exists(Cat(to, "/", name)))
      return BadInput(to, " already holds ", name, "; remove that model, or name another folder");
  }
  LS_ASSIGN(const std::string config, PeftConfig(model_, base_name_));
  const std::vector<const LogicalTensor*> adapted = AdaptedWeights(model_.graph->tensors);
  std::vector<SafetensorsWriter::Entry> entries;
  std::vector<float> values;
  for (const LogicalTensor* weight : adapted) {
    if (weight->stack_index > 0) continue;
    for (const char matrix : {'A', 'B'}) {
      const PeftTensor stored = PeftTensor::Of(*weight, matrix, model_.lora.rank, adapted);
      entries.push_back({stored.name, stored.shape, type});
      LS_ASSIGN(const std::vector<float> own, ReadForPeft(*weight, matrix));
      if (!std::ranges::all_of(own, [&](float x) { return FitsIn(type, x); })) {
        return BadInput(
            AdapterName(*weight, matrix), " of ", checkpoint_->folder(),
            " is not finite in that --dtype; use a wider one, or an earlier checkpoint");
      }
      values.insert(values.end(), own.begin(), own.end());
    }
  }

  LS_TRY(MakeFolder(to));
  SafetensorsWriter writer(Cat(to, "/", kAdapterWeightsFile), entries);
  writer.Append(values, type);
  LS_TRY(writer.Close());
  // Nothing loads the folder without its config, which so comes last.
  return WriteText(Cat(to, "/", kAdapterConfigFile), config);
}

Status AdaptedModel::OpenBase() {
  LS_ASSIGN(base_, OpenFixedWeights(model_));
  return CheckSameBase(*checkpoint_, model_, BaseFingerprint(model_.graph->tensors, base_, seed_),
                       "--base must name a folder with");
}

std::vector<Array> AdaptedModel::Arrays() const {
  std::vector<Array> arrays;
  for (const LogicalTensor& tensor : model_.graph->tensors) {
    if (tensor.fixed() && tensor.stack_index == 0)
      arrays.push_back({Cat(kWeightsGroup, tensor.StoredName()), tensor.StoredShape()});
  }
  return arrays;
}

Status AdaptedModel::Scan(const Array& array,
                          const std::function<void(std::span<const float>)>& take) const {
  const size_t first = numbers_.at(array.weights_name());
  const int64_t members = std::max<int64_t>(model_.graph->tensors[first].stack_size, 1);
  for (int64_t member = 0; member < members; ++member) LS_TRY(ScanMerged(first + member, take));
  return OkStatus();
}

Status AdaptedModel::ScanMerged(size_t tensor,
                                const std::function<void(std::span<const float>)>& take) const {
  const LogicalTensor& weight = model_.graph->tensors[tensor];
  LS_ASSIGN(std::vector<float> a, ReadFactor(weight, 'A'));
  LS_ASSIGN(std::vector<float> b, ReadFactor(weight, 'B'));
  for (float& value : b) value *= static_cast<float>(model_.lora.Scale());

  const auto host = OpenCpu(static_cast<int>(std::max(std::thread::hardware_concurrency(), 1U)));
  const auto stream = host->NewStream(Device::Purpose::kCompute);
  const bool transposed = weight.form == LogicalTensor::kTransposed;
  const int64_t band_rows = transposed ? weight.rows : CeilDiv(kBandSize, weight.cols);
  std::vector<float> values;
  for (int64_t row = 0; row < weight.rows; row += band_rows) {
    values.resize(std::min(band_rows, weight.rows - row) * weight.cols);
    const Tensor band = HostMatrix(values, weight.cols);
    ReadOrDraw(weight, base_[tensor], seed_, row, 0, band, *stream);
    if (IsHeldInNf4(weight, model_.lora)) RoundToNf4(band, *stream);
    if (!a.empty()) {
      kernels::Launch(*stream,
                      kernels::Matmul{.a = HostMatrix(b, model_.lora.rank).Rows(row, band.rows),
                                      .b = HostMatrix(a, weight.cols),
                                      .c = band,
                                      .accumulate = true});
    }
    stream->Synchronize();
    if (!transposed) take(values);
  }
  if (!transposed) return OkStatus();

  std::vector<float> stored(values.size());
  for (int64_t i = 0; i < weight.size(); ++i)
    stored[i % weight.cols * weight.rows + i / weight.cols] = values[i];
  take(stored);
  return OkStatus();
}

}  // namespace lockstep
