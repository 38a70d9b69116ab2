#pragma once

#include <vector>

#include "data/token_file.h"

namespace lockstep {

struct CutOptions {
  int64_t vocab = 0;
  std::vector<int64_t> eos;  // ids that end a document, where no index tells
  bool alone = true;         // whether the file is its source's only one
};

// The token at which data.split cuts a file, about `fraction` of the way through. That is the start
// of a document, unless none is within a million tokens. The cut depends on the file's contents, so
// it stays where it is as files come, go and move.
StatusOr<int64_t> CutBetweenDocuments(const TokenFile& file, double fraction,
                                      const CutOptions& options);

}  // namespace lockstep
