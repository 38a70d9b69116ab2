#include "core/device/device.h"

#include <omp.h>
#include <sys/mman.h>

#include <cstdlib>

#include "core/device/cpu/host.h"
#include "core/device/cpu/stream.h"
#include "core/portable.h"
#include "core/text.h"

namespace lockstep {
namespace {

class CpuDevice : public Device {
 public:
  explicit CpuDevice(int threads) : threads_(threads) { omp_set_num_threads(threads); }

  Target target() const override { return Target(DeviceKind::kCpu); }
  std::string name() const override {
    return Cat(cpu::ProcessorName(), ", ", threads_, threads_ == 1 ? " thread" : " threads");
  }
  double PeakFlops() const override { return threads_ * cpu::PeakFlopsOfOneCore(); }
  int64_t FreeBytes() const override { return cpu::AvailableMemory(); }

  // All groups share one thread for each purpose, so MPI sees one order.
  std::shared_ptr<Stream> NewStream(Purpose purpose) override {
    if (purpose == Purpose::kCompute) return std::make_shared<cpu::InlineStream>(*this);
    std::shared_ptr<Stream>& worker = workers_[purpose];
    if (!worker) worker = std::make_shared<cpu::WorkerStream>(*this);
    return worker;
  }
  std::unique_ptr<Event> NewEvent() override { return std::make_unique<cpu::HostEvent>(); }

  Memory AllocateOnHost(int64_t bytes) override {
    return {static_cast<std::byte*>(Acquire(bytes)), std::free};
  }

 private:
  void* Acquire(int64_t bytes) override {
    constexpr int64_t kHugePage = 2 << 20;
    const int64_t alignment = bytes < kHugePage ? 256 : kHugePage;
    void* memory = std::aligned_alloc(alignment, RoundUp(bytes, alignment));
    if (memory != nullptr && alignment == kHugePage) madvise(memory, bytes, MADV_HUGEPAGE);
    return memory;
  }
  void Release(void* memory) override { std::free(memory); }

  int threads_;
  std::map<Purpose, std::shared_ptr<Stream>> workers_;
};

}  // namespace

std::unique_ptr<Device> OpenCpu(int threads) { return std::make_unique<CpuDevice>(threads); }

}  // namespace lockstep
