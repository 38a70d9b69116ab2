#include "core/io/file.h"

#include <absl/cleanup/cleanup.h>
#include <absl/strings/ascii.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "core/hash.h"
#include "core/io/atomic_file.h"

namespace lockstep {

StatusOr<MappedFile> MappedFile::Open(const std::string& path) {
  // The size must be that of the very file that is mapped. Opening a pipe must not wait.
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) return BadInput(path, ": ", std::strerror(errno));
  const absl::Cleanup closed = [descriptor] { close(descriptor); };
  struct stat info {};
  if (fstat(descriptor, &info) != 0) return BadInput(path, ": ", std::strerror(errno));
  if (!S_ISREG(info.st_mode)) return BadInput(path, " is not a regular file");
  if (info.st_size == 0) return BadInput(path, " is empty");
  void* data = mmap(nullptr, info.st_size, PROT_READ, MAP_SHARED, descriptor, 0);
  if (data == MAP_FAILED) return Failure("cannot map ", path, ": ", std::strerror(errno));

  MappedFile file;
  file.path_ = path;
  file.size_ = info.st_size;
  file.data_ = {static_cast<char*>(data), [size = info.st_size](char* at) { munmap(at, size); }};
  return file;
}

StatusOr<MappedFile> MappedFile::Peek(const std::string& path) {
  LS_ASSIGN(MappedFile file, Open(path));
  madvise(const_cast<char*>(file.data_.get()), file.size_, MADV_RANDOM);
  return file;
}

uint64_t MappedFile::Fingerprint() const {
  const int64_t end = std::min<int64_t>(size_, 64 << 10);
  return Hash(bytes().substr(0, end), Hash(bytes().substr(size_ - end), size_));
}

StatusOr<std::string> ReadText(const std::string& path, int64_t max_bytes) {
  std::ifstream file(path, std::ios::binary);
  std::string text;
  for (std::array<char, 4096> block{}; file;) {
    text.append(block.data(), file.read(block.data(), block.size()).gcount());
    if (std::ssize(text) > max_bytes) {
      return BadInput(path, " is larger than the limit of ", HumanBytes(max_bytes));
    }
  }
  if (!file.eof()) return BadInput(path, ": ", std::strerror(errno));
  if (text.find('\0') != std::string::npos)
    return BadInput(path, " holds NUL bytes, as UTF-16 and binary files do; save it as UTF-8 text");
  return std::string(WithoutBom(text));
}

Status WriteText(const std::string& path, std::string_view text) {
  LS_ASSIGN(AtomicFile file, AtomicFile::Create(path));
  LS_TRY(file.Append(text));
  return file.Commit();
}

bool Exists(const std::string& path) { return access(path.c_str(), F_OK) == 0; }

bool IsFolder(const std::string& path) { return !path.empty() && Exists(path + "/."); }

std::vector<std::string> NamesIn(const std::string& folder) {
  std::vector<std::string> names;
  std::error_code absent;
  for (const auto& entry : std::filesystem::directory_iterator(folder, absent))
    names.push_back(entry.path().filename());
  return names;
}

Status MakeFolder(const std::string& path, std::string_view key) {
  std::error_code error;
  std::filesystem::create_directories(path, error);
  if (!error) return OkStatus();
  return BadInput("cannot make ", key, key.empty() ? "" : " ", path, ": ", error.message());
}

void RemoveFolder(const std::string& path) {
  std::error_code ignored;
  std::filesystem::remove_all(path, ignored);
}

std::string ExpandHome(const std::string& path) {
  const char* home = std::getenv("HOME");
  return home != nullptr && path.starts_with("~/") ? home + path.substr(1) : path;
}

Status CheckNotUrl(const std::string& path) {
  const size_t colon = path.find(":/");
  if (colon == std::string::npos) return OkStatus();
  // fsspec chains schemes with `::`, and scp puts a user and a host in their place.
  const std::string scheme = path.substr(0, colon);
  const bool is_scheme = std::ranges::all_of(scheme, [](char c) {
    return absl::ascii_isalnum(c) || std::string_view("+-._:@").find(c) != std::string::npos;
  });
  // Libraries that tidy paths leave one of the two slashes.
  const bool is_local = path[colon + 2] != '/' && IsFolder(scheme + ":");
  if (!is_scheme || is_local) return OkStatus();
  return BadInput(path.substr(0, 200), " is a URL, where a path is wanted; ",
                  scheme == "file" ? "leave out file://"
                                   : "give a path on a mounted file system, and download or upload "
                                     "the files with the store's own tool");
}

}  // namespace lockstep
