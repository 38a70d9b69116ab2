#include "cli/versions.h"

#include <H5public.h>
#include <mpi.h>
#include <oneapi/dnnl/dnnl.h>
#include <sys/utsname.h>

#include <array>

#include "core/portable.h"
#include "core/text.h"

namespace lockstep {

std::string Versions() {
  std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> banner{};
  int length = 0;
  MPI_Get_library_version(banner.data(), &length);
  const std::string mpi = banner.data();
  unsigned major = 0;
  unsigned minor = 0;
  unsigned release = 0;
  H5get_libversion(&major, &minor, &release);
  utsname system{};
  uname(&system);
  std::string text =
      Cat("lockstep ", LOCKSTEP_VERSION, ", ", mpi.substr(0, mpi.find_first_of(",\n")), ", HDF5 ",
          major, ".", minor, ".", release, ", oneDNN ", dnnl_version()->major, ".",
          dnnl_version()->minor, ", ", system.sysname, " ", system.release);
  if constexpr (kWithCuda) text += ", " + CudaVersions();
  return text;
}

}  // namespace lockstep
