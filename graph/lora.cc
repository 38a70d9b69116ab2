#include "graph/lora.h"

#include <absl/strings/match.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <optional>
#include <regex>
#include <set>
#include <utility>
#include <vector>

#include "core/json.h"

namespace lockstep {
namespace {

constexpr size_t kLongestTarget = 1000;
constexpr float kRandomAdapterStddev = 0.02;  // of scale · B, under lora.init=random

bool IsLinear(const LogicalTensor& tensor) {
  using enum LogicalTensor::Use;
  const bool is_narrow_linear = tensor.use == kFilter && tensor.shape.empty();
  return tensor.owner != LogicalTensor::kTeacher &&
         (tensor.use == kHidden || tensor.use == kExpert || tensor.use == kRouter ||
          tensor.use == kHead || is_narrow_linear);
}

// One entry of lora.targets.
class LoraTarget {
 public:
  static StatusOr<LoraTarget> Of(const std::string& text) {
    LoraTarget target;
    target.text_ = text;
    if (text.size() > kLongestTarget)
      return BadInput("lora.targets has an entry of more than ", kLongestTarget, " characters");
    if (text.find_first_of("\\*+?|([{^$") == std::string::npos) return target;
    try {
      target.pattern_.emplace(text);
    } catch (const std::regex_error&) {
      return BadInput("lora.targets has `", AsUtf8(text),
                      "`, which is no regular expression; any text is `.*` there, and not `*`");
    }
    return target;
  }

  bool Takes(const LogicalTensor& tensor) const {
    if (!IsLinear(tensor)) return false;
    if (absl::EqualsIgnoreCase(text_, "all-linear")) return tensor.use != LogicalTensor::kHead;
    const auto matches = [&](const std::string& name) {
      return pattern_ ? std::regex_match(name, *pattern_)
                      : name == text_ || name.ends_with("." + text_);
    };
    return matches(LinearName(tensor)) || matches(tensor.StoredName());
  }

 private:
  std::string text_;
  std::optional<std::regex> pattern_;
};

class AdapterBuilder {
 public:
  AdapterBuilder(const LoraSettings& lora, std::vector<bool> targeted, Graph& graph)
      : lora_(lora), targeted_(std::move(targeted)), graph_(graph) {}

  Status Adapt(size_t p) {
    const Parameter base = graph_.parameters[p];
    const int each = static_cast<int>(std::ssize(base.sections) / base.matrices);
    std::vector<int> sections;
    for (int i = 0; i < each; ++i) {
      LS_TRY(CheckAllExpertsAlike(base, i, each));
      if (targeted_[base.sections[i].tensor]) sections.push_back(i);
    }
    if (sections.empty()) return OkStatus();

    // A grouped GEMM takes one matrix for each expert, while a dense one takes all As at once.
    std::vector<Parameter::Adapter> adapters;
    if (graph_.TensorOf(base).lives_with_experts()) {
      for (const int section : sections) adapters.push_back(NewAdapter(base, {section}, each));
    } else {
      adapters.push_back(NewAdapter(base, sections, each));
    }
    graph_.parameters[p].adapters = std::move(adapters);
    return OkStatus();
  }

 private:
  Status CheckAllExpertsAlike(const Parameter& base, int section, int each) const {
    const int first = base.sections[section].tensor;
    for (size_t i = section; i < base.sections.size(); i += each) {
      const int other = base.sections[i].tensor;
      if (targeted_[other] == targeted_[first]) continue;
      return BadInput("lora.targets takes only one of ", LinearName(graph_.tensors[first]), " and ",
                      LinearName(graph_.tensors[other]), "; it must take all of a block's experts");
    }
    return OkStatus();
  }

  // For those sections of each of the base's matrices, which have `each`.
  Parameter::Adapter NewAdapter(const Parameter& base, const std::vector<int>& sections, int each) {
    const Axis rank = Axis::Plain(lora_.rank);
    Parameter a = {.cols = base.cols, .matrices = base.matrices};
    Parameter b = {.cols = rank, .matrices = base.matrices};
    Parameter::Adapter adapter = {.scale = static_cast<float>(lora_.Scale())};
    std::map<int, std::pair<int, int>> made;  // by the base's tensor: A's section, and B's tensor
    for (int64_t matrix = 0; matrix < base.matrices; ++matrix) {
      for (const int i : sections) {
        const auto& [tensor, first_row, axis] = base.sections[matrix * each + i];
        const auto [entry, is_new] = made.try_emplace(tensor);
        if (is_new) {
          a.sections.push_back({NewMatrix(tensor, 'A'), 0, rank});
          entry->second = {static_cast<int>(a.sections.size()) - 1, NewMatrix(tensor, 'B')};
        }
        b.sections.push_back({entry->second.second, first_row, axis});
        if (matrix == 0) adapter.links.push_back({i, entry->second.first});
      }
    }
    adapter.a = static_cast<int>(graph_.parameters.size());
    adapter.b = adapter.a + 1;
    graph_.parameters.insert(graph_.parameters.end(), {a, b});
    return adapter;
  }

  // A starts as PyTorch's linear layers do.
  int NewMatrix(int of_base, char matrix) {
    const LogicalTensor& base = graph_.tensors[of_base];
    LogicalTensor tensor = {
        .name = AdapterName(base, matrix),
        .use = base.lives_with_experts() ? LogicalTensor::kExpertAdapter : LogicalTensor::kAdapter,
        .rows = matrix == 'A' ? lora_.rank : base.rows,
        .cols = matrix == 'A' ? base.cols : lora_.rank,
        .layer = base.layer,
        .only_in_training = base.only_in_training};
    if (matrix == 'A') {
      const float bound = 1 / std::sqrt(static_cast<float>(base.cols));
      tensor.initial = {.stddev = 1, .law = {InitialLaw::kUniform, -bound, bound}};
    } else if (lora_.init == AdapterInit::kRandom) {
      tensor.initial.stddev = kRandomAdapterStddev / static_cast<float>(lora_.Scale());
    }
    graph_.tensors.push_back(std::move(tensor));
    return static_cast<int>(graph_.tensors.size()) - 1;
  }

  const LoraSettings& lora_;
  std::vector<bool> targeted_;  // by tensor
  Graph& graph_;
};

}  // namespace

std::string LinearName(const LogicalTensor& weight) {
  const std::string stored = weight.StoredName();
  const size_t dot = stored.rfind('.');
  if (weight.stack_size > 0)
    return Cat(stored.substr(0, dot), ".", weight.stack_index, stored.substr(dot));
  return stored.ends_with(".weight") ? stored.substr(0, dot) : stored;
}

std::string AdapterName(const LogicalTensor& weight, char matrix) {
  return Cat(LinearName(weight), ".lora_", matrix, ".weight");
}

Status CheckLoraTargets(const LoraSettings& lora, const std::vector<LogicalTensor>& tensors) {
  for (const std::string& text : lora.targets) {
    LS_ASSIGN(const LoraTarget target, LoraTarget::Of(text));
    if (std::ranges::any_of(tensors, [&](const LogicalTensor& t) { return target.Takes(t); }))
      continue;
    std::set<std::string> ends;
    for (const LogicalTensor& tensor : tensors) {
      const std::string name = IsLinear(tensor) ? LinearName(tensor) : "";
      if (!name.empty()) ends.insert(name.substr(name.rfind('.') + 1));
    }
    return BadInput(
        "lora.targets has `", AsUtf8(text), "`, which names no linear layer; their names end in ",
        Join(ends),
        text == "lm_head" ? ", as a head that is tied to the embedding takes no adapter" : "");
  }
  return OkStatus();
}

Status AddAdapters(const LoraSettings& lora, Graph& graph) {
  std::vector<bool> targeted(graph.tensors.size());
  for (const std::string& text : lora.targets) {
    LS_ASSIGN(const LoraTarget target, LoraTarget::Of(text));
    for (size_t i = 0; i < targeted.size(); ++i)
      targeted[i] = targeted[i] || target.Takes(graph.tensors[i]);
  }
  if (std::count(targeted.begin(), targeted.end(), true) == 0) {
    LS_TRY(CheckLoraTargets(lora, graph.tensors));
    return BadInput("lora.targets is empty; name some linear layers, or all-linear");
  }

  for (LogicalTensor& tensor : graph.tensors) tensor.owner = LogicalTensor::kBase;
  AdapterBuilder builder(lora, std::move(targeted), graph);
  for (size_t p = 0, of_base = graph.parameters.size(); p < of_base; ++p) LS_TRY(builder.Adapt(p));
  return OkStatus();
}

}  // namespace lockstep
