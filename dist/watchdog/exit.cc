#include "dist/watchdog/exit.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <fstream>

#include "core/text.h"

namespace lockstep {
namespace {

constexpr int kTenthsOfGrace = 50;

// Whether the process is a launcher that serves this job and no other.
bool IsLauncher(pid_t process) {
  constexpr std::array kNames = {"mpirun", "mpiexec", "orterun", "orted", "prterun"};
  std::string name;
  std::ifstream(Cat("/proc/", process, "/comm")) >> name;
  return std::ranges::count(kNames, name.substr(0, name.find('.'))) > 0;
}

// Kills the launcher if it lingers. Runs in a forked child, so it may use only system calls.
void Outlast(pid_t launcher) {
  setsid();
  for (int descriptor = 0; descriptor < 1 << 16; ++descriptor) close(descriptor);
  for (int tenth = 0; tenth < kTenthsOfGrace; ++tenth) {
    if (kill(launcher, 0) != 0) return;
    usleep(100'000);
  }
  kill(launcher, SIGKILL);
}

}  // namespace

void AbandonJob() {
  const pid_t parent = getppid();
  if (IsLauncher(parent) && fork() == 0) Outlast(parent);
  _exit(1);
}

}  // namespace lockstep
