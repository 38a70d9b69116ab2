#pragma once

#include <condition_variable>
#include <deque>
#include <future>
#include <mutex>
#include <thread>

#include "core/device/device.h"

namespace lockstep::cpu {

struct HostEvent : Event {
  bool Reached() const override {
    return reached.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  }

  std::shared_future<void> reached;
};

// Runs each piece of work at once, on the calling thread.
class InlineStream : public Stream {
 public:
  using Stream::Stream;

  void Enqueue(std::function<void()> host_work) override { host_work(); }
  void Record(Event& event) override;
  void Wait(Event& event) override;
  void Synchronize() override;
  void Zero(void* to, int64_t bytes) override;
  void Copy(void* to, const void* from, int64_t bytes) override;
  void Upload(void* to, const void* from_host, int64_t bytes) override;
  void Download(void* to_host, const void* from, int64_t bytes) override;
};

// Runs its work on a thread of its own.
class WorkerStream : public InlineStream {
 public:
  explicit WorkerStream(Device& device);

  void Enqueue(std::function<void()> host_work) override;

 private:
  void Serve(const std::stop_token& stop);

  std::mutex mutex_;
  std::condition_variable_any arrived_;
  std::deque<std::function<void()>> queue_;
  std::jthread thread_;
};

}  // namespace lockstep::cpu
