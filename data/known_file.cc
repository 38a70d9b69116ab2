#include "data/known_file.h"

#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>

#include "core/hash.h"

namespace lockstep {
namespace {

constexpr int64_t kEndBytes = 4096;
constexpr int64_t kPieceBytes = 1 << 20;

StatusOr<struct stat> Stat(const std::string& path) {
  struct stat info {};
  if (stat(path.c_str(), &info) != 0) return BadInput(path, ": ", std::strerror(errno));
  return info;
}

Status AddToHash(OpenFiles& open, const std::string& path, int64_t begin, int64_t end,
                 uint64_t& hash) {
  std::string piece;
  for (int64_t at = begin; at < end; at += kPieceBytes) {
    piece.resize(std::min(kPieceBytes, end - at));
    LS_TRY(open.Read(path, at, piece.data(), std::ssize(piece)));
    hash = Checksum(piece, hash);
  }
  return OkStatus();
}

}  // namespace

StatusOr<FileStamp> FileStamp::Of(const TokenFile& file) {
  FileStamp stamp;
  for (const std::string& path : file.paths()) {
    LS_ASSIGN(const auto info, Stat(path));
    stamp.bytes += info.st_size;
    stamp.times = Hash(std::to_string(info.st_mtim.tv_sec), stamp.times + info.st_mtim.tv_nsec);
  }
  return stamp;
}

std::string KnownFile::NameOf(const TokenFile& file) {
  return std::filesystem::path(file.path()).lexically_normal();
}

StatusOr<KnownFile> KnownFile::Of(const TokenFile& file, bool whole) {
  KnownFile known = {.path = NameOf(file), .ends = static_cast<uint64_t>(file.size())};
  LS_ASSIGN(known.stamp, FileStamp::Of(file));
  OpenFiles open;
  LS_ASSIGN(const auto ids, Stat(file.path()));
  const int64_t end = std::min<int64_t>(kEndBytes, ids.st_size);
  LS_TRY(AddToHash(open, file.path(), 0, end, known.ends));
  LS_TRY(AddToHash(open, file.path(), ids.st_size - end, ids.st_size, known.ends));
  if (!whole) return known;
  for (const std::string& path : file.paths()) {
    LS_ASSIGN(const auto info, Stat(path));
    LS_TRY(AddToHash(open, path, 0, info.st_size, known.checksum));
  }
  return known;
}

Status KnownFile::HasChanged(const KnownFile& now) const {
  return Damaged(now.path, " has changed since the run first read it",
                 stamp.bytes == now.stamp.bytes
                     ? ""
                     : Cat(", in size from ", stamp.bytes, " to ", now.stamp.bytes, " bytes"),
                 "; restore it, or give the new file another name to have it read as new data");
}

}  // namespace lockstep
