#include "kernels/stand_in.h"

#include <algorithm>
#include <cstring>
#include <thread>
#include <vector>

#include "core/stopwatch.h"

namespace lockstep::kernels {

// MPI polls while it waits, and so does this.
void StandIn::OnCpu(Stream& stream) const {
  stream.Enqueue([all = std::vector(results.begin(), results.end()), *this] {
    const Stopwatch watch;
    for (const auto& [to, bytes] : all) {
      for (int64_t at = 0; at < bytes; at += source.bytes())
        std::memmove(to + at, source.data(), std::min(source.bytes(), bytes - at));
    }
    while (watch.seconds() < seconds) std::this_thread::yield();
  });
}

}  // namespace lockstep::kernels
