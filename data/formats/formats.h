#pragma once

#include <string>

#include "core/file.h"
#include "data/token_layout.h"

// The formats of docs/token-files.md. Each reads only headers, and checks them against the sizes.
namespace lockstep {

StatusOr<TokenLayout> MegatronLayout(const MappedFile& ids, const std::string& index_path);

}  // namespace lockstep
