#include "model/hf/hf_config.h"

#include <absl/strings/str_replace.h>

#include <algorithm>

#include "core/io/file.h"
#include "core/json.h"
#include "model/hf/common_fields.h"
#include "model/hf/hf_weights.h"
#include "model/hf/pretrained.h"
#include "model/hf/quantized.h"
#include "model/mixers/linear_attention.h"

namespace lockstep {
namespace {

// One id or a list. It does not change the model, so anything else counts as none.
std::vector<int64_t> ReadIds(const Json& field) {
  std::vector<int64_t> ids;
  for (const Json& id : field) {
    if (id.is_number_unsigned() && id <= INT32_MAX) ids.push_back(id);
  }
  return ids;
}

// Fields that change the model in every one of transformers' classes.
void RefuseOtherMathematics(ConfigTable& t, const Family& family) {
  if (t.Has("quantization_config") && !CanDequantize(t.Get("quantization_config")))
    t.Refuse("quantization_config", "Lockstep reads only FP8 with a weight_block_size, and MXFP4");
  if (t.json().value("is_causal", Json(true)) != true)
    t.Refuse("is_causal", "Lockstep has only causal attention");
  if (!t.Get("per_layer_config").empty())
    t.Refuse("per_layer_config", "blocks that differ in their fields are not supported");
  if (!t.Get("configuration_files").empty())
    t.Refuse("configuration_files", "copy the one that you mean to config.json");
  if (family.published_with_code) return;
  ConfigTable classes = t.Object("auto_map");
  if (classes.Has("AutoConfig") || classes.Has("AutoModel") ||
      classes.Has("AutoModelForCausalLM")) {
    t.Refuse("auto_map",
             "Lockstep cannot run a model's own code; if that computes what transformers' class "
             "does, remove the field");
  }
}

// Fields that ask for parts which the family's table has not given the model.
void RefuseMissingParts(ConfigTable& t, const ModelSpec& m) {
  if (!m.parts.Has(kMoe)) {
    t.Expect("num_experts", {0});
    t.Expect("num_local_experts", {0});
  }
  const bool read_by_family = !m.own_fields.empty() || LinearAttentionOf(m) != nullptr;
  for (const Json& type : read_by_family ? Json() : t.Get("layer_types")) {
    if (type == kSlidingAttention && !HasWindow(m)) {
      t.Refuse("layer_types", "this config has no sliding window for those blocks");
    } else if (type != kSlidingAttention && type != kFullAttention) {
      t.Refuse("layer_types", "this family has only full_attention and sliding_attention");
    }
  }
}

// The config of the language model, in a folder that may also have a vision tower.
Json TextPart(const Json& config) {
  if (!config.contains("vision_config") || !config.value("text_config", Json()).is_object())
    return config;
  Json text = config["text_config"];
  if (!text.contains("model_type")) text["model_type"] = TextAt(config, "model_type") + "_text";
  for (const char* shared :
       {"tie_word_embeddings", "eos_token_id", "bos_token_id", "quantization_config", "auto_map"}) {
    if (!config.value(shared, Json()).is_null()) text[shared] = config[shared];
  }
  return text;
}

StatusOr<ModelSpec> ReadSpec(const Json& json) {
  Status status;
  ConfigTable t = ConfigTable::Reading(json, status);
  std::vector<ConfigTable::Literal> types;
  for (const auto& [type, family] : Families()) types.emplace_back(type.c_str());
  t.Expect("model_type", types);
  LS_TRY(status);

  ModelSpec spec = {.family = &Families().at(json.at("model_type"))};
  RefuseOtherMathematics(t, *spec.family);
  spec.family->config(t, spec);
  RefuseMissingParts(t, spec);
  LS_TRY(status);
  return spec;
}

// What would be lost if the model were written as one of that family.
StatusOr<std::vector<Traits::Difference>> LostAs(const Family& family, ModelSpec spec) {
  const Traits wanted = spec.Describe();
  spec.family = &family;
  LS_ASSIGN(const ModelSpec read, ReadSpec(HuggingFaceConfig(spec)));
  return wanted.DifferencesFrom(read.Describe());
}

}  // namespace

StatusOr<Json> ParseConfigJson(std::string_view text, const std::string& source) {
  return ParseJsonObject(absl::StrReplaceAll(std::string(text), {{" Infinity\n", " 1e308\n"},
                                                                 {" Infinity\r", " 1e308\r"},
                                                                 {"Infinity]", "1e308]"}}),
                         source);
}

StatusOr<ModelCard> ReadHuggingFaceConfig(const std::string& folder) {
  const std::string path = folder + "/config.json";
  LS_TRY(IsPresent(path).status());
  LS_ASSIGN(const std::string text, ReadText(path, kMaxJsonBytes));
  LS_ASSIGN(ModelCard card, ParseHuggingFaceConfig(text, path));
  card.folder = folder;
  return card;
}

StatusOr<ModelCard> ParseHuggingFaceConfig(std::string_view text, const std::string& source) {
  LS_ASSIGN(const Json whole, ParseConfigJson(text, source));
  const Json json = TextPart(whole);
  if (json.value("model_type", Json()).is_null()) return BadInput(source, " has no model_type");
  LS_ASSIGN(const ModelSpec spec, Within(source, ReadSpec(json)));
  ModelCard card = {.spec = std::make_shared<ModelSpec>(spec),
                    .eos = ReadIds(json.value("eos_token_id", Json()))};
  if (const auto starts = ReadIds(json.value("bos_token_id", Json())); !starts.empty())
    card.bos = starts[0];
  return card;
}

StatusOr<ModelCard> ModelOfFiles(std::shared_ptr<const ModelFiles> files,
                                 const std::string& source) {
  LS_ASSIGN(ModelCard card, ParseHuggingFaceConfig(files->at("config.json"), source));
  ModelSpec spec = *card.spec;
  LS_TRY(Within(source, ChooseFamily(spec)));
  card.spec = std::make_shared<ModelSpec>(spec);
  card.saved_files = std::move(files);
  return card;
}

Status ChooseFamily(ModelSpec& spec) {
  std::vector<const Family*> candidates = {spec.family};
  for (const auto& [type, family] : Families()) candidates.push_back(&family);
  std::ranges::stable_partition(candidates,
                                [&](const Family* f) { return f->loads_in_transformers(spec); });
  for (const Family* family : candidates) {
    if (const auto lost = LostAs(*family, spec); !lost.ok() || !lost->empty()) continue;
    spec.family = family;
    ConfigTable names_only = ConfigTable::Writing();
    family->config(names_only, spec);
    return OkStatus();
  }
  LS_ASSIGN(const auto lost, LostAs(*spec.family, spec));
  std::vector<std::string> settings;
  for (const Traits::Difference& d : lost) {
    if (d.value != "none") settings.push_back(d.name + "=" + d.value);
  }
  return BadInput(spec.family->name, " cannot have ", Join(settings),
                  " with its other sizes, as its config.json has no way to say so");
}

Json HuggingFaceConfig(ModelSpec spec) {
  ConfigTable t = ConfigTable::Writing();
  t.Set("model_type", spec.family->model_type);
  t.Set("architectures", Json::array({spec.family->class_name}));
  spec.family->config(t, spec);
  return t.json();
}

bool TransformersHasClassFor(const ModelCard& model) {
  return model.spec->family->loads_in_transformers(*model.spec);
}

std::string ExportedName(const ModelCard& model, const std::string& saved_name) {
  const Parts& parts = model.spec->parts;
  return parts.Has(kMoe) && parts.Get(kMoe).scope == "mlp" ? AsQwenNamesIt(saved_name) : saved_name;
}

bool HasTokenizer(const ModelCard& model) {
  const auto holds = [&](const char* name) {
    if (model.saved_files) return model.saved_files->contains(name);
    return !model.folder.empty() && Exists(model.folder + "/" + name);
  };
  return holds("tokenizer.json") || holds("tokenizer.model") || holds("vocab.json");
}

}  // namespace lockstep
