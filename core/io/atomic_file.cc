#include "core/io/atomic_file.h"

#include <absl/strings/numbers.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <filesystem>
#include <optional>

#include "core/hash.h"
#include "core/io/disk.h"
#include "core/io/file.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr int kMaxLinks = 40;  // as in Linux
constexpr int kMaxWriters = 1024;

// The descriptor of this process that a path such as /dev/fd/1 names.
std::optional<int> DescriptorOf(const fs::path& path) {
  std::error_code ignored;
  int descriptor = 0;
  if (!absl::SimpleAtoi(path.filename().string(), &descriptor) ||
      !fs::equivalent(path.parent_path(), "/proc/self/fd", ignored))
    return std::nullopt;
  return descriptor;
}

// Resolves symbolic links, so that a link stays and its target is written, even a missing one.
fs::path FollowLinks(fs::path path) {
  std::error_code ignored;
  for (int i = 0; i < kMaxLinks && fs::is_symlink(path, ignored) && !DescriptorOf(path); ++i)
    path = path.parent_path() / fs::read_symlink(path, ignored);
  return path;
}

// A draft's path: PATH.partial, or for concurrent writers PATH.1.partial and so on.
std::string DraftPath(const fs::path& target, int writer) {
  const std::string suffix = writer == 0 ? ".partial" : Cat(".", writer, ".partial");
  std::string name = target.filename();
  if (name.size() + suffix.size() > NAME_MAX) name = Cat(std::hex, Hash(name));
  return target.parent_path() / (name + suffix);
}

// Opens a draft that no living writer holds, and holds it until it is closed. Otherwise returns -1,
// with EWOULDBLOCK for one that is held. A file system without locks has one draft for all.
int Claim(const std::string& draft, int flags) {
  const int file = open(draft.c_str(), flags | O_WRONLY | O_NOFOLLOW | O_CLOEXEC, 0666);
  if (file < 0) return -1;
  const bool held = flock(file, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
  // The draft's writer may have committed it between the open and the lock.
  struct stat opened {};
  struct stat named {};
  if (!held && fstat(file, &opened) == 0 && stat(draft.c_str(), &named) == 0 &&
      opened.st_ino == named.st_ino)
    return file;
  close(file);
  errno = EWOULDBLOCK;
  return -1;
}

// Removes the drafts that killed writers left, from number `writer` on.
void RemoveDrafts(const fs::path& target, int writer) {
  for (; Exists(DraftPath(target, writer)); ++writer) {
    const std::string draft = DraftPath(target, writer);
    if (const int file = Claim(draft, 0); file >= 0) {
      unlink(draft.c_str());
      close(file);
    }
  }
}

// Opens the first free draft, and sets `draft` to its path.
int OpenDraft(const fs::path& target, std::string& draft) {
  for (int writer = 0; writer < kMaxWriters; ++writer) {
    draft = DraftPath(target, writer);
    if (const int file = Claim(draft, O_CREAT); file >= 0) {
      RemoveDrafts(target, writer + 1);
      return file;
    }
    // A link in the way, or another user's draft, is passed over like one that is held.
    const int error = errno;
    const bool taken = error == EWOULDBLOCK || error == ELOOP || (error == EACCES && Exists(draft));
    errno = error;
    if (!taken) break;
  }
  return -1;
}

}  // namespace

void AtomicFile::Discard::operator()(std::FILE* file) const {
  if (!draft.empty()) unlink(draft.c_str());  // while the lock says that the name is still ours
  std::fclose(file);
}

StatusOr<AtomicFile> AtomicFile::Create(const std::string& path) {
  const fs::path target = FollowLinks(path);
  struct stat old {};
  const bool exists = stat(target.c_str(), &old) == 0;
  if (exists ? access(target.c_str(), W_OK) != 0 && !DescriptorOf(target) : errno != ENOENT)
    return Cannot("write", path);

  std::string draft;
  int descriptor = -1;
  if (const std::optional<int> own = DescriptorOf(target)) {
    descriptor = fcntl(*own, F_DUPFD_CLOEXEC, 0);  // which goes on from where the stream stands
  } else if (exists && !S_ISREG(old.st_mode)) {
    descriptor = open(target.c_str(), O_WRONLY | O_CLOEXEC);
  } else {
    descriptor = OpenDraft(target, draft);
  }
  if (descriptor < 0) return Cannot("write", path);
  std::FILE* stream = fdopen(descriptor, "w");
  if (stream == nullptr) {
    Status failure = Cannot("write", path);
    close(descriptor);
    return failure;
  }
  AtomicFile file(draft.empty() ? path : target.string(), stream, draft);
  if (draft.empty()) return file;
  if (ftruncate(descriptor, 0) != 0) return Cannot("write", path);
  if (exists) fchmod(descriptor, old.st_mode & ACCESSPERMS);
  return file;
}

Status AtomicFile::Append(std::string_view bytes) {
  const bool whole =
      bytes.empty() || std::fwrite(bytes.data(), 1, bytes.size(), file_.get()) == bytes.size();
  return whole ? OkStatus() : Cannot("write", path_);
}

Status AtomicFile::Commit() {
  std::string& draft = file_.get_deleter().draft;
  if (std::fflush(file_.get()) != 0) return Cannot("write", path_);
  if (std::ferror(file_.get()) != 0) return Failure("cannot write ", path_, ": a part was lost");
  if (draft.empty()) return OkStatus();
  if (fsync(fileno(file_.get())) != 0 || std::rename(draft.c_str(), path_.c_str()) != 0)
    return Cannot("write", path_);
  draft.clear();
  return SyncFolder(fs::absolute(path_).parent_path());
}

}  // namespace lockstep
