#pragma once

#include <mpi.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <memory>

namespace lockstep {

// MPI's default handler aborts the job on any error, so no call's result needs a check.
struct MpiComm {
  MpiComm(MPI_Comm comm, std::shared_ptr<const MpiComm> origin)
      : handle(comm), parent(std::move(origin)) {}
  MpiComm(const MpiComm&) = delete;
  ~MpiComm() { parent ? MPI_Comm_free(&handle) : MPI_Finalize(); }

  MPI_Comm handle;
  std::shared_ptr<const MpiComm> parent;
  // World's collectives on this communicator, each counted as it begins and as it ends.
  mutable std::atomic<int64_t> half_exchanges = 0;
};

// MPI counts in int, so longer messages go in pieces.
inline constexpr int64_t kMpiPieceBytes = 1 << 30;

// Calls body(first, count) on runs of at most `piece` that cover [0, total).
template <class Body>
void ForPieces(int64_t total, int64_t piece, const Body& body) {
  for (int64_t first = 0; first < total; first += piece) {
    body(first, static_cast<int>(std::min(piece, total - first)));
  }
}

}  // namespace lockstep
