#include "checkpoint/pin.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <filesystem>

#include "core/cpu/host.h"
#include "core/disk.h"
#include "core/file.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr const char* kReader = "reader-";
constexpr std::chrono::hours kLongestRead(24);

std::string OwnPrefix() { return kReader + cpu::HostName() + "@"; }

// File locks may hold only within a host, so only there does a missing one tell of a kill.
bool IsLivePin(const fs::directory_entry& entry) {
  const std::string name = entry.path().filename();
  if (!name.starts_with(kReader)) return false;
  if (name.starts_with(OwnPrefix())) {
    const StatusOr<File> file = File::Open(entry.path(), File::kRead);
    if (file.ok() && flock(file->descriptor(), LOCK_SH | LOCK_NB) == 0) return false;
    if (file.ok() && errno == EWOULDBLOCK) return true;
  }
  std::error_code ignored;
  return entry.last_write_time(ignored) > fs::file_time_type::clock::now() - kLongestRead;
}

}  // namespace

Status KeepForGood(const std::string& folder, const std::string& reason) {
  return IsKeptForGood(folder) ? OkStatus() : WriteText(folder + "/keep", reason + "\n");
}

bool IsKeptForGood(const std::string& folder) { return Exists(folder + "/keep"); }

Pin::Pin(const std::string& folder) {
  std::string path = Cat(folder, "/", OwnPrefix(), "XXXXXX");
  const int descriptor = mkostemp(path.data(), O_CLOEXEC);
  if (descriptor < 0) return;
  flock(descriptor, LOCK_EX);
  hold_ = {nullptr, [path, descriptor](void* /*nothing*/) {
             close(descriptor);
             unlink(path.c_str());
           }};
}

bool IsPinned(const std::string& folder) {
  std::error_code ignored;
  return IsKeptForGood(folder) ||
         std::any_of(fs::directory_iterator(folder, ignored), fs::directory_iterator(), IsLivePin);
}

}  // namespace lockstep
