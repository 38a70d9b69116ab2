#include "core/device/device.h"
#include "core/device/peak_flops.h"

#include <absl/strings/escaping.h>

#include <algorithm>
#include <array>
#include <utility>

#include "core/device/cuda/runtime.h"
#include "core/device/spare_sms.h"

namespace lockstep {
namespace {

struct CudaEvent : Event {
  explicit CudaEvent(int device_index) : device(device_index) {
    LS_CUDA(cudaEventCreateWithFlags(&handle, cudaEventDisableTiming));
  }
  CudaEvent(const CudaEvent&) = delete;
  ~CudaEvent() override { cudaEventDestroy(handle); }

  bool Reached() const override {
    cudaSetDevice(device);  // or a new thread would open the first GPU
    return cudaEventQuery(handle) == cudaSuccess;
  }
  void Synchronize() const override { LS_CUDA(cudaEventSynchronize(handle)); }

  int device;
  cudaEvent_t handle = nullptr;
};

class CudaStream : public Stream {
 public:
  CudaStream(Device& device, int priority) : Stream(device) {
    LS_CUDA(cudaStreamCreateWithPriority(&handle_, cudaStreamNonBlocking, priority));
  }
  CudaStream(const CudaStream&) = delete;
  ~CudaStream() override { cudaStreamDestroy(handle_); }

  cudaStream_t handle() const { return handle_; }

  void Enqueue(std::function<void()> host_work) override {
    using Work = std::function<void()>;
    const auto run = [](void* work) { (*std::unique_ptr<Work>(static_cast<Work*>(work)))(); };
    LS_CUDA(cudaLaunchHostFunc(handle_, run, new Work(std::move(host_work))));
  }
  void Record(Event& event) override {
    LS_CUDA(cudaEventRecord(static_cast<CudaEvent&>(event).handle, handle_));
  }
  void Wait(Event& event) override {
    LS_CUDA(cudaStreamWaitEvent(handle_, static_cast<CudaEvent&>(event).handle));
  }
  void Synchronize() override { LS_CUDA(cudaStreamSynchronize(handle_)); }

  void Zero(void* to, int64_t bytes) override { LS_CUDA(cudaMemsetAsync(to, 0, bytes, handle_)); }
  void Copy(void* to, const void* from, int64_t bytes) override {
    LS_CUDA(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, handle_));
  }
  // The runtime stages pageable memory before it returns.
  void Upload(void* to, const void* from_host, int64_t bytes) override {
    LS_CUDA(cudaMemcpyAsync(to, from_host, bytes, cudaMemcpyHostToDevice, handle_));
  }
  void Download(void* to_host, const void* from, int64_t bytes) override {
    LS_CUDA(cudaMemcpyAsync(to_host, from, bytes, cudaMemcpyDeviceToHost, handle_));
    Synchronize();
  }

  // Other threads, as the watchdog's, go on calling CUDA meanwhile.
  std::function<void()> Capture(const std::function<void()>& issue) override {
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t ready = nullptr;
    LS_CUDA(cudaStreamBeginCapture(handle_, cudaStreamCaptureModeRelaxed));
    issue();
    LS_CUDA(cudaStreamEndCapture(handle_, &graph));
    LS_CUDA(cudaGraphInstantiateWithFlags(&ready, graph, 0));
    LS_CUDA(cudaGraphDestroy(graph));
    return [this, kept = std::shared_ptr<CUgraphExec_st>(ready, cudaGraphExecDestroy)] {
      LS_CUDA(cudaGraphLaunch(kept.get(), handle_));
    };
  }

 private:
  cudaStream_t handle_ = nullptr;
};

cudaDeviceProp Properties(int index) {
  cudaDeviceProp properties{};
  LS_CUDA(cudaGetDeviceProperties(&properties, index));
  return properties;
}

class CudaDevice : public Device {
 public:
  explicit CudaDevice(int index) : index_(index), properties_(Properties(index)) {
    LS_CUDA(cudaSetDevice(index));
  }

  Target target() const override {
    return Target::Gpu(10 * properties_.major + properties_.minor, LOCKSTEP_WITH_CUTLASS != 0);
  }
  std::string name() const override { return properties_.name; }

  double PeakFlops() const override {
    int kilohertz = 0;
    LS_CUDA(cudaDeviceGetAttribute(&kilohertz, cudaDevAttrClockRate, index_));
    return GpuPeakFlops(name(), target().compute_capability, properties_.multiProcessorCount,
                        1e3 * kilohertz);
  }

  int64_t FreeBytes() const override {
    size_t free = 0;
    size_t total = 0;
    LS_CUDA(cudaMemGetInfo(&free, &total));
    return static_cast<int64_t>(free);
  }

  // Communication goes first, or a long GEMM would keep its few blocks waiting.
  std::shared_ptr<Stream> NewStream(Purpose purpose) override {
    return std::make_shared<CudaStream>(*this, purpose == Purpose::kCompute ? 0 : -1);
  }
  std::unique_ptr<Event> NewEvent() override { return std::make_unique<CudaEvent>(index_); }

  Memory AllocateOnHost(int64_t bytes) override {
    void* memory = nullptr;
    if (cudaMallocHost(&memory, bytes) == cudaSuccess)
      return {static_cast<std::byte*>(memory), cudaFreeHost};
    cudaGetLastError();
    return nullptr;
  }

 private:
  void* Acquire(int64_t bytes) override {
    void* memory = nullptr;
    if (cudaMalloc(&memory, bytes) == cudaSuccess) return memory;
    cudaGetLastError();  // or the next launch would report it
    return nullptr;
  }
  void Release(void* memory) override { LS_CUDA(cudaFree(memory)); }

  int index_;
  cudaDeviceProp properties_;
};

}  // namespace

cudaStream_t cuda::Native(Stream& stream) { return static_cast<CudaStream&>(stream).handle(); }

int cuda::Attribute(cudaDeviceAttr attribute) {
  int device = 0;
  int value = 0;
  LS_CUDA(cudaGetDevice(&device));
  LS_CUDA(cudaDeviceGetAttribute(&value, attribute, device));
  return value;
}

int cuda::UsableSms(Stream& stream) {
  const int all = Attribute(cudaDevAttrMultiProcessorCount);
  return std::max(all - stream.State<SpareSms>().count, all / 2);
}

int VisibleGpus() {
  int count = 0;
  return cudaGetDeviceCount(&count) == cudaSuccess ? count : 0;
}

std::string GpuUuid(int index) {
  const cudaUUID_t uuid = Properties(index).uuid;
  return absl::BytesToHexString({uuid.bytes, sizeof uuid.bytes});
}

std::string GpuBusId(int index) {
  std::array<char, 32> text{};
  LS_CUDA(cudaDeviceGetPCIBusId(text.data(), text.size(), index));
  return text.data();
}

std::unique_ptr<Device> OpenGpu(int index) { return std::make_unique<CudaDevice>(index); }

}  // namespace lockstep
