#include "train/run_lock.h"

#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <condition_variable>
#include <filesystem>
#include <tuple>

#include "core/device/cpu/host.h"
#include "core/io/file.h"

namespace lockstep {
namespace {

constexpr std::chrono::milliseconds kBeat(1000);
constexpr int kMissedBeats = 5;

// The holder's record in the lock's file. Empty if the last holder left in good order.
std::string Record(const std::string& path) { return ReadText(path, 4096).value_or(""); }

bool Changes(const std::string& path, const std::string& record) {
  for (int look = 0; look < 4 * kMissedBeats; ++look) {
    std::this_thread::sleep_for(kBeat / 4);
    if (const std::string now = Record(path); now != record) return !now.empty();
  }
  return false;
}

}  // namespace

StatusOr<std::unique_ptr<RunLock>> RunLock::Acquire(const std::string& dir) {
  std::error_code error;
  std::filesystem::create_directories(dir, error);
  if (error) return BadInput("cannot make run.dir ", dir, ": ", error.message());
  auto file = File::Open(PathIn(dir), File::kWrite);
  if (!file.ok()) return BadInput("run.dir: ", file.status().message());

  const bool locked = flock(file->descriptor(), LOCK_EX | LOCK_NB) == 0;
  const bool held = !locked && errno == EWOULDBLOCK;
  const std::string record = Record(file->path());
  const bool surely_free = record.empty() || (locked && record.starts_with(cpu::HostName() + ","));
  if (held || (!surely_free && Changes(file->path(), record))) {
    return BadInput("run.dir ", dir, " is in use by another job (",
                    record.substr(0, record.find('\n')), "); stop that, or set another run.dir");
  }
  return std::unique_ptr<RunLock>(new RunLock(*std::move(file)));
}

RunLock::RunLock(File file) : file_(std::move(file)) {
  Beat(0);
  heart_ = std::jthread([this](const std::stop_token& stop) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    for (int64_t count = 1; !stop.stop_requested(); ++count) {
      std::condition_variable_any().wait_for(lock, stop, kBeat, [] { return false; });
      Beat(count);
    }
  });
}

RunLock::~RunLock() {
  heart_ = {};
  std::ignore = ftruncate(file_.descriptor(), 0);
}

bool RunLock::IsIn(const std::string& dir) const {
  struct stat held {};
  struct stat named {};
  return fstat(file_.descriptor(), &held) == 0 && stat(PathIn(dir).c_str(), &named) == 0 &&
         held.st_dev == named.st_dev && held.st_ino == named.st_ino;
}

std::string RunLock::Whereabouts() const {
  std::error_code ignored;
  const std::string dir =
      std::filesystem::read_symlink(Cat("/proc/self/fd/", file_.descriptor()), ignored)
          .parent_path();
  return IsIn(dir) ? dir : "";
}

void RunLock::Beat(int64_t count) const {
  const std::string record = Cat(cpu::HostName(), ", process ", getpid(), "\n", count, "\n");
  file_.WriteAt(0, record.data(), std::ssize(record)).IgnoreError();
  file_.StartSync();  // so that other hosts see it
}

}  // namespace lockstep
