#pragma once

namespace lockstep {

// Whether Open MPI's mpirun has bound this rank as it does when the user asks for nothing. MPI must
// have started.
bool BoundByMpirunsDefault();

}  // namespace lockstep
