#include <nccl.h>

#include <cstdlib>

#include "core/device/cuda/runtime.h"
#include "dist/collectives/communicator.h"
#include "dist/topology/host_checks.h"

#define LS_NCCL(call)                                                           \
  do {                                                                          \
    const ncclResult_t ls_result = (call);                                      \
    if (ls_result != ncclSuccess) {                                             \
      Die(__FILE__, __LINE__,                                                   \
          Cat(ncclGetErrorString(ls_result), ": ", ncclGetLastError(nullptr))); \
    }                                                                           \
  } while (false)

namespace lockstep {
namespace {

ncclDataType_t TypeOf(const Tensor& tensor) {
  constexpr std::array kTypes = {ncclFloat32, ncclBfloat16, ncclFloat64,
                                 ncclInt32,   ncclUint8,    ncclUint8};
  return kTypes[static_cast<int>(tensor.dtype)];
}

class NcclCommunicator : public Communicator {
 public:
  explicit NcclCommunicator(const World& members) : Communicator(members) {
    // Kernels of different communicators may overlap, but start in the order of their issue.
    setenv("NCCL_LAUNCH_ORDER_IMPLICIT", "1", 0);
    ncclUniqueId id{};
    if (members.is_root()) LS_NCCL(ncclGetUniqueId(&id));
    members.Broadcast({id.internal, sizeof id}).copy(id.internal, sizeof id);
    LS_NCCL(ncclCommInitRank(&comm_, members.size(), id, members.rank()));
  }
  NcclCommunicator(const NcclCommunicator&) = delete;
  ~NcclCommunicator() override { ncclCommDestroy(comm_); }

  void AllReduce(const Tensor& in, const Tensor& out, Stream& stream) override {
    LS_NCCL(ncclAllReduce(in.data(), out.data(), out.size(), TypeOf(out), ncclSum, comm_,
                          cuda::Native(stream)));
  }

  void ReduceScatter(const Tensor& parts, const Tensor& out, Stream& stream) override {
    LS_NCCL(ncclReduceScatter(parts.data(), out.data(), out.size(), TypeOf(out), ncclSum, comm_,
                              cuda::Native(stream)));
  }

  void AllGather(const Tensor& in, const Tensor& parts, Stream& stream) override {
    LS_NCCL(
        ncclAllGather(in.data(), parts.data(), in.size(), TypeOf(in), comm_, cuda::Native(stream)));
  }

  void SendRecv(const std::vector<Transfer>& transfers, Stream& stream) override {
    LS_NCCL(ncclGroupStart());
    for (const auto& [peer, is_send, t] : transfers) {
      LS_NCCL(is_send ? ncclSend(t.data(), t.size(), TypeOf(t), peer, comm_, cuda::Native(stream))
                      : ncclRecv(t.data(), t.size(), TypeOf(t), peer, comm_, cuda::Native(stream)));
    }
    LS_NCCL(ncclGroupEnd());
  }

  std::string Fault() const override {
    ncclResult_t state = ncclSuccess;
    ncclCommGetAsyncError(comm_, &state);
    if (state == ncclSuccess || state == ncclInProgress) return "";
    const std::string_view detail = ncclGetLastError(comm_);
    return Cat("NCCL reports ", ncclGetErrorString(state), detail.empty() ? "" : ": ", detail);
  }

 private:
  ncclComm_t comm_ = nullptr;
};

}  // namespace

Status CheckConcurrentNccl() {
  int nccl = 0;
  int driver = 0;
  LS_NCCL(ncclGetVersion(&nccl));
  LS_CUDA(cudaDriverGetVersion(&driver));
  return CheckConcurrentNccl(nccl, driver);
}

std::unique_ptr<Communicator> ConnectNccl(const World& members) {
  return std::make_unique<NcclCommunicator>(members);
}

}  // namespace lockstep
