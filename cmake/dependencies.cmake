# The libraries that every build needs, at the oldest versions that work.

include(${CMAKE_CURRENT_LIST_DIR}/find.cmake)

if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 12)
  message(FATAL_ERROR "GCC ${CMAKE_CXX_COMPILER_VERSION} is older than 12; launch/setup.sh installs a newer one")
endif()

find_package(MPI 3.0 REQUIRED COMPONENTS C)
find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(absl REQUIRED) # its package would take only the very version that is asked for
if(absl_VERSION) # which a snapshot between releases lacks
  lockstep_require(abseil ${absl_VERSION} 20220623 ${absl_DIR})
endif()
find_package(CLI11 2.1 REQUIRED)
find_package(nlohmann_json 3.10 REQUIRED)
find_package(tomlplusplus 3.3 REQUIRED)
find_package(HDF5 1.10.7 REQUIRED COMPONENTS C)
if(HDF5_VERSION VERSION_EQUAL 1.12.0)
  message(FATAL_ERROR "HDF5 1.12.0 cannot turn its file locks off; set HDF5_ROOT to any other release from 1.10.7")
endif()
find_package(ZLIB 1.2.9 REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(hwloc REQUIRED IMPORTED_TARGET hwloc>=2.4)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash>=0.8)
pkg_check_modules(cminpack REQUIRED IMPORTED_TARGET cminpack>=1.3.6)

pkg_check_modules(uring IMPORTED_TARGET liburing>=2.0) # optional

# oneDNN's own CMake package asks for OpenCL, which Lockstep does not use.
lockstep_find(dnnl HEADER dnnl.hpp LIBRARIES dnnl HINTS ENV DNNLROOT)
if(NOT TARGET lockstep::dnnl)
  message(FATAL_ERROR "oneDNN was not found: run launch/setup.sh, or set DNNLROOT")
endif()
lockstep_require_header(oneDNN ${dnnl_INCLUDE_DIR}/oneapi/dnnl/dnnl_version.h DNNL_VERSION_@ 2.6)

find_library(LAPACK_LIBRARY NAMES lapack openblas HINTS ENV LAPACK_ROOT ENV LIBRARY_PATH PATH_SUFFIXES lib lib64)
if(NOT LAPACK_LIBRARY)
  message(FATAL_ERROR "LAPACK was not found: run launch/setup.sh, or set LAPACK_ROOT")
endif()

find_program(CCACHE ccache)
if(CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE})
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${CCACHE})
endif()
