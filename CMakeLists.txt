cmake_minimum_required(VERSION 3.22)
project(lockstep VERSION 0.2.0 DESCRIPTION "Pretrains language models on MPI and NCCL" LANGUAGES C CXX)

set(cuda AUTO)
if(DEFINED ENV{LOCKSTEP_CUDA}) # as launch/setup.sh reads it
  set(cuda $ENV{LOCKSTEP_CUDA})
endif()
set(LOCKSTEP_CUDA ${cuda} CACHE STRING "Build the CUDA back end: AUTO, ON or OFF")
option(LOCKSTEP_CARDS_HERE "In a new build folder, compile only for this machine's GPUs, if it has any" OFF)
option(LOCKSTEP_TESTS "Build the tests" OFF)
option(LOCKSTEP_UNITY "Compile each folder as one translation unit" ON)
option(LOCKSTEP_WERROR "Treat warnings as errors" OFF)

if(NOT CMAKE_BUILD_TYPE) # within another project, this holds for Lockstep's code alone
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# The same objects make the command and the shared library, which shows only its one header's names.
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

include(cmake/dependencies.cmake)
include(cmake/cuda.cmake)
include(cmake/folder.cmake)

lockstep_list(model/families)
lockstep_list(optim/optimizers)

# A folder uses only those above it.
lockstep_folder(core
  PUBLIC absl::status absl::statusor absl::strings absl::str_format absl::time nlohmann_json::nlohmann_json
  PRIVATE OpenMP::OpenMP_CXX PkgConfig::xxhash
  CUDA CUDA::cudart ${CMAKE_DL_LIBS})
target_compile_definitions(lockstep_core PRIVATE LOCKSTEP_WITH_URING=$<BOOL:${uring_FOUND}>)
list(JOIN CMAKE_CUDA_ARCHITECTURES "," architectures)
set_property(SOURCE core/device/gpu_support.cc PROPERTY COMPILE_DEFINITIONS LOCKSTEP_CUDA_ARCHITECTURES="${architectures}")
if(uring_FOUND)
  target_link_libraries(lockstep_core PRIVATE PkgConfig::uring)
endif()
lockstep_folder(config PUBLIC lockstep_core PRIVATE tomlplusplus::tomlplusplus)
lockstep_folder(kernels
  PUBLIC lockstep_core
  PRIVATE OpenMP::OpenMP_CXX lockstep::dnnl ${LAPACK_LIBRARY}
  CUDA CUDA::cudart CUDA::cublasLt CUDA::nvrtc lockstep::cudnn ${CMAKE_DL_LIBS})
include(cmake/hopper.cmake)
lockstep_folder(dist
  PUBLIC lockstep_config
  PRIVATE MPI::MPI_C PkgConfig::hwloc ${CMAKE_DL_LIBS}
  CUDA CUDA::cudart lockstep::nccl)
lockstep_folder(data PUBLIC lockstep_dist PRIVATE ZLIB::ZLIB)
lockstep_folder(graph PUBLIC lockstep_kernels lockstep_data)
lockstep_folder(model PUBLIC lockstep_graph)
lockstep_folder(optim PUBLIC lockstep_graph)
lockstep_folder(parallel PUBLIC lockstep_optim)
lockstep_folder(compiler PUBLIC lockstep_model lockstep_parallel)
lockstep_folder(runtime PUBLIC lockstep_compiler)
lockstep_folder(plan PUBLIC lockstep_runtime)
include(cmake/clusters.cmake)
lockstep_folder(checkpoint PUBLIC lockstep_runtime PRIVATE HDF5::HDF5)
lockstep_folder(train PUBLIC lockstep_checkpoint lockstep_plan)
lockstep_folder(study PUBLIC lockstep_train PRIVATE PkgConfig::cminpack)
lockstep_folder(launch PUBLIC lockstep_study)
lockstep_folder(cli
  PUBLIC lockstep_launch
  PRIVATE CLI11::CLI11 HDF5::HDF5 lockstep::dnnl
  CUDA CUDA::cudart CUDA::cublasLt lockstep::cudnn lockstep::nccl)
include(cmake/python_tool.cmake)
lockstep_python_tool(text_tool cli/tokenize/text __main__.py)
lockstep_python_tool(follower cli/track/follower follow.py)
lockstep_folder(api PUBLIC lockstep_cli)
target_include_directories(lockstep_api PUBLIC api/include)

add_executable(lockstep cli/main.cc)
target_link_libraries(lockstep PRIVATE lockstep_cli)

add_library(lockstep_library SHARED $<TARGET_OBJECTS:lockstep_api>)
add_library(lockstep::lockstep ALIAS lockstep_library)
set_target_properties(lockstep_library PROPERTIES
  OUTPUT_NAME lockstep EXPORT_NAME lockstep SOVERSION 0 LINKER_LANGUAGE CXX)
target_compile_features(lockstep_library INTERFACE cxx_std_17)
target_include_directories(lockstep_library INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/api/include>)
target_link_libraries(lockstep_library PRIVATE lockstep_cli)
target_link_options(lockstep_library PRIVATE LINKER:--exclude-libs,ALL)

if(PROJECT_IS_TOP_LEVEL)
  include(cmake/install.cmake)
endif()

if(LOCKSTEP_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
