#include "core/device/stamps.h"

#include <nvtx3/nvToolsExt.h>

#include "core/device/cuda/runtime.h"

namespace lockstep {
namespace {

class CudaStamps : public Stamps {
 public:
  CudaStamps() = default;
  CudaStamps(const CudaStamps&) = delete;
  ~CudaStamps() override {
    for (cudaEvent_t event : events_) cudaEventDestroy(event);
  }

  void Begin(Stream& stream, const std::string& name) override {
    nvtxRangePushA(name.c_str());
    Record(stream);
  }
  void End(Stream& stream) override {
    Record(stream);
    nvtxRangePop();
  }
  std::vector<double> Seconds() const override {
    std::vector<double> all;
    for (cudaEvent_t event : events_) {
      float milliseconds = 0;
      LS_CUDA(cudaEventElapsedTime(&milliseconds, events_.front(), event));
      all.push_back(milliseconds / 1e3);
    }
    return all;
  }

 private:
  void Record(Stream& stream) {
    LS_CUDA(cudaEventCreate(&events_.emplace_back()));
    LS_CUDA(cudaEventRecord(events_.back(), cuda::Native(stream)));
  }

  std::vector<cudaEvent_t> events_;
};

}  // namespace

std::unique_ptr<Stamps> NewCudaStamps() { return std::make_unique<CudaStamps>(); }

}  // namespace lockstep
