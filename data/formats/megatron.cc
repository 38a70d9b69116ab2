#include <algorithm>
#include <array>
#include <filesystem>

#include "data/formats/formats.h"

// A .bin of bare ids, and an .idx. After the index's header come each sequence's length (i32), each
// one's byte offset (i64), and each document's first sequence (i64), with one entry more for the
// end.
namespace lockstep {
namespace {

constexpr std::string_view kIndexMagic = {"MMIDIDX\0\0", 9};
constexpr int64_t kIndexHeader = 34;
constexpr std::array kWidths = {0, 1, 1, 2, 4, 8, 0, 0, 2};  // by type code

}  // namespace

bool MegatronIndexHasEntries(const std::string& index_path) {
  std::error_code missing;
  return std::filesystem::file_size(index_path, missing) >= kIndexHeader + 12 + 8 && !missing;
}

StatusOr<TokenLayout> MegatronLayout(const MappedFile& ids, const std::string& index_path) {
  LS_ASSIGN(const MappedFile file, MappedFile::Peek(index_path));
  if (!file.bytes().starts_with(kIndexMagic))
    return BadInput(index_path, " is not a Megatron index: it lacks the magic number");
  if (file.size() < kIndexHeader) return file.CutShort("its header alone takes 34");
  const auto type = file.At<uint8_t>(17);
  if (file.At<uint64_t>(9) != 1 || type >= kWidths.size() || kWidths[type] == 0) {
    return BadInput(index_path, " has version ", file.At<uint64_t>(9), " and type ", int{type},
                    "; only version 1 with an integer type is known");
  }
  const auto sequences = file.At<int64_t>(18);
  const auto entries = file.At<int64_t>(26);
  if (sequences == 0) return BadInput(index_path, " lists no sequences");
  if (std::min(sequences, entries) < 0 || std::max(sequences, entries) > file.size() ||
      kIndexHeader + 12 * sequences + 8 * entries > file.size()) {
    return file.CutShort(Cat("its header counts ", sequences, " sequences"));
  }

  // Sequences lie end to end, so the last one tells where the ids stop.
  const int64_t width = kWidths[type];
  const int64_t length = file.At<uint32_t>(kIndexHeader + 4 * (sequences - 1));
  const int64_t offsets_at = kIndexHeader + 4 * sequences;
  const auto start = file.At<int64_t>(offsets_at + 8 * (sequences - 1));
  if (start < 0 || start > ids.size() - length * width)
    return ids.CutShort(Cat(index_path, " puts ", length, " tokens at byte ", start));
  return TokenLayout{.count = start / width + length,
                     .width = width,
                     .is_signed = type != 1 && type != 8,
                     .index = {index_path, std::max<int64_t>(entries - 1, 0), sequences}};
}

StatusOr<int64_t> MegatronStart(const TokenLayout& ids, OpenFiles& files, int64_t document) {
  const auto& [path, documents, sequences] = ids.index;
  const int64_t offsets_at = kIndexHeader + 4 * sequences;
  int64_t sequence = 0;
  LS_TRY(files.Read(path, offsets_at + 8 * (sequences + document), &sequence, 8));
  if (sequence == sequences) return ids.count;
  if (sequence < 0 || sequence > sequences) return -1;
  int64_t offset = 0;
  LS_TRY(files.Read(path, offsets_at + 8 * sequence, &offset, 8));
  return offset < 0 ? -1 : offset / ids.width;
}

}  // namespace lockstep
