#include "runtime/executor.h"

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

  LS_ASSIGN(auto local,
            LocalStreams::Open(program, device, world, on_cpu ? program.arena_bytes : 0));
  std::unique_ptr<Executor> executor(
      new Executor(program, device, std::move(arena), std::move(local)));
  executor->ConnectGroups(world);
  return executor;
}

Executor::Executor(const Program& program, Device& device, Memory arena,
                   std::unique_ptr<LocalStreams> local)
    : program_(program),
      device_(device),
      arena_(std::move(arena)),
      local_(std::move(local)),
      counts_(program.Bytes(Role::kCounts)),
      compute_(device.NewStream(Device::Purpose::kCompute)),
      handover_(device.NewEvent()) {
  for (const Buffer& buffer : program.buffers) {
    std::byte* base = buffer.role == Role::kCounts ? counts_.data() : arena_.get();
    if (buffer.offloaded) base = local_->store()->address();
    addresses_.push_back(buffer.offset < 0 || base == nullptr ? nullptr : base + buffer.offset);
  }
  compute_->Zero(arena_.get(), program.lasting_bytes);
}

void Executor::Clear() {
  compute_->Zero(arena_.get(), program_.lasting_bytes);
  compute_->Synchronize();
  if (local_->store() != nullptr) local_->store()->Clear();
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
    if (IsLocal(group) || world.Max(usage.any ? 1 : 0) == 0) continue;
    const World members = world.Split(program_.groups[group].leader);
    if (members.Max(usage.any ? 1 : 0) == 0) continue;
    comms_[i] = {Connect(members, program_.collectives, device_, traffic_),
                 device_.NewStream(Device::Purpose::kCommunication)};
    WarmUp(usage.peers, members.Max(usage.collectives ? 1 : 0) > 0, comms_[i]);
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
    last_issued_.store(&instruction, std::memory_order_release);
    CommStream& comm = comms_[static_cast<int>(instruction.group)];
    Stream& stream = instruction.communicates() ? *comm.stream : *compute_;
    for (const int earlier : instruction.after) stream.Wait(*ends_.at(&routine[earlier]));
    if (instruction.communicates()) {
      compute_->Record(*handover_);
      stream.Wait(*handover_);
    }

    for (const Observation& hooks : observers) {
      if (hooks->before) hooks->before(instruction, stream);
    }
    if (instruction.communicates()) {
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
    if (instruction.communicates()) NoteIssued(instruction, stream);
  }
  for (const CommStream& comm : comms_) {
    if (!comm.stream) continue;
    comm.stream->Record(*handover_);
    compute_->Wait(*handover_);
  }
}

void Executor::Communicate(const Instruction& instruction, const CommStream& comm) const {
  if (IsLocal(instruction.group)) return local_->Run(instruction, addresses_, *comm.stream);
  if (instruction.collective == Collective::kSendRecv || instruction.uneven()) {
    return comm.communicator->SendRecv(TransfersOf(instruction), *comm.stream);
  }
  comm.communicator->Run(instruction.collective, Bind(instruction.operands[0].tensor),
                         Bind(instruction.operands[1].tensor), *comm.stream);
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

void Executor::NoteIssued(const Instruction& communication, Stream& stream) {
  std::unique_ptr<Event>& end = ends_[&communication];
  if (!end) end = device_.NewEvent();
  const std::scoped_lock lock(mutex_);
  stream.Record(*end);
  unawaited_.emplace_back(&communication, end.get());
}

Executor::Observation Executor::Observe(Hooks hooks) {
  auto observation = std::make_shared<const Hooks>(std::move(hooks));
  observers_.emplace_back(observation);
  return observation;
}

std::string Executor::Position() const {
  // A GPU whose queue is full can block the thread that holds the mutex.
  if (const std::unique_lock lock(mutex_, std::try_to_lock); lock) {
    for (const auto& [communication, end] : unawaited_) {
      if (!end->Reached()) return "waiting for " + communication->Describe();
    }
  }
  const Instruction* last = last_issued_.load(std::memory_order_acquire);
  return last == nullptr ? "" : "last issued " + last->Describe();
}

Tensor Executor::Bind(Tensor tensor) const {
  if (tensor) tensor.base = addresses_[tensor.buffer];
  return tensor;
}

void Executor::Upload(const Tensor& to, const void* from) {
  LS_CHECK(to.dense());
  if (!program_.buffers.IsOffloaded(to)) return compute_->Upload(Bind(to).data(), from, to.bytes());
  compute_->Synchronize();
  local_->store()->Write(local_->OffsetOf(to), from, to.bytes());
}

void Executor::Download(void* to, const Tensor& from) {
  LS_CHECK(from.dense());
  if (program_.buffers.IsOffloaded(from)) {
    compute_->Synchronize();
    local_->store()->Read(local_->OffsetOf(from), to, from.bytes());
  } else {
    compute_->Download(to, Bind(from).data(), from.bytes());
  }
  const std::scoped_lock lock(mutex_);
  unawaited_.clear();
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
    if (!writes)
      local_->store()->Fetch(local_->OffsetOf(stored), here.data(), here.bytes(), *compute_);
    body(here, first);
    if (writes)
      local_->store()->Put(local_->OffsetOf(stored), here.data(), here.bytes(), *compute_);
  }
}

}  // namespace lockstep
