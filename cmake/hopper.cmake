# Adds to lockstep_kernels what only Hopper runs, unless the build is for other cards alone. Without
# CUTLASS, Hopper takes the portable path.

if(NOT LOCKSTEP_WITH_CUDA)
  return()
endif()

set(for_hopper ${CMAKE_CUDA_ARCHITECTURES})
list(FILTER for_hopper EXCLUDE REGEX "^(8.|1..)[af]?-real$")
set(with_cutlass 0)
if(for_hopper)
  find_path(CUTLASS_INCLUDE_DIR cutlass/gemm/group_array_problem_shape.hpp NO_CMAKE_FIND_ROOT_PATH
    HINTS ENV CUTLASS_ROOT ${PROJECT_SOURCE_DIR}/.deps/cutlass/cutlass_library/source PATH_SUFFIXES include)
  if(CUTLASS_INCLUDE_DIR)
    lockstep_require_header(CUTLASS ${CUTLASS_INCLUDE_DIR}/cutlass/version.h CUTLASS_@ 4.2)
    set(with_cutlass 1)
  else()
    message(WARNING "Hopper will be slower, and its experts will not be in FP8: CUTLASS was not found (run launch/setup.sh, or set CUTLASS_ROOT)")
  endif()
endif()
set_property(SOURCE core/device/cuda/device.cc kernels/cuda/attention.cu kernels/cuda/hopper_gemms.cc
  kernels/cuda/recurrence/by_token.cu
  PROPERTY COMPILE_DEFINITIONS LOCKSTEP_WITH_CUTLASS=${with_cutlass})
if(NOT with_cutlass)
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS kernels/cuda/hopper/*.cu)
add_library(lockstep_hopper OBJECT ${sources})
set_target_properties(lockstep_hopper PROPERTIES CUDA_ARCHITECTURES OFF)
target_compile_options(lockstep_hopper PRIVATE -gencode=arch=compute_90a,code=sm_90a)
# CUTLASS's own assertions would make ptxas serialise the WGMMA instructions.
target_compile_definitions(lockstep_hopper PRIVATE NDEBUG LOCKSTEP_WITH_CUTLASS=1)
target_include_directories(lockstep_hopper SYSTEM PRIVATE ${CUTLASS_INCLUDE_DIR})
target_link_libraries(lockstep_hopper PRIVATE lockstep_core)
target_sources(lockstep_kernels PRIVATE $<TARGET_OBJECTS:lockstep_hopper>)
