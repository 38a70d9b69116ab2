#include "core/atomic_file.h"

#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <filesystem>

#include "core/disk.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

Status CannotWrite(const std::string& path) {
  const char* cause = std::strerror(errno);
  return Failure("cannot write ", path, ": ", cause);
}

}  // namespace

void AtomicFile::Discard::operator()(std::FILE* file) const {
  std::fclose(file);
  if (!draft.empty()) unlink(draft.c_str());
}

StatusOr<AtomicFile> AtomicFile::Create(const std::string& path) {
  std::error_code ignored;
  const fs::file_status old = fs::status(path, ignored);
  const bool replaces = fs::is_regular_file(old);
  if (replaces && access(path.c_str(), W_OK) != 0) return CannotWrite(path);
  // A link stays, and what it points to is replaced.
  const std::string target =
      replaces && fs::is_symlink(path, ignored) ? fs::canonical(path, ignored).string() : path;
  const std::string draft = fs::exists(old) && !replaces ? "" : target + ".partial";
  std::FILE* file = std::fopen((draft.empty() ? target : draft).c_str(), "we");
  if (file == nullptr) return CannotWrite(path);
  if (replaces) fs::permissions(draft, old.permissions(), ignored);
  return AtomicFile(target, file, draft);
}

Status AtomicFile::Append(std::string_view bytes) {
  const bool whole =
      bytes.empty() || std::fwrite(bytes.data(), 1, bytes.size(), file_.get()) == bytes.size();
  return whole ? OkStatus() : CannotWrite(path_);
}

Status AtomicFile::Commit() {
  std::string& draft = file_.get_deleter().draft;
  if (std::fflush(file_.get()) != 0) return CannotWrite(path_);
  if (draft.empty()) return OkStatus();
  if (fsync(fileno(file_.get())) != 0) return CannotWrite(path_);
  LS_TRY(Rename(draft, path_));
  draft.clear();
  return OkStatus();
}

}  // namespace lockstep
