#include "model/hf/pretrained.h"

#include <absl/strings/str_replace.h>

#include <algorithm>

#include "core/hash.h"
#include "model/hf/hf_config.h"
#include "model/hf/hf_weights.h"
#include "model/mixers/linear_attention.h"
#include "model/spec.h"

namespace lockstep {
namespace {

constexpr int64_t kFingerprintRunBytes = 1024;
constexpr int64_t kFingerprintRuns = 4;

// The constants that older versions of transformers saved.
bool IsConstant(const std::string& name) {
  return name.ends_with(".attn.bias") || name.ends_with(".attn.masked_bias") ||
         name.ends_with(".rotary_emb.inv_freq");
}

// Pairs a model's tensors with those of a folder. The model's first is its embedding.
class Matcher {
 public:
  Matcher(StoredTensors stored, const std::vector<LogicalTensor>& tensors,
          const ModelSpec& described)
      : left_(std::move(stored)),
        tensors_(tensors),
        described_(described),
        has_mtp_(std::ranges::any_of(
            left_, [](const auto& named) { return named.first.ends_with(".eh_proj.weight"); })),
        tied_(std::ranges::count(tensors, kHeadName, &LogicalTensor::name) == 0),
        example_(left_.rbegin()->first) {}

  StatusOr<std::vector<StoredTensor>> MatchAll() {
    std::vector<StoredTensor> matches;
    for (const LogicalTensor& wanted : tensors_) {
      LS_ASSIGN(matches.emplace_back(), Match(wanted));
    }
    for (const auto& [name, tensor] : left_) {
      if (IsConstant(name) || IsOfMtp(name) ||
          (name == kHeadName && SameValues(tensor, matches[0])))
        continue;
      return BadInput(tensor.file.path(), " holds ", name,
                      ", for which config.json and the model.* settings have no place");
    }
    return matches;
  }

 private:
  // Blocks of multi-token prediction are left alone unless they are trained, as are their copies of
  // the embedding and the head. Those that hybrids store under `mtp` are never trained.
  bool IsOfMtp(const std::string& name) const {
    if (name.starts_with("mtp.") && LinearAttentionOf(described_) != nullptr) return true;
    for (int64_t i = 0; i < described_.stored_mtp_layers; ++i) {
      if (name.starts_with(Cat(described_.names.blocks, ".", described_.blocks.size() + i, ".")))
        return true;
    }
    return false;
  }

  StatusOr<StoredTensor> Match(const LogicalTensor& wanted) {
    if (wanted.only_in_training && !has_mtp_) return StoredTensor();
    if (wanted.stack_size == 0) return MatchWhole(wanted);
    if (wanted.stack_index == 0) {
      LS_ASSIGN(stack_, MatchWhole(wanted));
    }
    return stack_.Part(wanted.stack_index, wanted.stack_size, {wanted.cols, wanted.rows});
  }

  StatusOr<StoredTensor> MatchWhole(const LogicalTensor& wanted) {
    const StoredTensors::node_type found = Take(wanted);
    if (!found && wanted.use == LogicalTensor::kRoutingBias)
      return StoredTensor();  // starts as zeros
    if (!found) {
      return BadInput("the weights lack ", wanted.StoredName(),
                      wanted.StoredName() == kHeadName
                          ? "; if the embedding serves as the head, set tie_word_embeddings"
                          : "; they have names such as " + example_);
    }
    const StoredTensor& tensor = found.mapped();
    if (tensor.shape != wanted.StoredShape() && !IsGrownTable(wanted, tensor)) {
      return BadInput(wanted.StoredName(), " has shape [", Join(tensor.shape),
                      "], but config.json and the model.* settings make it [",
                      Join(wanted.StoredShape()), "]");
    }
    if (!tensor.readable())
      return BadInput(
          wanted.StoredName(),
          " is not stored as F32, BF16, F16 or F64, nor as the config's quantization_config says");
    return tensor;
  }

  StoredTensors::node_type Take(const LogicalTensor& wanted) {
    for (const std::string& name : {wanted.StoredName(), AsQwenNamesIt(wanted.StoredName())}) {
      if (auto found = left_.extract(name)) return found;
      // A model saved without its head lacks the first word of each name.
      if (auto found = left_.extract(name.substr(name.find('.') + 1))) return found;
    }
    // Of tied tensors, safetensors' save_model keeps only one.
    return tied_ && &wanted == tensors_.data() ? left_.extract(kHeadName)
                                               : StoredTensors::node_type();
  }

  bool IsGrownTable(const LogicalTensor& wanted, const StoredTensor& tensor) const {
    return (wanted.use == LogicalTensor::kEmbedding || wanted.use == LogicalTensor::kHead) &&
           wanted.rows > described_.vocab && described_.vocab > 0 &&
           tensor.shape == std::vector{described_.vocab, wanted.cols};
  }

  StoredTensors left_;
  const std::vector<LogicalTensor>& tensors_;
  const ModelSpec& described_;  // by the folder's config.json
  bool has_mtp_;
  StoredTensor stack_;  // the one whose members are being matched
  bool tied_;
  std::string example_;
};

}  // namespace

std::string AsQwenNamesIt(const std::string& name) {
  return absl::StrReplaceAll(name, {{".block_sparse_moe.", ".mlp."},
                                    {".w1.", ".gate_proj."},
                                    {".w3.", ".up_proj."},
                                    {".w2.", ".down_proj."}});
}

StatusOr<std::vector<StoredTensor>> OpenPretrained(const std::string& folder,
                                                   const std::vector<LogicalTensor>& tensors) {
  LS_ASSIGN(StoredTensors stored, ReadWeights(folder));
  if (stored.empty()) return std::vector<StoredTensor>();
  const StatusOr<ModelCard> card = ReadHuggingFaceConfig(folder);
  const ModelSpec described = card.ok() ? *card->spec : ModelSpec{.vocab = 0};
  return Within(folder, Matcher(std::move(stored), tensors, described).MatchAll());
}

StatusOr<uint64_t> FingerprintOfWeights(const std::string& folder) {
  LS_ASSIGN(const StoredTensors tensors, ReadWeights(folder));
  if (tensors.empty()) return 0;
  uint64_t hash = 0;
  for (const auto& [name, tensor] : tensors) {
    hash = Checksum(Cat(name, " ", Join(tensor.shape)), hash);
    const int64_t last_start = std::max<int64_t>(tensor.bytes - kFingerprintRunBytes, 0);
    for (int64_t run = 0; run < kFingerprintRuns; ++run) {
      const int64_t start = last_start * run / (kFingerprintRuns - 1);
      hash = Checksum(tensor.raw().substr(start, kFingerprintRunBytes), hash);
    }
  }
  return std::max<uint64_t>(hash, 1);
}

}  // namespace lockstep
