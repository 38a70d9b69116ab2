#include "dist/watchdog/deadline.h"

#include <condition_variable>

#include "core/device/cpu/host.h"
#include "core/log.h"
#include "core/text.h"
#include "dist/watchdog/exit.h"

namespace lockstep {

Deadline::Deadline(double timeout_s, const std::string& awaited) {
  if (timeout_s == 0) return;
  thread_ = std::jthread([=](const std::stop_token& stop) {
    const std::chrono::duration<double> limit(std::max(timeout_s, 60.0));
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any().wait_for(lock, stop, limit, [] { return false; });
    if (stop.stop_requested()) return;
    Log(Cat("a rank on ", cpu::HostName(), " has waited too long for ", awaited,
            "; see run.timeout_s"));
    AbandonJob();
  });
}

}  // namespace lockstep
