#include "runtime/local_streams.h"

#include "core/device/cpu/host.h"
#include "core/io/file.h"
#include "dist/topology/machine.h"

namespace lockstep {

StatusOr<std::unique_ptr<LocalStreams>> LocalStreams::Open(const Program& program, Device& device,
                                                           const World& world, int64_t taken) {
  if (world.Max(program.store_bytes) == 0)
    return std::unique_ptr<LocalStreams>(new LocalStreams(program.buffers, 1));
  const World host = world.Host();
  const int threads = Machine(/*with_devices=*/false).ShareOfCores(host);
  std::unique_ptr<LocalStreams> streams(new LocalStreams(program.buffers, threads));
  const int64_t bytes = std::max(program.store_bytes, kStoreAlignment);
  if (!program.offload_dir.empty()) {
    LS_ASSIGN(streams->store_,
              world.Agree(Store::OnDisk(device, bytes, ExpandHome(program.offload_dir))));
    return streams;
  }
  const int64_t free = cpu::AvailableMemory() - host.Sum(taken);
  const int64_t needed = host.Sum(bytes);
  LS_TRY(world.Agree(
      needed <= free
          ? OkStatus()
          : BadInput("memory.offload needs ", HumanBytes(needed), " of host memory on ",
                     cpu::HostName(), ", which has ", HumanBytes(free),
                     " free; offload less, shard with parallel.zero, or set memory.offload_dir")));
  LS_ASSIGN(streams->store_, world.Agree(Store::InMemory(device, bytes)));
  return streams;
}

void LocalStreams::Run(const Instruction& instruction, std::span<std::byte* const> addresses,
                       Stream& stream) const {
  if (instruction.group == Group::kHost) {
    return stream.Enqueue([&instruction, addresses, threads = threads_] {
      const auto host = OpenCpu(threads);
      instruction.kernel->Launch(*host->NewStream(Device::Purpose::kCompute), instruction.operands,
                                 addresses);
    });
  }
  const Tensor& from = instruction.operands[0].tensor;
  const Tensor& to = instruction.operands[1].tensor;
  if (instruction.group == Group::kFetch)
    return store_->Fetch(OffsetOf(from), addresses[to.buffer] + to.offset, to.bytes(), stream);
  store_->Put(OffsetOf(to), addresses[from.buffer] + from.offset, from.bytes(), stream);
}

}  // namespace lockstep
