#include "core/device/device.h"

#include <omp.h>
#include <sys/mman.h>

#include <condition_variable>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <future>
#include <mutex>
#include <thread>

#include "core/device/cpu/host.h"
#include "core/portable.h"
#include "core/text.h"

namespace lockstep {
namespace {

// Another thread may ask while it is recorded anew.
class HostEvent : public Event {
 public:
  bool Reached() const override {
    return future().wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  }
  void Synchronize() const override { future().wait(); }
  std::shared_future<void> future() const {
    const std::scoped_lock lock(mutex_);
    return future_;
  }
  void Expect(std::promise<void>& promise) {
    const std::scoped_lock lock(mutex_);
    future_ = promise.get_future();
  }

 private:
  mutable std::mutex mutex_;
  std::shared_future<void> future_;
};

// Runs each piece of work at once, on the calling thread.
class InlineStream : public Stream {
 public:
  using Stream::Stream;

  void Enqueue(std::function<void()> host_work) override { host_work(); }
  void Record(Event& event) override {
    auto promise = std::make_shared<std::promise<void>>();
    static_cast<HostEvent&>(event).Expect(*promise);
    Enqueue([promise] { promise->set_value(); });
  }
  void Wait(Event& event) override {
    Enqueue([reached = static_cast<HostEvent&>(event).future()] { reached.wait(); });
  }
  void Synchronize() override {
    HostEvent event;
    Record(event);
    event.Synchronize();
  }

  void Zero(void* to, int64_t bytes) override {
    Enqueue([=] { std::memset(to, 0, bytes); });
  }
  void Copy(void* to, const void* from, int64_t bytes) override {
    Enqueue([=] { std::memcpy(to, from, bytes); });
  }
  void Upload(void* to, const void* from_host, int64_t bytes) override {
    Synchronize();
    std::memcpy(to, from_host, bytes);
  }
  void Download(void* to_host, const void* from, int64_t bytes) override {
    Upload(to_host, from, bytes);
  }
};

// Runs its work on a thread of its own.
class WorkerStream : public InlineStream {
 public:
  explicit WorkerStream(Device& device)
      : InlineStream(device), thread_([this](const std::stop_token& stop) { Serve(stop); }) {}

  void Enqueue(std::function<void()> host_work) override {
    const std::scoped_lock lock(mutex_);
    queue_.push_back(std::move(host_work));
    arrived_.notify_one();
  }

 private:
  void Serve(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (arrived_.wait(lock, stop, [&] { return !queue_.empty(); })) {
      const std::function<void()> work = std::move(queue_.front());
      queue_.pop_front();
      lock.unlock();
      work();
      lock.lock();
    }
  }

  std::mutex mutex_;
  std::condition_variable_any arrived_;
  std::deque<std::function<void()>> queue_;
  std::jthread thread_;
};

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
    if (purpose == Purpose::kCompute) return std::make_shared<InlineStream>(*this);
    std::shared_ptr<Stream>& worker = workers_[purpose];
    if (!worker) worker = std::make_shared<WorkerStream>(*this);
    return worker;
  }
  std::unique_ptr<Event> NewEvent() override { return std::make_unique<HostEvent>(); }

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
