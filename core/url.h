#pragma once

#include <string>

#include "core/status.h"

namespace lockstep {

// Refuses s3://bucket/run and its kin, which the file system would take for a folder named `s3:`.
Status CheckNotUrl(const std::string& path);

}  // namespace lockstep
