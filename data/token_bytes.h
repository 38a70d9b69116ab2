#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "core/status.h"

namespace lockstep {

// By id, the bytes of text that each token stands for; 0 for a special token. Empty unless the
// files have a tokenizer.json whose tokens spell their text, as byte-level BPE's and
// SentencePiece's do. WordPiece's do not, since it drops spaces.
StatusOr<std::vector<int32_t>> BytesOfTokens(const std::map<std::string, std::string>& files);

}  // namespace lockstep
