#include "dist/collectives/communicator.h"

#include "dist/collectives/hierarchical.h"

namespace lockstep {
namespace {

// Counts what another communicator sends.
class Meter : public Communicator {
 public:
  Meter(const World& members, std::unique_ptr<Communicator> inner, Traffic& traffic)
      : Communicator(members),
        inner_(std::move(inner)),
        nodes_(members.AllGather(members.node())),
        traffic_(traffic) {}

  void AllReduce(const Tensor& in, const Tensor& out, Stream& stream) override {
    CountRing(2 * in.bytes());
    inner_->AllReduce(in, out, stream);
  }
  void ReduceScatter(const Tensor& parts, const Tensor& out, Stream& stream) override {
    CountRing(parts.bytes());
    inner_->ReduceScatter(parts, out, stream);
  }
  void AllGather(const Tensor& in, const Tensor& parts, Stream& stream) override {
    CountRing(parts.bytes());
    inner_->AllGather(in, parts, stream);
  }
  void SendRecv(const std::vector<Transfer>& transfers, Stream& stream) override {
    for (const Transfer& t : transfers) Count(t.peer, t.is_send ? t.tensor.bytes() : 0);
    inner_->SendRecv(transfers, stream);
  }
  std::string Fault() const override { return inner_->Fault(); }

 private:
  void CountRing(int64_t bytes) { Count((rank() + 1) % size(), bytes * (size() - 1) / size()); }
  void Count(int peer, int64_t bytes) {
    if (peer == rank()) return;
    (nodes_[peer] == nodes_[rank()] ? traffic_.within_node : traffic_.between_nodes) += bytes;
  }

  std::unique_ptr<Communicator> inner_;
  std::vector<int64_t> nodes_;  // by member
  Traffic& traffic_;
};

}  // namespace

void Communicator::AllToAll(const Tensor& in, const Tensor& out, Stream& stream) {
  std::vector<Transfer> transfers;
  for (int peer = 0; peer < size_; ++peer) {
    transfers.push_back({peer, true, in.Part(peer, size_)});
    transfers.push_back({peer, false, out.Part(peer, size_)});
  }
  SendRecv(transfers, stream);
}

void Communicator::Run(Collective collective, const Tensor& in, const Tensor& out, Stream& stream) {
  constexpr std::array kMethods = {&Communicator::AllReduce, &Communicator::ReduceScatter,
                                   &Communicator::AllGather, &Communicator::AllToAll};
  (this->*kMethods.at(static_cast<int>(collective)))(in, out, stream);
}

std::unique_ptr<Communicator> ConnectFlat(const World& members, [[maybe_unused]] DeviceKind device,
                                          Traffic& traffic, std::optional<Level> level) {
#if LOCKSTEP_WITH_CUDA
  if (device == DeviceKind::kCuda)
    return std::make_unique<Meter>(members, ConnectNccl(members), traffic);
#endif
  return std::make_unique<Meter>(members, ConnectMpi(members, level), traffic);
}

Collectives ResolveCollectives(Collectives asked, DeviceKind device, const NodeMap& map) {
  const bool routes_itself = asked == Collectives::kAuto && device == DeviceKind::kCuda;  // NCCL
  return routes_itself || !map.has_two_levels() ? Collectives::kFlat : asked;
}

std::unique_ptr<Communicator> Connect(const World& members, Collectives algorithm, Device& device,
                                      Traffic& traffic) {
  const NodeMap map(members.AllGather(members.node()));
  algorithm = ResolveCollectives(algorithm, device.kind(), map);
  if (algorithm == Collectives::kFlat) return ConnectFlat(members, device.kind(), traffic);
  return ConnectHierarchical(members, map, /*by_size=*/algorithm == Collectives::kAuto, device,
                             traffic);
}

}  // namespace lockstep
