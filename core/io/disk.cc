#include "core/io/disk.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <filesystem>

namespace lockstep {

Status Cannot(const char* verb, const std::string& path) {
  const char* cause = std::strerror(errno);
  return Failure("cannot ", verb, " ", path, ": ", cause);
}

StatusOr<File> File::Open(const std::string& path, Mode mode) {
  const int descriptor =
      open(path.c_str(), O_CLOEXEC | (mode == kRead ? O_RDONLY : O_RDWR | O_CREAT), 0666);
  if (descriptor >= 0) return File(path, descriptor);
  if (mode == kRead && errno == ENOENT) return Damaged(path, " is missing");
  return Cannot(mode == kRead ? "read" : "write", path);
}

File& File::operator=(File&& other) noexcept {
  std::swap(path_, other.path_);
  std::swap(descriptor_, other.descriptor_);
  return *this;
}

File::~File() {
  if (descriptor_ >= 0) close(descriptor_);
}

int64_t File::Size() const { return lseek(descriptor_, 0, SEEK_END); }

Status File::ReadAt(int64_t offset, void* to, int64_t bytes) const {
  for (int64_t done = 0; done < bytes;) {
    const ssize_t count =
        pread(descriptor_, static_cast<char*>(to) + done, bytes - done, offset + done);
    if (count == 0) return Damaged(path_, " is cut short");
    if (count < 0 && errno != EINTR) return Cannot("read", path_);
    if (count > 0) done += count;
  }
  return OkStatus();
}

StatusOr<std::string> File::ReadAll() const {
  if (!std::filesystem::is_regular_file(path_)) return Damaged(path_, " is not a file");
  std::string bytes(Size(), 0);
  LS_TRY(ReadAt(0, bytes.data(), std::ssize(bytes)));
  return bytes;
}

Status File::WriteAt(int64_t offset, const void* from, int64_t bytes) const {
  for (int64_t done = 0; done < bytes;) {
    const ssize_t count =
        pwrite(descriptor_, static_cast<const char*>(from) + done, bytes - done, offset + done);
    if (count < 0 && errno != EINTR) return Cannot("write", path_);
    if (count > 0) done += count;
  }
  return OkStatus();
}

File::Lock File::TryLock() const {
  if (flock(descriptor_, LOCK_EX | LOCK_NB) == 0) return kTaken;
  return errno == EWOULDBLOCK ? kHeldByAnother : kUnsupported;
}

void File::StartSync() const { sync_file_range(descriptor_, 0, 0, SYNC_FILE_RANGE_WRITE); }

// A network file system may report a full disk only now.
Status File::Close() {
  if (fsync(descriptor_) != 0) return Cannot("write", path_);
  posix_fadvise(descriptor_, 0, 0, POSIX_FADV_DONTNEED);  // the cache is better spent on tokens
  return close(std::exchange(descriptor_, -1)) == 0 ? OkStatus() : Cannot("write", path_);
}

StatusOr<std::string> ReadBytes(const std::string& path) {
  LS_ASSIGN(const File file, File::Open(path, File::kRead));
  return file.ReadAll();
}

Status SyncFolder(const std::string& path) {
  LS_ASSIGN(const File folder, File::Open(path, File::kRead));
  // Some file systems have nothing to sync for a folder, and say EINVAL.
  return fsync(folder.descriptor()) == 0 || errno == EINVAL ? OkStatus() : Cannot("sync", path);
}

Status TryWritingIn(const std::string& folder) {
  std::string path = folder + "/.probe-XXXXXX";
  const int file = mkstemp(path.data());
  if (file < 0) return Cannot("write in", folder);
  close(file);
  unlink(path.c_str());
  return OkStatus();
}

Status Rename(const std::string& from, const std::string& to) {
  if (std::rename(from.c_str(), to.c_str()) != 0) return Cannot("rename", from);
  return SyncFolder(std::filesystem::absolute(to).parent_path());
}

}  // namespace lockstep
