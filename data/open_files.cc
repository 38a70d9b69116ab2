#include "data/open_files.h"

#include <zlib.h>

#include <algorithm>
#include <array>
#include <vector>

#include "core/io/file.h"
#include "core/portable.h"

namespace lockstep {
namespace {

constexpr size_t kMostOpen = 64;
constexpr int64_t kBlock = 4096;
constexpr std::array<char, 8> kMagic = {'L', 'S', 'S', 'U', 'M', 'S', 1, 0};

// The header of a .sums file. A CRC-32 of each block follows it.
struct SumsHeader {
  std::array<char, 8> magic{};
  int64_t size = 0;
};

Status Changed(const std::string& path, const std::string& how) {
  return Damaged(path, " is not what `lockstep tokenize` wrote: ", how,
                 "; restore it or tokenize again, or if you changed it on purpose, remove ",
                 SumsOf(path));
}

}  // namespace

StatusOr<OpenFiles::Entry> OpenFiles::Entry::Open(const std::string& path) {
  LS_ASSIGN(File file, File::Open(path, File::kRead));
  if (!Exists(SumsOf(path))) return Entry{std::move(file)};
  LS_ASSIGN(File sums, File::Open(SumsOf(path), File::kRead));
  SumsHeader header;
  LS_TRY(sums.ReadAt(0, &header, sizeof header));
  if (header.magic != kMagic)
    return BadInput(sums.path(), " lacks the header of checksums of version 1");
  if (header.size != file.Size())
    return Changed(path, Cat("it has ", file.Size(), " bytes, and had ", header.size));
  return Entry{std::move(file), std::move(sums), header.size};
}

Status OpenFiles::Entry::ReadChecked(int64_t offset, void* to, int64_t bytes) const {
  if (offset < 0 || offset > size - bytes) return Damaged(file.path(), " is cut short");
  const int64_t first = offset / kBlock * kBlock;
  std::vector<Bytef> blocks(std::min(RoundUp(offset + bytes, kBlock), size) - first);
  std::vector<uint32_t> crcs(CeilDiv(std::ssize(blocks), kBlock));
  LS_TRY(file.ReadAt(first, blocks.data(), std::ssize(blocks)));
  LS_TRY(sums->ReadAt(int64_t{sizeof(SumsHeader)} + 4 * (first / kBlock), crcs.data(),
                      4 * std::ssize(crcs)));
  for (int64_t at = 0; at < std::ssize(blocks); at += kBlock) {
    if (crc32_z(0, &blocks[at], std::min(kBlock, std::ssize(blocks) - at)) != crcs[at / kBlock])
      return Changed(file.path(), Cat("the block at byte ", first + at, " fails its checksum"));
  }
  std::copy_n(blocks.begin() + (offset - first), bytes, static_cast<Bytef*>(to));
  return OkStatus();
}

Status OpenFiles::Read(const std::string& path, int64_t offset, void* to, int64_t bytes) {
  auto found = files_.find(path);
  if (found == files_.end()) {
    if (files_.size() == kMostOpen) files_.clear();
    LS_ASSIGN(Entry opened, Entry::Open(path));
    found = files_.emplace(path, std::move(opened)).first;
  }
  const Entry& entry = found->second;
  return entry.sums ? entry.ReadChecked(offset, to, bytes) : entry.file.ReadAt(offset, to, bytes);
}

}  // namespace lockstep
