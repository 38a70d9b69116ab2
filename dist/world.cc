#include "dist/world.h"

#include <absl/cleanup/cleanup.h>
#include <sys/resource.h>

#include <cstdlib>

#include "core/bytes.h"
#include "core/check.h"
#include "dist/mpi.h"
#include "dist/topology/interfaces.h"

namespace lockstep {
namespace {

// Counts a collective for World::exchanges, while the result lives.
auto Exchange(const MpiComm& comm) {
  ++comm.half_exchanges;
  return absl::Cleanup([&comm] { ++comm.half_exchanges; });
}

std::shared_ptr<const MpiComm> SplitComm(const std::shared_ptr<const MpiComm>& comm, int colour,
                                         int key) {
  const auto counted = Exchange(*comm);
  MPI_Comm part = MPI_COMM_NULL;
  MPI_Comm_split(comm->handle, colour, key, &part);
  return std::make_shared<MpiComm>(part, comm);
}

int64_t Combined(const MpiComm& comm, int64_t value, MPI_Op op) {
  const auto counted = Exchange(comm);
  MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT64_T, op, comm.handle);
  return value;
}

}  // namespace

World::World(std::shared_ptr<const MpiComm> comm, int node) : comm_(std::move(comm)), node_(node) {
  MPI_Comm_rank(comm_->handle, &rank_);
  MPI_Comm_size(comm_->handle, &size_);
}

World World::Start() {
  // Over TCP each peer takes a descriptor, and RDMA locks memory. Slurm hands a job the login's
  // soft limits, which are low.
  for (const auto resource : {RLIMIT_NOFILE, RLIMIT_MEMLOCK}) {
    rlimit limit{};
    getrlimit(resource, &limit);
    limit.rlim_cur = limit.rlim_max;
    setrlimit(resource, &limit);
  }
  // Alone, Open MPI would start a daemon that serves only to spawn more processes.
  setenv("OMPI_MCA_ess_singleton_isolated", "1", 0);
  // A thread that waits for a message shares its core with threads that compute.
  setenv("OMPI_MCA_mpi_yield_when_idle", "1", 0);
  setenv("MPIR_CVAR_ENABLE_HEAVY_YIELD", "1", 0);  // MPICH's
  // Over TCP, Open MPI writes a large message in one go, and the peer's handshake waits behind it,
  // so the two directions take turns. These are its default flags without `put`, which makes it
  // send in fragments.
  setenv("OMPI_MCA_btl_tcp_flags", "313", 0);
  // Open MPI 5 aborts a rank whose peer's socket closes, sooner than the watchdog can report that.
  setenv("OMPI_MCA_opal_abort_delay", "2", 0);
  HideHostOnlyInterfaces();
  // Communication threads call MPI during a step, and the main thread between steps.
  int granted = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &granted);
  LS_CHECK(granted >= MPI_THREAD_SERIALIZED);
  World world(std::make_shared<MpiComm>(MPI_COMM_WORLD, nullptr), 0);
  world.node_ = static_cast<int>(world.Host().Min(world.rank_));
  return world;
}

bool World::AllowsThreads() {
  int granted = 0;
  MPI_Query_thread(&granted);
  return granted == MPI_THREAD_MULTIPLE;
}

std::pair<int64_t, bool> World::exchanges() const {
  const int64_t halves = comm_->half_exchanges;
  return {(halves + 1) / 2, halves % 2 == 1};
}

World World::Split(int colour) const { return {SplitComm(comm_, colour, rank_), node_}; }

World World::Rearranged(int key, int node) const { return {SplitComm(comm_, 0, key), node}; }

World World::Host() const {
  if (!host_) {
    const auto counted = Exchange(*comm_);
    MPI_Comm part = MPI_COMM_NULL;
    MPI_Comm_split_type(comm_->handle, MPI_COMM_TYPE_SHARED, rank_, MPI_INFO_NULL, &part);
    host_ = std::make_shared<MpiComm>(part, comm_);
  }
  return {host_, node_};
}

std::vector<int64_t> World::AllGather(int64_t value) const {
  const auto counted = Exchange(*comm_);
  std::vector<int64_t> all(size_);
  MPI_Allgather(&value, 1, MPI_INT64_T, all.data(), 1, MPI_INT64_T, comm_->handle);
  return all;
}

int64_t World::Sum(int64_t value) const { return Combined(*comm_, value, MPI_SUM); }

// In halves, so that no sum overflows.
uint64_t World::WrappingSum(uint64_t value) const {
  const auto low = static_cast<uint64_t>(Sum(static_cast<int64_t>(value & UINT32_MAX)));
  return low + (static_cast<uint64_t>(Sum(static_cast<int64_t>(value >> 32))) << 32);
}

std::vector<double> World::SumEach(std::vector<double> values) const {
  const auto counted = Exchange(*comm_);
  MPI_Allreduce(MPI_IN_PLACE, values.data(), static_cast<int>(values.size()), MPI_DOUBLE, MPI_SUM,
                comm_->handle);
  return values;
}

int64_t World::Max(int64_t value) const { return Combined(*comm_, value, MPI_MAX); }

std::string World::Broadcast(std::string text, int root) const {
  const auto counted = Exchange(*comm_);
  int64_t length = std::ssize(text);
  MPI_Bcast(&length, 1, MPI_INT64_T, root, comm_->handle);
  text.resize(length);
  ForPieces(length, kMpiPieceBytes, [&](int64_t first, int count) {
    MPI_Bcast(&text[first], count, MPI_BYTE, root, comm_->handle);
  });
  return text;
}

void World::Send(std::string_view bytes, int to) const {
  const int64_t length = std::ssize(bytes);
  MPI_Send(&length, 1, MPI_INT64_T, to, 0, comm_->handle);
  ForPieces(length, kMpiPieceBytes, [&](int64_t first, int count) {
    MPI_Send(&bytes[first], count, MPI_BYTE, to, 0, comm_->handle);
  });
}

std::string World::Receive(int from) const {
  int64_t length = 0;
  MPI_Recv(&length, 1, MPI_INT64_T, from, 0, comm_->handle, MPI_STATUS_IGNORE);
  std::string bytes(length, '\0');
  ForPieces(length, kMpiPieceBytes, [&](int64_t first, int count) {
    MPI_Recv(&bytes[first], count, MPI_BYTE, from, 0, comm_->handle, MPI_STATUS_IGNORE);
  });
  return bytes;
}

// The texts climb a binomial tree.
std::string World::Concatenate(std::string text) const {
  const auto counted = Exchange(*comm_);
  for (int span = 1; span < size_; span *= 2) {
    if ((rank_ & span) != 0) {
      Send(text, rank_ - span);
      return "";
    }
    if (rank_ + span < size_) text += Receive(rank_ + span);
  }
  return text;
}

std::vector<std::string> World::Gather(const std::string& text) const {
  const std::string all = Concatenate(PackValue(text));
  std::vector<std::string> texts;
  for (std::string_view left = all; !left.empty();) texts.push_back(UnpackValue<std::string>(left));
  return texts;
}

std::string World::Shift(std::string_view bytes, int distance) const {
  const auto counted = Exchange(*comm_);
  MPI_Comm comm = comm_->handle;
  const int to = (rank_ + distance) % size_;
  const int from = (rank_ - distance + size_) % size_;
  int64_t length = std::ssize(bytes);
  MPI_Sendrecv_replace(&length, 1, MPI_INT64_T, to, 0, from, 0, comm, MPI_STATUS_IGNORE);
  std::string received(length, '\0');
  std::vector<MPI_Request> receives;
  ForPieces(length, kMpiPieceBytes, [&](int64_t first, int count) {
    MPI_Irecv(&received[first], count, MPI_BYTE, from, 0, comm, &receives.emplace_back());
  });
  ForPieces(std::ssize(bytes), kMpiPieceBytes, [&](int64_t first, int count) {
    MPI_Ssend(&bytes[first], count, MPI_BYTE, to, 0, comm);
  });
  MPI_Waitall(static_cast<int>(receives.size()), receives.data(), MPI_STATUSES_IGNORE);
  return received;
}

Status World::Agree(const Status& status) const {
  const int64_t failures = Sum(status.ok() ? 0 : 1);
  if (failures == 0) return OkStatus();
  const auto first = static_cast<int>(Min(status.ok() ? size_ : rank_));
  const auto code = Max(rank_ == first ? static_cast<int>(status.code()) : 0);
  const Status error(static_cast<absl::StatusCode>(code),
                     Broadcast(std::string(status.message()), first));
  return failures == size_ ? error : Within(Cat("on rank ", first), error);
}

StatusOr<std::string> World::FromRoot(const std::function<StatusOr<std::string>()>& work) const {
  StatusOr<std::string> result = is_root() ? work() : std::string();
  const auto code = static_cast<absl::StatusCode>(Max(static_cast<int>(result.status().code())));
  std::string text =
      Broadcast(result.ok() ? *std::move(result) : std::string(result.status().message()));
  if (code != absl::StatusCode::kOk) return Status(code, text);
  return text;
}

Status World::OnRoot(const std::function<Status()>& work) const {
  return FromRoot([&]() -> StatusOr<std::string> {
           LS_TRY(work());
           return "";
         })
      .status();
}

std::string NameRanks(const std::vector<int>& ranks) {
  std::vector<std::string> runs;
  for (size_t first = 0, last = 0; first < ranks.size(); first = ++last) {
    while (last + 1 < ranks.size() && ranks[last + 1] == ranks[last] + 1) ++last;
    runs.push_back(first == last ? Cat(ranks[first]) : Cat(ranks[first], "-", ranks[last]));
  }
  return Cat(ranks.size() == 1 ? "rank " : "ranks ", Join(runs));
}

}  // namespace lockstep
