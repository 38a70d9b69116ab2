#include "dist/communicator.h"

namespace lockstep {

void Communicator::AllToAll(const Tensor& in, const Tensor& out, Stream& stream) {
  std::vector<Transfer> transfers;
  for (int peer = 0; peer < size_; ++peer) {
    transfers.push_back({peer, true, in.Part(peer, size_)});
    transfers.push_back({peer, false, out.Part(peer, size_)});
  }
  Exchange(transfers, stream);
}

std::unique_ptr<Communicator> Connect(const World& members, [[maybe_unused]] DeviceKind device) {
#if LOCKSTEP_WITH_CUDA
  if (device == DeviceKind::kCuda) return ConnectNccl(members);
#endif
  return ConnectMpi(members);
}

}  // namespace lockstep
