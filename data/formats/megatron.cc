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

class MegatronIndex : public DocumentIndex {
 public:
  MegatronIndex(std::string path, int64_t documents, const TokenLayout& ids, int64_t sequences)
      : DocumentIndex(std::move(path), documents, ids.count),
        sequences_(sequences),
        width_(ids.width) {}

 private:
  StatusOr<int64_t> ReadStart(OpenFiles& files, int64_t document) const override {
    int64_t sequence = 0;
    LS_TRY(files.Read(path(), kIndexHeader + 12 * sequences_ + 8 * document, &sequence,
                      sizeof sequence));
    if (sequence == sequences_) return tokens();
    if (sequence < 0 || sequence > sequences_) return -1;
    int64_t offset = 0;
    LS_TRY(
        files.Read(path(), kIndexHeader + 4 * sequences_ + 8 * sequence, &offset, sizeof offset));
    return offset < 0 ? -1 : offset / width_;
  }

  int64_t sequences_;
  int64_t width_;
};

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
  const auto start = file.At<int64_t>(kIndexHeader + 4 * sequences + 8 * (sequences - 1));
  if (start < 0 || start > ids.size() - length * width)
    return ids.CutShort(Cat(index_path, " puts ", length, " tokens at byte ", start));
  TokenLayout layout = {
      .count = start / width + length, .width = width, .is_signed = type != 1 && type != 8};
  layout.index = std::make_shared<MegatronIndex>(index_path, std::max<int64_t>(entries - 1, 0),
                                                 layout, sequences);
  return layout;
}

}  // namespace lockstep
