#pragma once

#include "checkpoint/catalog.h"

namespace lockstep {

struct Index {
  int64_t format = 0;
  Manifest manifest;
  std::unique_ptr<BlockMap> blocks;
};

// `tables` are those of all catalogs, in any order. Returns once the file is on the disk.
Status WriteIndex(const std::string& folder, const Manifest& manifest,
                  std::vector<CatalogTable> tables);

// From the file's bytes, which HDF5 sees only if their checksum holds. A newer format is bad input,
// and not damage.
StatusOr<Index> ParseIndex(std::string_view bytes, const std::string& folder);

}  // namespace lockstep
