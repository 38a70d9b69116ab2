#pragma once

#include <cstdint>
#include <string>

#include "data/token_file.h"

namespace lockstep {

// The sizes and times of a token file, its index and its mask. It changes when they are written.
struct FileStamp {
  static StatusOr<FileStamp> Of(const TokenFile& file);
  bool operator==(const FileStamp&) const = default;

  int64_t bytes = 0;
  uint64_t times = 0;  // a hash
};

// What a run remembers of a file of data, to know it under any name and to notice a change.
struct KnownFile {
  // The `path` that a file has here.
  static std::string NameOf(const TokenFile& file);
  // Describes a file, and leaves `tokens` unset. Only with `whole` is all of the file read.
  static StatusOr<KnownFile> Of(const TokenFile& file, bool whole);

  // Whether `now` has this file's contents, as far as the two can tell.
  bool Matches(const KnownFile& now) const {
    return stamp.bytes == now.stamp.bytes && (ends == 0 || ends == now.ends) &&
           (checksum == 0 || now.checksum == 0 || checksum == now.checksum);
  }
  // The error for a file that does not match.
  Status HasChanged(const KnownFile& now) const;

  std::string path;
  int64_t tokens = 0;  // for training, from the file's start; the rest are held out
  FileStamp stamp;
  // A hash of the ids' number, and of the first and last of their bytes; 0 if it may be mended.
  uint64_t ends = 0;
  uint64_t checksum = 0;  // of all bytes, or 0 if they were too many to read
};

}  // namespace lockstep
