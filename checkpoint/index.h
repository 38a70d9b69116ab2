#pragma once

#include "checkpoint/manifest.h"
#include "core/status.h"

namespace lockstep {

// Returns once the file is on the disk.
Status WriteIndex(const std::string& path, const Manifest& manifest);

// From the file's bytes, which HDF5 sees only if their checksum holds. A newer format is bad input,
// and not damage.
StatusOr<Manifest> ParseIndex(std::string_view bytes, const std::string& path);

}  // namespace lockstep
