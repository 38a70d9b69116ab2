#include "core/device/cpu/stream.h"

#include <cstring>

namespace lockstep::cpu {

void InlineStream::Record(Event& event) {
  auto promise = std::make_shared<std::promise<void>>();
  static_cast<HostEvent&>(event).reached = promise->get_future();
  Enqueue([promise] { promise->set_value(); });
}

void InlineStream::Wait(Event& event) {
  Enqueue([reached = static_cast<HostEvent&>(event).reached] { reached.wait(); });
}

void InlineStream::Synchronize() {
  HostEvent event;
  Record(event);
  event.reached.wait();
}

void InlineStream::Zero(void* to, int64_t bytes) {
  Enqueue([=] { std::memset(to, 0, bytes); });
}

void InlineStream::Copy(void* to, const void* from, int64_t bytes) {
  Enqueue([=] { std::memcpy(to, from, bytes); });
}

void InlineStream::Upload(void* to, const void* from_host, int64_t bytes) {
  Synchronize();
  std::memcpy(to, from_host, bytes);
}

void InlineStream::Download(void* to_host, const void* from, int64_t bytes) {
  Upload(to_host, from, bytes);
}

WorkerStream::WorkerStream(Device& device)
    : InlineStream(device), thread_([this](const std::stop_token& stop) { Serve(stop); }) {}

void WorkerStream::Enqueue(std::function<void()> host_work) {
  const std::scoped_lock lock(mutex_);
  queue_.push_back(std::move(host_work));
  arrived_.notify_one();
}

void WorkerStream::Serve(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (arrived_.wait(lock, stop, [&] { return !queue_.empty(); })) {
    const std::function<void()> work = std::move(queue_.front());
    queue_.pop_front();
    lock.unlock();
    work();
    lock.lock();
  }
}

}  // namespace lockstep::cpu
