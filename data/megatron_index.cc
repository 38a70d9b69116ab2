#include "data/megatron_index.h"

#include <algorithm>
#include <array>

// After the header come each sequence's length (i32), each one's byte offset (i64), and each
// document's first sequence (i64), with one entry more for the end.
namespace lockstep {
namespace {

constexpr std::string_view kMagic = {"MMIDIDX\0\0", 9};
constexpr int64_t kHeader = 34;
constexpr std::array kWidths = {0, 1, 1, 2, 4, 8, 0, 0, 2};  // by type code

}  // namespace

StatusOr<MegatronIndex> MegatronIndex::Open(const std::string& path, const MappedFile& ids) {
  LS_ASSIGN(const MappedFile file, MappedFile::Peek(path));
  if (!file.bytes().starts_with(kMagic))
    return BadInput(path, " is not a Megatron index: it lacks the magic number");
  if (file.size() < kHeader) return file.CutShort("its header alone takes 34");
  const auto type = file.At<uint8_t>(17);
  if (file.At<uint64_t>(9) != 1 || type >= kWidths.size() || kWidths[type] == 0) {
    return BadInput(path, " has version ", file.At<uint64_t>(9), " and type ", int{type},
                    "; only version 1 with an integer type is known");
  }
  const auto sequences = file.At<int64_t>(18);
  const auto entries = file.At<int64_t>(26);
  if (sequences == 0) return BadInput(path, " lists no sequences");
  if (std::min(sequences, entries) < 0 || std::max(sequences, entries) > file.size() ||
      kHeader + 12 * sequences + 8 * entries > file.size()) {
    return file.CutShort(Cat("its header counts ", sequences, " sequences"));
  }

  // Sequences lie end to end, so the last one tells where the ids stop.
  const int64_t width = kWidths[type];
  const int64_t length = file.At<uint32_t>(kHeader + 4 * (sequences - 1));
  const auto start = file.At<int64_t>(kHeader + 4 * sequences + 8 * (sequences - 1));
  if (start < 0 || start > ids.size() - length * width)
    return ids.CutShort(Cat(path, " puts ", length, " tokens at byte ", start));
  MegatronIndex index;
  index.path_ = path;
  index.sequences_ = sequences;
  index.documents_ = std::max<int64_t>(entries - 1, 0);
  index.tokens_ = start / width + length;
  index.width_ = width;
  index.is_signed_ = type != 1 && type != 8;
  return index;
}

StatusOr<int64_t> MegatronIndex::StartOf(OpenFiles& files, int64_t document) const {
  int64_t sequence = 0;
  LS_TRY(files.Read(path_, kHeader + 12 * sequences_ + 8 * document, &sequence, sizeof sequence));
  if (sequence == sequences_) return tokens_;
  int64_t offset = -1;
  if (sequence >= 0 && sequence < sequences_)
    LS_TRY(files.Read(path_, kHeader + 4 * sequences_ + 8 * sequence, &offset, sizeof offset));
  if (offset >= 0 && offset / width_ <= tokens_) return offset / width_;
  return BadInput(path_, " is damaged: document ", document, " lies outside the tokens");
}

Status MegatronIndex::MarkStarts(OpenFiles& files, int64_t first, std::span<uint8_t> starts) const {
  int64_t document = 0;
  for (int64_t end = documents_; document < end;) {
    const int64_t middle = (document + end) / 2;
    LS_ASSIGN(const int64_t start, StartOf(files, middle));
    if (start < first) document = middle + 1;
    if (start >= first) end = middle;
  }
  for (; document < documents_; ++document) {
    LS_ASSIGN(const int64_t start, StartOf(files, document));
    if (start < first)
      return BadInput(path_, " is damaged: document ", document, " is out of order");
    if (start - first >= std::ssize(starts)) break;
    starts[start - first] = 1;
  }
  return OkStatus();
}

}  // namespace lockstep
