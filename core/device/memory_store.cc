#include <cstring>

#include "core/device/store.h"

namespace lockstep {
namespace {

class MemoryStore : public Store {
 public:
  MemoryStore(Memory memory, int64_t bytes) : memory_(std::move(memory)), bytes_(bytes) {}

  void Fetch(int64_t offset, std::byte* to, int64_t bytes, Stream& stream) override {
    stream.Copy(to, address() + offset, bytes);
  }
  void Put(int64_t offset, const std::byte* from, int64_t bytes, Stream& stream) override {
    stream.Copy(address() + offset, from, bytes);
  }
  void Read(int64_t offset, void* to, int64_t bytes) override {
    std::memcpy(to, address() + offset, bytes);
  }
  void Write(int64_t offset, const void* from, int64_t bytes) override {
    std::memcpy(address() + offset, from, bytes);
  }
  void Clear() override { std::memset(address(), 0, bytes_); }
  std::byte* address() const override { return memory_.get(); }
  Status health() const override { return OkStatus(); }

 private:
  Memory memory_;
  int64_t bytes_;
};

}  // namespace

StatusOr<std::unique_ptr<Store>> Store::InMemory(Device& device, int64_t bytes) {
  Memory memory = device.AllocateOnHost(bytes);
  if (!memory)
    return BadInput("memory.offload cannot get ", HumanBytes(bytes),
                    " of pinned host memory; offload less, or set memory.offload_dir");
  std::memset(memory.get(), 0, bytes);
  return std::make_unique<MemoryStore>(std::move(memory), bytes);
}

}  // namespace lockstep
