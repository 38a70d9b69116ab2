#include "runtime/executor.h"

#include "core/device/cpu/host.h"
#include "core/io/file.h"
#include "dist/topology/machine.h"
#include "graph/ops/routing.h"
#include "runtime/deadlock_check.h"

namespace lockstep {
namespace {

Status DoesNotFit(const Program& program, const Device& device, int64_t free) {
  std::vector<std::string> terms;
  for (size_t role = 0; role < kRoleNames.size(); ++role) {
    if (program.bytes_by_role[role] == 0) continue;
    terms.push_back(Cat(kRoleNames[role], " ", HumanBytes(program.bytes_by_role[role])));
  }
  return BadInput("the model does not fit: a rank needs ", HumanBytes(program.arena_bytes), " (",
                  Join(terms), "), and has ", HumanBytes(free), " free on ", device.name(),
                  "; lower data.micro_batch, set memory.recompute, or split the model with "
                  "parallel.zero, ",
                  program.io.metric(kDroppedMetric) ? "parallel.expert, " : "",
                  "parallel.tensor or parallel.pipeline; see also memory.offload");
}

StatusOr<std::unique_ptr<Store>> OpenStore(const Program& program, Device& device,
                                           const World& world, const World& host) {
  const int64_t bytes = std::max(program.store_bytes, kStoreAlignment);
  if (!program.offload_dir.empty())
    return world.Agree(Store::OnDisk(device, bytes, ExpandHome(program.offload_dir)));
  // The host counts an arena in its memory as free until that is touched.
  const int64_t untouched = device.kind() == DeviceKind::kCpu ? program.arena_bytes : 0;
  const int64_t free = cpu::AvailableMemory() - host.Sum(untouched);
  const int64_t needed = host.Sum(bytes);
  LS_TRY(world.Agree(
      needed <= free
          ? OkStatus()
          : BadInput("memory.offload needs ", HumanBytes(needed), " of host memory on ",
                     cpu::HostName(), ", which has ", HumanBytes(free),
                     " free; offload less, shard with parallel.zero, or set memory.offload_dir")));
  return world.Agree(Store::InMemory(device, bytes));
}

// What a Program asks of one group.
struct Usage {
  bool any = false;
  bool collectives = false;
  std::set<int> peers;
};

Usage UsageOf(const Program& program, Group group) {
  Usage usage;
  for (const Routine* routine : program.routines()) {
    for (const Instruction& instruction : *routine) {
      if (!instruction.communicates() || instruction.group != group) continue;
      usage.any = true;
      usage.collectives |= instruction.collective < Collective::kAllToAll;
      usage.peers.insert(instruction.peers.begin(), instruction.peers.end());
      if (instruction.collective != Collective::kAllToAll) continue;
      for (int peer = 0; peer < program.groups[group].size; ++peer) usage.peers.insert(peer);
    }
  }
  return usage;
}

}  // namespace

StatusOr<std::unique_ptr<Executor>> Executor::Create(const Program& program, Device& device,
                                                     const World& world) {
  LS_TRY(CheckPrograms(program, world));

  // A host overcommits memory, and all of its ranks draw on that one pool.
  const int64_t on_host = world.Host().Sum(program.arena_bytes);
  const int64_t free = device.FreeBytes();
  const bool on_cpu = device.kind() == DeviceKind::kCpu;
  const double share =
      on_cpu ? static_cast<double>(program.arena_bytes) / static_cast<double>(on_host) : 1;
  const auto own = static_cast<int64_t>(share * static_cast<double>(free));
  Memory arena = program.arena_bytes <= own ? device.Allocate(program.arena_bytes) : nullptr;
  LS_TRY(world.Agree(arena ? OkStatus() : DoesNotFit(program, device, own)));

  std::unique_ptr<Store> store;
  int host_threads = 1;
  if (world.Any(program.store_bytes > 0)) {
    const World host = world.Host();
    host_threads = Machine(/*with_devices=*/false).ShareOfCores(host);
    LS_ASSIGN(store, OpenStore(program, device, world, host));
  }
  std::unique_ptr<Executor> executor(
      new Executor(program, device, std::move(arena), std::move(store), host_threads));
  executor->ConnectGroups(world);
  return executor;
}

Executor::Executor(const Program& program, Device& device, Memory arena,
                   std::unique_ptr<Store> store, int host_threads)
    : program_(program),
      device_(device),
      arena_(std::move(arena)),
      store_(std::move(store)),
      host_threads_(host_threads),
      counts_(program.Bytes(Role::kCounts)),
      compute_(device.NewStream(Device::Purpose::kCompute)),
      handover_(device.NewEvent()),
      recorder_(device, program.groups) {
  for (const Buffer& buffer : program.buffers) {
    std::byte* base = buffer.role == Role::kCounts ? counts_.data() : arena_.get();
    if (buffer.offloaded) base = store_->address();
    addresses_.push_back(buffer.offset < 0 || base == nullptr ? nullptr : base + buffer.offset);
  }
  compute_->Zero(arena_.get(), program.lasting_bytes);
}

void Executor::Clear() {
  compute_->Zero(arena_.get(), program_.lasting_bytes);
  compute_->Synchronize();
  if (store_) store_->Clear();
}

void Executor::ConnectGroups(const World& world) {
  for (int i = 0; i < kGroups; ++i) {
    const auto group = static_cast<Group>(i);
    const Usage usage = UsageOf(program_, group);
    if (IsLocal(group) && usage.any) {
      constexpr std::array kPurposes = {Device::Purpose::kFetch, Device::Purpose::kPut,
                                        Device::Purpose::kHostWork};
      comms_[i].stream = device_.NewStream(kPurposes[i - static_cast<int>(Group::kFetch)]);
    }
    if (IsLocal(group) || !world.Any(usage.any)) continue;
    const World members = world.Split(program_.groups[group].leader);
    if (!members.Any(usage.any)) continue;
    comms_[i] = {Connect(members, program_.collectives, device_, traffic_),
                 device_.NewStream(Device::Purpose::kCommunication)};
    WarmUp(usage.peers, members.Any(usage.collectives), comms_[i]);
  }
  traffic_ = {};
}

// NCCL connects ranks when they first talk, and blocks the host to do so. Doing it now keeps that
// out of a step.
void Executor::WarmUp(const std::set<int>& peers, bool reduces, const CommStream& comm) {
  const Tensor totals = Bind(program_.io.totals);
  std::vector<Transfer> transfers;
  for (const int peer : peers) {
    transfers.push_back({peer, true, totals.Rows(0, 1)});
    transfers.push_back({peer, false, totals.Rows(1, 1)});
  }
  compute_->Synchronize();
  if (reduces) comm.communicator->AllReduce(totals, totals, *comm.stream);
  if (!peers.empty()) comm.communicator->SendRecv(transfers, *comm.stream);
  comm.stream->Synchronize();
}

void Executor::Run(const Routine& routine) {
  std::erase_if(observers_, [](const auto& observer) { return observer.expired(); });
  const std::vector<Observation> observers(observers_.begin(), observers_.end());
  for (const Instruction& instruction : routine) {
    recorder_.Issuing(instruction);
    CommStream& comm = comms_[static_cast<int>(instruction.group)];
    Stream& stream = instruction.communicates() ? *comm.stream : *compute_;
    for (const int earlier : instruction.after) stream.Wait(recorder_.EndOf(routine[earlier]));
    if (instruction.communicates()) {
      compute_->Record(*handover_);
      stream.Wait(*handover_);
    }

    for (const Observation& hooks : observers) {
      if (hooks->before) hooks->before(instruction, stream);
    }
    if (instruction.communicates()) {
      recorder_.Begin(instruction, stream);
      Communicate(instruction, comm);
    } else {
      const Buffer& scratch = instruction.scratch;
      if (scratch.bytes > 0)
        stream.LendScratch({arena_.get() + scratch.offset, static_cast<size_t>(scratch.bytes)});
      instruction.kernel->Launch(stream, instruction.operands, addresses_);
      stream.LendScratch({});
    }
    for (const Observation& hooks : observers) {
      if (hooks->after) hooks->after(instruction, stream);
    }
    if (instruction.communicates()) recorder_.End(instruction, stream);
  }
  for (const CommStream& comm : comms_) {
    if (!comm.stream) continue;
    comm.stream->Record(*handover_);
    compute_->Wait(*handover_);
  }
}

void Executor::Communicate(const Instruction& instruction, const CommStream& comm) const {
  if (IsLocal(instruction.group)) return RunLocally(instruction, *comm.stream);
  if (instruction.collective == Collective::kSendRecv || instruction.uneven()) {
    return comm.communicator->SendRecv(TransfersOf(instruction), *comm.stream);
  }
  comm.communicator->Run(instruction.collective, Bind(instruction.operands[0].tensor),
                         Bind(instruction.operands[1].tensor), *comm.stream);
}

// Enqueues offloading's work: a fetch, a put, or a kernel on the host.
void Executor::RunLocally(const Instruction& instruction, Stream& stream) const {
  if (instruction.group == Group::kHost) {
    return stream.Enqueue([this, &instruction] {
      const auto host = OpenCpu(host_threads_);
      instruction.kernel->Launch(*host->NewStream(Device::Purpose::kCompute), instruction.operands,
                                 addresses_);
    });
  }
  const Tensor& from = instruction.operands[0].tensor;
  const Tensor& to = instruction.operands[1].tensor;
  if (instruction.group == Group::kFetch)
    return store_->Fetch(StoreOffset(from), addresses_[to.buffer] + to.offset, to.bytes(), stream);
  store_->Put(StoreOffset(to), addresses_[from.buffer] + from.offset, from.bytes(), stream);
}

std::vector<Transfer> Executor::TransfersOf(const Instruction& instruction) const {
  const auto operand = [&](size_t i) { return Bind(instruction.operands[i].tensor); };
  std::vector<Transfer> transfers;
  transfers.reserve(instruction.peers.size());
  for (size_t i = 0; i < instruction.peers.size(); ++i) {
    transfers.push_back({instruction.peers[i], !instruction.operands[i].written, operand(i)});
  }
  const int members = instruction.uneven() ? program_.groups[instruction.group].size : 0;
  for (int peer = 0; peer < members; ++peer) {
    for (const size_t side : {0, 1}) {
      const Tensor rows =
          operand(side).Part(peer, members).Rows(0, operand(2 + side).data<int>()[peer]);
      if (rows) transfers.push_back({peer, side == 0, rows});
    }
  }
  return transfers;
}

Executor::Observation Executor::Observe(Hooks hooks) {
  auto observation = std::make_shared<const Hooks>(std::move(hooks));
  observers_.emplace_back(observation);
  return observation;
}

Tensor Executor::Bind(Tensor tensor) const {
  if (tensor) tensor.base = addresses_[tensor.buffer];
  return tensor;
}

void Executor::Upload(const Tensor& to, const void* from) {
  LS_CHECK(to.dense());
  if (!program_.buffers.IsOffloaded(to)) return compute_->Upload(Bind(to).data(), from, to.bytes());
  compute_->Synchronize();
  store_->Write(StoreOffset(to), from, to.bytes());
}

void Executor::Download(void* to, const Tensor& from) {
  LS_CHECK(from.dense());
  if (program_.buffers.IsOffloaded(from)) {
    compute_->Synchronize();
    store_->Read(StoreOffset(from), to, from.bytes());
  } else {
    compute_->Download(to, Bind(from).data(), from.bytes());
  }
  recorder_.Drained();
}

void Executor::WithRows(const Tensor& tensor, bool writes,
                        const std::function<void(const Tensor&, int64_t)>& body) {
  if (!program_.buffers.IsOffloaded(tensor)) return body(Bind(tensor), 0);
  constexpr int64_t kMostBytes = 64 << 20;
  const int64_t rows = std::min(std::ssize(Idle()), kMostBytes) / tensor.Rows(0, 1).bytes();
  LS_CHECK(rows > 0);
  for (int64_t first = 0; first < tensor.rows; first += rows) {
    const Tensor stored = tensor.Rows(first, std::min(rows, tensor.rows - first));
    const Tensor here = Tensor::Dense(stored.dtype, stored.rows, stored.cols, Idle().data());
    if (!writes) store_->Fetch(StoreOffset(stored), here.data(), here.bytes(), *compute_);
    body(here, first);
    if (writes) store_->Put(StoreOffset(stored), here.data(), here.bytes(), *compute_);
  }
}

}  // namespace lockstep
