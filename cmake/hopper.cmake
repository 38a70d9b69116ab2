# Adds to lockstep_kernels what only Hopper runs. Without CUTLASS, it takes the portable path.

if(NOT LOCKSTEP_WITH_CUDA)
  return()
endif()

find_path(CUTLASS_INCLUDE_DIR cutlass/gemm/group_array_problem_shape.hpp
  HINTS ENV CUTLASS_ROOT ${PROJECT_SOURCE_DIR}/.deps/cutlass/cutlass_library/source PATH_SUFFIXES include)
set_property(SOURCE core/device/cuda/device.cc kernels/cuda/attention.cu kernels/cuda/hopper_gemms.cc
  PROPERTY COMPILE_DEFINITIONS LOCKSTEP_WITH_CUTLASS=$<BOOL:${CUTLASS_INCLUDE_DIR}>)
if(NOT CUTLASS_INCLUDE_DIR)
  message(WARNING "Hopper will be slower, and its experts will not be in FP8: CUTLASS was not found (run launch/setup.sh, or set CUTLASS_ROOT)")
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
