#include "train/stop.h"

#include <unistd.h>

#include <atomic>
#include <csignal>
#include <thread>

#include "core/io/file.h"
#include "core/stopwatch.h"

namespace lockstep {
namespace {

std::atomic<int> last_signal = 0;

const Stopwatch& SinceLaunch() {
  static const Stopwatch watch;
  return watch;
}

std::string OwnReason(const RunSettings& run, const World& world) {
  if (const int signal = StopSignal(); signal != 0)
    return Cat(signal == SIGTERM  ? "SIGTERM"
               : signal == SIGINT ? "SIGINT"
                                  : "SIGUSR1",
               " to rank ", world.rank());
  if (!world.is_root()) return "";
  if (unlink(StopFileIn(ExpandHome(run.dir)).c_str()) == 0) return "the stop file";
  const bool late =
      run.stop_after_minutes > 0 && SinceLaunch().seconds() >= 60 * run.stop_after_minutes;
  return late ? "run.stop_after_minutes" : "";
}

}  // namespace

void ListenForStop() {
  SinceLaunch();
  struct sigaction action = {};
  action.sa_handler = [](int signal) { last_signal = signal; };
  action.sa_flags = SA_RESTART;
  for (const int signal : {SIGUSR1, SIGTERM}) sigaction(signal, &action, nullptr);
  action.sa_flags |= static_cast<int>(SA_RESETHAND);  // a second Ctrl-C does not wait for the save
  sigaction(SIGINT, &action, nullptr);
  // A handler, unlike SIG_IGN, does not pass on to the programs that this one starts.
  action.sa_handler = [](int /*signal*/) {};
  action.sa_flags = SA_RESTART;
  for (const int signal : {SIGHUP, SIGPIPE}) sigaction(signal, &action, nullptr);
}

void KeepSignalsFromKernels() {
  std::thread([] {
    for (;;) pause();
  }).detach();
  sigset_t handled;
  sigemptyset(&handled);
  for (const int signal : {SIGUSR1, SIGTERM, SIGINT, SIGHUP}) sigaddset(&handled, signal);
  pthread_sigmask(SIG_BLOCK, &handled, nullptr);
}

int StopSignal() {
  // A signal may still be on its way to the thread that takes them.
  sigset_t pending;
  sigpending(&pending);
  for (const int signal : {SIGUSR1, SIGTERM, SIGINT}) {
    if (sigismember(&pending, signal) == 1) return signal;
  }
  return last_signal;
}

std::string AgreeOnStop(const RunSettings& run, const World& world) {
  const std::string own = OwnReason(run, world);
  const auto first = static_cast<int>(world.Min(own.empty() ? world.size() : world.rank()));
  return first == world.size() ? "" : world.Broadcast(own, first);
}

}  // namespace lockstep
