#include "data/adopt.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <ranges>
#include <unordered_map>

#include "core/hash.h"
#include "data/file_layout.h"

namespace lockstep {
namespace {

// Takes the forgotten files out of a layout, and out of the pieces that are pending in it.
void DropFiles(const std::vector<bool>& forgotten, const std::vector<KnownFile>& known,
               FileLayout& layout, TokenRanges& pending) {
  for (int64_t kept = 0; const PlacedFile& placed : layout.files) {
    const TokenRange file = {kept, known[placed.file].tokens};
    if (!forgotten[placed.file]) {
      kept = file.end();
      continue;
    }
    std::erase_if(pending, [&](const TokenRange& piece) { return piece.Meet(file).count > 0; });
    for (TokenRange& piece : pending) piece.first -= piece.first >= file.end() ? file.count : 0;
  }
  std::erase_if(layout.files, [&](const PlacedFile& placed) { return forgotten[placed.file]; });
}

// A cursor that has gone on into another epoch starts there, without gaps, and the cursors before
// it lose its files. So every cursor is within one epoch, and tells what that has visited.
void ForgetPastEpochs(const std::vector<KnownFile>& known, std::vector<Cursor>& cursors) {
  std::vector<bool> forgotten(known.size());
  for (Cursor& c : std::views::reverse(cursors)) {
    FileLayout layout = FileLayout::Expand(c.layout, known);
    const int64_t later_turns = c.turn - layout.Windows(c);
    if (later_turns > 0) {
      FileLayout plain;
      for (const PlacedFile& placed : layout.files) plain.Add(placed.file, 0, known);
      layout = std::move(plain);
      const int64_t windows = std::max<int64_t>(layout.Windows(c), 1);
      c.epoch += 1 + (later_turns - 1) / windows;
      c.turn = (later_turns - 1) % windows + 1;
    }
    DropFiles(forgotten, known, layout, c.pending);
    for (const PlacedFile& placed : layout.files) forgotten[placed.file] = later_turns > 0;
    c.layout = layout.files.empty() ? std::vector<FileRange>() : layout.Compress(known);
  }
  std::erase_if(cursors, [](const Cursor& c) { return c.layout.empty(); });
}

class Adoption {
 public:
  Adoption(const std::vector<KnownFile>& known, std::vector<Cursor>& cursors)
      : known_(known), cursors_(cursors), latest_(known.size()), holdings_(cursors.size()) {
    for (int64_t i = 0; i < std::ssize(cursors); ++i) {
      for (const auto& [file, start] : FileLayout::Expand(cursors[i].layout, known).files)
        latest_[file] = {i, start};
    }
    for (size_t file = 0; file < known.size(); ++file) {
      if (latest_[file].cursor >= 0) holdings_[latest_[file].cursor] += known[file].tokens;
    }
  }

  // The cursor that reads this very source, or -1.
  int64_t CursorOf(const WantedSource& source) const {
    const int64_t index = latest_[source.files[0]].cursor;
    if (index < 0) return -1;
    const Cursor& c = cursors_[index];
    const auto is_own = [&](int64_t file) { return latest_[file].cursor == index; };
    const auto only_aligns = [&](const FileRange& range) { return range.gap < c.seq_len; };
    const bool same =
        c.seq_len == source.seq_len && c.shuffle == source.shuffle && c.packs == source.packs &&
        std::ranges::equal(FileLayout::Expand(c.layout, known_).files, source.files, {},
                           &PlacedFile::file) &&
        std::ranges::all_of(source.files, is_own) && std::ranges::all_of(c.layout, only_aligns);
    return same ? index : -1;
  }

  // Adds a cursor for the source, and returns a note for the user.
  std::string AddCursor(const WantedSource& source) {
    FileLayout layout;
    std::map<int64_t, int64_t> taken;  // tokens of files, by the cursor that had them
    bool recut = false;
    for (const int64_t file : source.files) {
      const auto [before, start] = latest_[file];
      const bool same_windows = before >= 0 && cursors_[before].seq_len == source.seq_len;
      const int64_t shift = same_windows ? (start - layout.size) % source.seq_len : 0;
      layout.Add(file, shift < 0 ? shift + source.seq_len : shift, known_);
      if (before >= 0) taken[before] += known_[file].tokens;
      recut = recut || (before >= 0 && (!same_windows || cursors_[before].packs != source.packs));
    }
    Cursor cursor = {.source = source.name,
                     .layout = layout.Compress(known_),
                     .seq_len = source.seq_len,
                     .shuffle = source.shuffle,
                     .seed = source.seed,
                     .packs = source.packs};
    for (const auto& [before, tokens] : taken) cursor.tokens += HandOver(before, tokens);
    // A new seed, since the earlier cursor's order, or a copy's, would repeat the same tokens.
    if (!taken.empty()) cursor.seed = Hash(Cat(cursors_.size(), " ", cursor.tokens), cursor.seed);
    if (const int copies = CopiesBefore(source); copies > 0)
      cursor.seed = Hash(Cat(copies), cursor.seed);
    cursors_.push_back(std::move(cursor));
    if (taken.empty()) return Cat(source.name, " is new to this run, and is read from its start");
    std::string note = Cat(source.name, " goes on with the tokens that this epoch has not read");
    if (!recut || !source.shuffle) return note;
    return Cat(note, ", so until its end ",
               source.packs ? "a document that was read in part comes in pieces"
                            : "a sequence may join pieces that lie apart in the files");
  }

 private:
  struct Place {
    int64_t cursor = -1;
    int64_t start = 0;  // in its layout
  };

  // The share of a cursor's count of tokens that goes with files of this size.
  int64_t HandOver(int64_t index, int64_t size) {
    Cursor& c = cursors_[index];
    int64_t& holding = holdings_[index];
    const int64_t share =
        size == holding ? c.tokens
                        : std::llround(static_cast<double>(c.tokens) * static_cast<double>(size) /
                                       static_cast<double>(holding));
    c.tokens -= share;
    holding -= size;
    if (holding == 0) c.source.clear();
    return share;
  }

  int CopiesBefore(const WantedSource& source) {
    uint64_t contents = 0;
    for (const int64_t file : source.files) contents = Hash(Cat(known_[file].ends), contents);
    return copies_[contents]++;
  }

  const std::vector<KnownFile>& known_;
  std::vector<Cursor>& cursors_;
  std::vector<Place> latest_;      // by file: the last cursor that has it
  std::vector<int64_t> holdings_;  // by cursor: the tokens of the files whose last it is
  std::unordered_map<uint64_t, int> copies_;
};

}  // namespace

std::vector<std::string> Adopt(const std::vector<WantedSource>& sources,
                               const std::vector<KnownFile>& known, Cursors& cursors) {
  const bool in_progress = cursors.sequences > 0;
  ForgetPastEpochs(known, cursors.all);
  Adoption adoption(known, cursors.all);
  std::vector<std::string> notes;
  cursors.active.clear();
  for (const WantedSource& source : sources) {
    int64_t index = adoption.CursorOf(source);
    if (index < 0) {
      index = std::ssize(cursors.all);
      const std::string note = adoption.AddCursor(source);
      if (in_progress) notes.push_back(note);
    }
    cursors.all[index].source = source.name;
    cursors.active.push_back(index);
  }
  return notes;
}

std::vector<std::pair<std::string, int64_t>> TokensBySource(const Cursors& cursors) {
  std::vector<std::pair<std::string, int64_t>> counts;
  std::unordered_map<std::string_view, size_t> places;
  for (const Cursor& c : cursors.all) {
    if (c.source.empty()) continue;
    const auto [place, is_new] = places.emplace(c.source, counts.size());
    if (is_new) counts.emplace_back(c.source, 0);
    counts[place->second].second += c.tokens;
  }
  return counts;
}

}  // namespace lockstep
