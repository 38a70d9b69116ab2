#pragma once

#include <string>

#include "model/config.h"

namespace lockstep {

// Of mixtures that transformers has no class for. Under another type it would load them wrongly.
inline constexpr const char* kOwnModelType = "lockstep_moe";
// Of architectures that were registered from outside.
inline constexpr const char* kRegisteredModelType = "lockstep_registered";

inline constexpr int64_t kMaxExperts = 1024;  // of one block

// Reads the folder's config.json as transformers does. A field that would change the model, and
// that we cannot honour, is refused.
StatusOr<ModelConfig> ReadHuggingFaceConfig(const std::string& folder);

// The same for the text of one. Errors start with `source`.
StatusOr<ModelConfig> ParseHuggingFaceConfig(std::string_view text, const std::string& source);

// The model of a checkpoint's files. It keeps them, and has no folder.
StatusOr<ModelConfig> ModelOfFiles(std::shared_ptr<const ModelFiles> files,
                                   const std::string& source);

// Whether the model came with a tokenizer, so that bytes cannot be its tokens.
bool HasTokenizer(const ModelConfig& model);

}  // namespace lockstep
