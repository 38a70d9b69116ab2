#include "train/run_folder.h"

#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <tuple>

#include "core/device/cpu/host.h"
#include "core/io/file.h"
#include "dist/watchdog/deadline.h"

namespace lockstep {
namespace {

constexpr std::chrono::duration<double> kBeat(1);
constexpr int kMissedBeats = 5;

bool Changes(const std::string& dir, const std::string& record) {
  for (int look = 0; look < 4 * kMissedBeats; ++look) {
    std::this_thread::sleep_for(kBeat / 4);
    if (const std::string now = RunFolder::Heartbeat(dir); now != record) return !now.empty();
  }
  return false;
}

}  // namespace

RunFolder::~RunFolder() {
  heart_ = {};
  if (lock_) std::ignore = ftruncate(lock_->descriptor(), 0);
}

std::string RunFolder::Holder(const std::string& dir) {
  const std::string record = Heartbeat(dir);
  return !record.empty() && Changes(dir, record) ? record.substr(0, record.find('\n')) : "";
}

std::string RunFolder::Heartbeat(const std::string& dir) {
  return ReadText(LockPath(dir), 4096).value_or("");
}

Status RunFolder::Lock(bool only_if_it_exists) {
  return world_.OnRoot(
      [&] { return lock_ || (only_if_it_exists && !Exists(dir_)) ? OkStatus() : Acquire(); });
}

Status RunFolder::Acquire() {
  LS_TRY(MakeFolder(dir_, "run.dir"));
  auto file = File::Open(LockPath(dir_), File::kWrite);
  if (!file.ok()) return BadInput("run.dir: ", file.status().message());

  const File::Lock lock = file->TryLock();
  const std::string record = Heartbeat(dir_);
  const bool surely_free =
      record.empty() || (lock == File::kTaken && record.starts_with(cpu::HostName() + ","));
  if (lock == File::kHeldByAnother || (!surely_free && Changes(dir_, record))) {
    return BadInput("run.dir ", dir_, " is in use by another job (",
                    record.substr(0, record.find('\n')), "); stop that, or set another run.dir");
  }
  lock_ = *std::move(file);
  Beat(0);
  heart_ = std::jthread([this](const std::stop_token& stop) {
    for (int64_t count = 1; SleepUnlessStopped(stop, kBeat.count()); ++count) Beat(count);
  });
  return OkStatus();
}

void RunFolder::Beat(int64_t count) const {
  const std::string record = Cat(cpu::HostName(), ", process ", getpid(), "\n", count, "\n");
  lock_->WriteAt(0, record.data(), std::ssize(record)).IgnoreError();
  lock_->StartSync();  // so that other hosts see it
}

bool RunFolder::Follow() {
  const std::string moved_to = world_.Broadcast(Check().ok() ? "" : Whereabouts());
  if (!moved_to.empty()) dir_ = moved_to;
  return !moved_to.empty();
}

// Where the lock's folder is, after any move. Empty if the lock was removed.
std::string RunFolder::Whereabouts() const {
  std::error_code ignored;
  const std::string link = Cat("/proc/self/fd/", lock_->descriptor());
  const std::string dir = std::filesystem::read_symlink(link, ignored).parent_path();
  return CheckAt(dir).ok() ? dir : "";
}

Status RunFolder::CheckAt(const std::string& dir) const {
  if (!lock_) return OkStatus();
  struct stat held {};
  struct stat named {};
  if (fstat(lock_->descriptor(), &held) == 0 && stat(LockPath(dir).c_str(), &named) == 0 &&
      held.st_dev == named.st_dev && held.st_ino == named.st_ino)
    return OkStatus();
  return Failure("run.dir ", dir, " or its lock was moved or removed while this job ran");
}

}  // namespace lockstep
