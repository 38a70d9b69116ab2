#pragma once

#include <memory>

#include "checkpoint/manifest.h"

// What grows with the ranks is kept out of the index, in tables: one of each array's blocks, and
// one of the shards. Some ranks each write a few tables into a catalog file. A table is a tree of
// pages, in which a reader takes only the paths to the rows that it wants:
//
//   index.h5          catalog-00008.h5                          shard-00123.h5
//   root ---------->  page page ... page          (height 1)
//                      '-> block block ... block  (height 0) ---->  tiles
namespace lockstep {

// Points to a page, whose rows point to pages in turn, or at height 0 are the table's own.
struct CatalogPage {
  Rectangle bounds;  // of all rows below it
  int64_t height = 0;
  int64_t offset = 0;  // in bytes, from the catalog's first page
  int64_t rows = 0;
  uint64_t checksum = 0;
};

struct CatalogFile {
  int64_t number = 0;  // the rank that wrote it
  int64_t bytes = 0;
  uint64_t checksum = 0;
  int64_t pages_offset = 0;
};

struct CatalogTable {
  int64_t number = 0;  // its array's; the table of shards comes after all arrays
  CatalogFile catalog;
  CatalogPage root;
};

// The rank that writes a table.
int CatalogWriterOf(int64_t table, int ranks);

// Takes all blocks of some arrays, and all shards or none. Returns once the file is on the disk.
StatusOr<std::vector<CatalogTable>> WriteCatalog(const std::string& folder, int64_t number,
                                                 const std::vector<Array>& arrays,
                                                 std::vector<Block> blocks,
                                                 std::vector<Shard> shards);

// Null if the tables are not those of these arrays, in order. It reads nothing yet.
std::unique_ptr<BlockMap> MapOfCatalogs(const std::string& folder, const std::vector<Array>& arrays,
                                        std::vector<CatalogTable> tables);

}  // namespace lockstep
