#include "checkpoint/pin.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <functional>

#include "checkpoint/manifest.h"
#include "core/device/cpu/host.h"
#include "core/io/file.h"

// A reader takes a shared lock on the index, as HDF5's own readers do. File locks may be missing,
// or hold only within a host, so it also leaves a file with its host's name.
namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr const char* kReader = "reader-";
constexpr std::chrono::hours kLongestRead(24);

std::string OwnPrefix() { return kReader + cpu::HostName() + "@"; }

int OpenIndex(const std::string& folder, int mode) {
  return open(IndexPath(folder).c_str(), mode | O_CLOEXEC | O_NONBLOCK);
}

// The folder's time goes on telling when the checkpoint was saved.
void KeepingTime(const std::string& folder, const std::function<void()>& change) {
  std::error_code error;
  const fs::file_time_type time = fs::last_write_time(folder, error);
  change();
  if (!error) fs::last_write_time(folder, time, error);
}

}  // namespace

Status KeepForGood(const std::string& folder, const std::string& reason) {
  return IsKeptForGood(folder) ? OkStatus() : WriteText(folder + "/keep", reason + "\n");
}

bool IsKeptForGood(const std::string& folder) { return Exists(folder + "/keep"); }

Pin::Pin(const std::string& folder) {
  const int index = OpenIndex(folder, O_RDONLY);
  if (index < 0) return;
  flock(index, LOCK_SH);
  std::string mark = Cat(folder, "/", OwnPrefix(), "XXXXXX");
  KeepingTime(folder, [&] {
    if (const int file = mkostemp(mark.data(), O_CLOEXEC); file >= 0) close(file);
  });
  hold_ = {nullptr, [folder, mark, index](void* /*nothing*/) {
             KeepingTime(folder, [&] { unlink(mark.c_str()); });
             close(index);
           }};
}

bool IsPinned(const std::string& folder) {
  if (IsKeptForGood(folder)) return true;
  const int index = OpenIndex(folder, O_RDWR);  // as NFS needs for this lock
  const bool free_here = flock(index, LOCK_EX | LOCK_NB) == 0;
  const bool held = !free_here && errno == EWOULDBLOCK;
  if (index >= 0) close(index);
  std::error_code ignored;
  const auto is_reader = [&](const fs::directory_entry& entry) {
    const std::string name = entry.path().filename();
    return name.starts_with(kReader) && !(free_here && name.starts_with(OwnPrefix())) &&
           entry.last_write_time(ignored) > fs::file_time_type::clock::now() - kLongestRead;
  };
  return held || std::any_of(fs::directory_iterator(folder, ignored), {}, is_reader);
}

}  // namespace lockstep
