#include "core/io/direct_io.h"

#include <fcntl.h>
#include <unistd.h>
#if LOCKSTEP_WITH_URING
#include <liburing.h>
#endif

#include <algorithm>

#include "core/check.h"
#include "core/device/store.h"
#include "core/portable.h"

namespace lockstep {

#if LOCKSTEP_WITH_URING
namespace {

constexpr int kRequests = 16;

std::shared_ptr<io_uring> NewRing() {
  auto ring = std::make_unique<io_uring>();
  if (io_uring_queue_init(kRequests, ring.get(), 0) != 0) return nullptr;
  return {ring.release(),
          [](io_uring* used) { io_uring_queue_exit(std::unique_ptr<io_uring>(used).get()); }};
}

bool MoveByRing(io_uring* ring, int file, bool writes, int64_t offset, std::byte* memory,
                int64_t bytes) {
  const int64_t each = RoundUp(CeilDiv(bytes, kRequests), kStoreAlignment);
  int requests = 0;
  for (int64_t at = 0; at < bytes; at += each, ++requests) {
    io_uring_prep_rw(writes ? IORING_OP_WRITE : IORING_OP_READ, io_uring_get_sqe(ring), file,
                     memory + at, std::min(each, bytes - at), offset + at);
  }
  const int submitted = io_uring_submit(ring);
  int64_t moved = 0;
  for (int left = submitted; left > 0;) {
    io_uring_cqe* result = nullptr;
    const int error = io_uring_wait_cqe(ring, &result);
    if (error == -EINTR) continue;
    LS_CHECK(error == 0);
    moved += result->res;
    io_uring_cqe_seen(ring, result);
    --left;
  }
  return submitted == requests && moved == bytes;
}

}  // namespace
#endif

DirectIo::DirectIo(const File& file)
    : file_(file),
      direct_(
          open(Cat("/proc/self/fd/", file.descriptor()).c_str(), O_RDWR | O_DIRECT | O_CLOEXEC)) {
#if LOCKSTEP_WITH_URING
  ring_ = NewRing();
#endif
}

DirectIo::~DirectIo() {
  if (direct_ >= 0) close(direct_);
}

bool DirectIo::MovePages(bool writes, int64_t offset, std::byte* memory, int64_t bytes) {
  if (direct_ < 0) return false;
#if LOCKSTEP_WITH_URING
  if (ring_ && MoveByRing(ring_.get(), direct_, writes, offset, memory, bytes)) return true;
  ring_ = nullptr;
#endif
  return (writes ? pwrite(direct_, memory, bytes, offset)
                 : pread(direct_, memory, bytes, offset)) == bytes;
}

Status DirectIo::Move(bool writes, int64_t offset, std::byte* memory, int64_t bytes) {
  const auto plainly = [&](int64_t first, int64_t count) {
    return writes ? file_.WriteAt(offset + first, memory + first, count)
                  : file_.ReadAt(offset + first, memory + first, count);
  };
  const int64_t head = std::min(RoundUp(offset, kStoreAlignment) - offset, bytes);
  const int64_t pages = (bytes - head) / kStoreAlignment * kStoreAlignment;
  if (pages == 0 || !MovePages(writes, offset + head, memory + head, pages))
    return plainly(0, bytes);
  LS_TRY(plainly(0, head));
  return plainly(head + pages, bytes - head - pages);
}

}  // namespace lockstep
