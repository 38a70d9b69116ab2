#include "dist/route.h"

#include "dist/mpi.h"

namespace lockstep {

std::string ShiftBytes(const World& world, std::string_view bytes, int distance) {
  MPI_Comm comm = world.comm().handle;
  const int to = (world.rank() + distance) % world.size();
  const int from = (world.rank() - distance + world.size()) % world.size();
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

}  // namespace lockstep
