#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "data/ranges.h"

namespace lockstep {

// How the ends of documents are found, besides those of files.
struct DocumentRule {
  bool operator==(const DocumentRule&) const = default;

  std::vector<int64_t> eos;  // ids that end a document
  bool everywhere = false;   // and not only in files whose index does not tell
};

// A gap of tokens that nothing is read from, and then `count` of a run's known files end to end.
struct FileRange {
  bool operator==(const FileRange&) const = default;

  int64_t gap = 0;
  int64_t first = 0;
  int64_t count = 0;
};

// How far a run has read into one list of files, at one length of sequence. The files are cut into
// windows of that length, which the cursor visits in a new order each epoch:
//
//   files     | a          | gap | b                    |
//   windows   |  2  |  0  |  5  |  3  |  6  |  1  |  4  |     with the turn at which each is
//   visited
//
// When the files, the length or the packing change, a new cursor follows the old one. In its first
// epoch it leaves out the tokens that earlier cursors have visited, and joins what remains of their
// windows into whole sequences. Its gaps keep the windows where they were, so that most remain
// whole.
struct Cursor {
  bool operator==(const Cursor&) const = default;

  std::string source;  // empty once later cursors have all of its files
  int64_t tokens = 0;  // that the source has given, under this cursor and those before it
  std::vector<FileRange> layout;
  int64_t seq_len = 0;
  bool shuffle = false;
  uint64_t seed = 0;
  int64_t epoch = 0;
  int64_t turn = 0;  // the windows visited since that epoch began
  // Visited and not yet given, in the files end to end: less than a sequence of a stream, or the
  // pieces that wait to be packed, oldest first. Later cursors take such pieces for unread.
  TokenRanges pending;
  std::optional<DocumentRule> packs;  // with data.pack=documents
};

// A run's place in its data.
struct Cursors {
  bool operator==(const Cursors&) const = default;

  int64_t sequences = 0;
  std::vector<Cursor> all;      // oldest first
  std::vector<int64_t> active;  // by source of the blend: its index in `all`
};

}  // namespace lockstep
