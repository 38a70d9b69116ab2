#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <typeindex>

#include "core/device/target.h"

namespace lockstep {

// Memory on a device, returned when the last owner lets go. It must not outlive its Device.
using Memory = std::shared_ptr<std::byte>;

class Device;

// A point in a stream's queue.
class Event {
 public:
  virtual ~Event() = default;

  // Whether the stream has got there. Any thread may ask.
  virtual bool Reached() const = 0;
  // Blocks the host until it has.
  virtual void Synchronize() const = 0;
};

// A queue of work that runs in order.
class Stream {
 public:
  explicit Stream(Device& device) : device_(device) {}
  virtual ~Stream() = default;

  Device& device() const { return device_; }
  Target target() const;

  virtual void Enqueue(std::function<void()> host_work) = 0;
  virtual void Record(Event& event) = 0;
  // Later work waits for the point at which `event` was last recorded.
  virtual void Wait(Event& event) = 0;
  virtual void Synchronize() = 0;

  virtual void Zero(void* to, int64_t bytes) = 0;
  // Either side may be memory from Device::AllocateOnHost.
  virtual void Copy(void* to, const void* from, int64_t bytes) = 0;
  // The host's side of a copy is free to use as soon as these return.
  virtual void Upload(void* to, const void* from_host, int64_t bytes) = 0;
  virtual void Download(void* to_host, const void* from, int64_t bytes) = 0;

  // Records the work that `issue` gives this stream, and runs none of it. Each call of the result
  // issues it all in one launch. Only a GPU can, and `issue` must not wait for it.
  virtual std::function<void()> Capture(const std::function<void()>& /*issue*/) { return nullptr; }

  // Working memory for one kernel: what was lent, if that is enough, or else the stream's own.
  std::byte* Scratch(int64_t bytes);
  void LendScratch(std::span<std::byte> memory) { lent_ = memory; }
  // The stream's own moves whenever this grows.
  int64_t own_scratch_bytes() const { return scratch_bytes_; }

  // This stream's instance of T, for a library's handles and plans. Made at first use.
  template <class T>
  T& State() {
    std::shared_ptr<void>& state = states_[typeid(T)];
    if (!state) state = std::make_shared<T>();
    return *static_cast<T*>(state.get());
  }

 private:
  Device& device_;
  std::span<std::byte> lent_;
  Memory scratch_;
  int64_t scratch_bytes_ = 0;
  std::map<std::type_index, std::shared_ptr<void>> states_;
};

class Device {
 public:
  // kNetwork is for the part of a collective between nodes, which runs beside the part within them.
  enum class Purpose { kCompute, kCommunication, kNetwork, kFetch, kPut, kHostWork };

  virtual ~Device() = default;

  virtual Target target() const = 0;
  DeviceKind kind() const { return target().device; }
  virtual std::string name() const = 0;
  // The GEMM throughput that MFU is measured against.
  virtual double PeakFlops() const = 0;
  virtual int64_t FreeBytes() const = 0;
  // The CPU emulates FP8.
  bool HasFp8() const { return !target().cuda() || target().compute_capability >= 89; }

  virtual std::shared_ptr<Stream> NewStream(Purpose purpose) = 0;
  virtual std::unique_ptr<Event> NewEvent() = 0;

  // Null if there is not enough.
  Memory Allocate(int64_t bytes);
  // On the host, where copies to and from the device are fastest. Null if there is not enough.
  virtual Memory AllocateOnHost(int64_t bytes) = 0;
  int64_t peak_bytes() const { return peak_bytes_; }

 private:
  virtual void* Acquire(int64_t bytes) = 0;
  virtual void Release(void* memory) = 0;

  int64_t live_bytes_ = 0;
  int64_t peak_bytes_ = 0;
};

// Kernels launched from the calling thread will use `threads` threads.
std::unique_ptr<Device> OpenCpu(int threads);

// Zero in a build without CUDA, and on a machine without a driver.
int VisibleGpus();
// Names the physical card, whatever its index in this process.
std::string GpuUuid(int index);
std::string GpuBusId(int index);  // such as 0000:3b:00.0
std::unique_ptr<Device> OpenGpu(int index);

}  // namespace lockstep
