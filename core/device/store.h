#pragma once

#include <memory>
#include <string>

#include "core/device/device.h"
#include "core/status.h"

namespace lockstep {

// Bytes that are kept off a device. They start as zeros. The device must outlive it.
class Store {
 public:
  static StatusOr<std::unique_ptr<Store>> InMemory(Device& device, int64_t bytes);
  // In a file without a name, which takes all its space at once and goes with the process.
  static StatusOr<std::unique_ptr<Store>> OnDisk(Device& device, int64_t bytes,
                                                 const std::string& dir);

  virtual ~Store() = default;

  // To and from the device, in the stream's order. Each of the two is for one stream.
  virtual void Fetch(int64_t offset, std::byte* to, int64_t bytes, Stream& stream) = 0;
  virtual void Put(int64_t offset, const std::byte* from, int64_t bytes, Stream& stream) = 0;

  // To and from the host, at once, while those two rest.
  virtual void Read(int64_t offset, void* to, int64_t bytes) = 0;
  virtual void Write(int64_t offset, const void* from, int64_t bytes) = 0;
  virtual void Clear() = 0;

  // Null on a disk.
  virtual std::byte* address() const = 0;
  // The first error. After one, nothing that was read can be trusted.
  virtual Status health() const = 0;
};

// The alignment of a buffer in a Store, as direct I/O needs it.
inline constexpr int64_t kStoreAlignment = 4096;

}  // namespace lockstep
