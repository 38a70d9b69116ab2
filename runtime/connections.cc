#include "runtime/connections.h"

#include <algorithm>
#include <vector>

#include "graph/group_usage.h"

namespace lockstep {
namespace {

constexpr int64_t kLeastRoom = 256;

// NCCL connects a pair of ranks when they first talk, and an algorithm when a message's size first
// picks it. So each peer is greeted, and each size of each collective runs once, on `room`.
void Rehearse(const GroupUsage& usage, std::byte* room, Communicator& communicator,
              Stream& stream) {
  for (const auto& [collective, dtype, count] : usage.collectives) {
    const Tensor whole = Tensor::Dense(dtype, count, 1, room);
    const auto own = [&] { return whole.Part(communicator.rank(), communicator.size()); };
    communicator.Run(collective, collective == Collective::kAllGather ? own() : whole,
                     collective == Collective::kReduceScatter ? own() : whole, stream);
  }
  const Tensor words = Tensor::Dense(DType::kI32, 2, 1, room);
  std::vector<Transfer> transfers;
  for (const int peer : usage.peers) {
    transfers.push_back({peer, true, words.Rows(0, 1)});
    transfers.push_back({peer, false, words.Rows(1, 1)});
  }
  if (!transfers.empty()) communicator.SendRecv(transfers, stream);
  stream.Synchronize();
}

}  // namespace

Status Connections::Connect(const Program& program, const World& world) {
  std::array<GroupUsage, kGroups> usages = UsageOfGroups(program);
  int64_t bytes = kLeastRoom;
  for (GroupUsage& usage : usages) {
    if (device_.kind() == DeviceKind::kCpu) usage.collectives.clear();  // MPI keeps no such buffers
    for (const auto& [collective, dtype, count] : usage.collectives)
      bytes = std::max(bytes, count * SizeOf(dtype));
  }
  const Memory room = device_.Allocate(bytes);
  LS_TRY(world.Agree(room ? OkStatus()
                          : Failure(device_.name(), " has not even ", HumanBytes(bytes),
                                    " free; is another job using it?")));
  const auto stream = device_.NewStream(Device::Purpose::kCommunication);
  stream->Zero(room.get(), bytes);

  for (int i = 0; !IsLocal(static_cast<Group>(i)); ++i) {
    if (!world.Any(usages[i].any)) continue;
    const World members = world.Split(program.groups[static_cast<Group>(i)].leader);
    if (!members.Any(usages[i].any)) continue;
    if (!communicators_[i])
      communicators_[i] = lockstep::Connect(members, program.collectives, device_, traffic_);
    Rehearse(usages[i], room.get(), *communicators_[i], *stream);
  }
  stream->Synchronize();
  traffic_ = {};
  return OkStatus();
}

std::string Connections::Fault() const {
  for (int i = 0; i < kGroups; ++i) {
    const std::string fault = communicators_[i] ? communicators_[i]->Fault() : "";
    if (!fault.empty()) return Cat("in the ", kGroupNames[i], " group, ", fault);
  }
  return "";
}

}  // namespace lockstep
