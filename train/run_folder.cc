#include "train/run_folder.h"

#include "core/io/file.h"

namespace lockstep {

Status RunFolder::Lock(bool only_if_it_exists) {
  return world_.OnRoot([&] {
    if (lock_ || (only_if_it_exists && !Exists(dir_))) return OkStatus();
    LS_ASSIGN(lock_, RunLock::Acquire(dir_));
    return OkStatus();
  });
}

bool RunFolder::Follow() {
  const std::string moved_to = world_.Broadcast(Check().ok() ? "" : lock_->Whereabouts());
  if (!moved_to.empty()) dir_ = moved_to;
  return !moved_to.empty();
}

Status RunFolder::CheckAt(const std::string& dir) const {
  if (!lock_ || lock_->IsIn(dir)) return OkStatus();
  return Failure("run.dir ", dir, " or its lock was moved or removed while this job ran");
}

}  // namespace lockstep
