#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "data/token_file.h"

namespace lockstep {

// A tokenizer's files: their bytes by name.
using TokenizerBytes = std::map<std::string, std::string>;

// The tokenizer of a run, for its checkpoints and exports, or nothing if none is known.
//
// `files` are all that the run reads. `known` is the tokenizer that its model or checkpoint comes
// with, if any, and `whose` names that, as in "the model in smol/". Tokenizers agree if they give
// the same ids to the same tokens; of two that differ only by added tokens the larger is returned,
// and of equal ones the first, with the class and end token that made the tokens. Any other
// difference is refused, as is a recorded tokenizer with more than `vocab` ids. Files that record
// no tokenizer pass.
StatusOr<TokenizerBytes> AgreeOnTokenizer(const std::vector<TokenFile>& files,
                                          const TokenizerBytes& known, const std::string& whose,
                                          int64_t vocab);

}  // namespace lockstep
