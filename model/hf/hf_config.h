#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>

#include "model/model.h"

// Between config.json and a model's description, through the families' tables.
namespace lockstep {

// The object in a config.json. Python writes infinity as a bare word, which JSON lacks, and which
// this reads as a huge number.
StatusOr<nlohmann::json> ParseConfigJson(std::string_view text, const std::string& source);

// Reads the folder's config.json as transformers does. A field that would change the model, and
// that we cannot honour, is refused.
StatusOr<ModelCard> ReadHuggingFaceConfig(const std::string& folder);

// Reads the text of a config.json. Errors start with `source`.
StatusOr<ModelCard> ParseHuggingFaceConfig(std::string_view text, const std::string& source);

// The model of a checkpoint's files. It keeps them, and has no folder.
StatusOr<ModelCard> ModelOfFiles(std::shared_ptr<const ModelFiles> files,
                                 const std::string& source);

// Gives the model a family whose config.json reads back as the same model, and with that its
// tensors' names. It keeps its own if it can, and prefers one that transformers loads.
Status ChooseFamily(ModelSpec& spec);

// The fields of config.json that say what the model computes.
nlohmann::json HuggingFaceConfig(ModelSpec spec);

// If not, only Lockstep loads a folder with the model's config.json.
bool TransformersHasClassFor(const ModelCard& model);

// The name in the model's export of a tensor that a checkpoint of it holds.
std::string ExportedName(const ModelCard& model, const std::string& saved_name);

// Whether the model came with a tokenizer, so that bytes cannot be its tokens.
bool HasTokenizer(const ModelCard& model);

}  // namespace lockstep
