#pragma once

namespace lockstep {

// Exits with 1 and runs no destructors, as those of MPI and NCCL would wait for ranks that are
// gone. mpirun and its daemons would wait for a host that is cut off, too, for a quarter of an
// hour; the one that started this rank is killed if it is still there a few seconds later.
[[noreturn]] void AbandonJob();

}  // namespace lockstep
