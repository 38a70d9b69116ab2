add_library(lockstep_options INTERFACE)
target_include_directories(lockstep_options INTERFACE ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR}/generated)
target_compile_definitions(lockstep_options INTERFACE
  LOCKSTEP_WITH_CUDA=$<BOOL:${LOCKSTEP_WITH_CUDA}> LOCKSTEP_VERSION="${PROJECT_VERSION}"
  OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)

# Kernels never read errno or floating-point traps, and they vectorise only if told so.
set(cxx_flags -Wall -Wextra -Wno-missing-field-initializers -fno-math-errno -fno-trapping-math)
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU) # GCC 12 sees overlaps in std::string that are not there
  list(APPEND cxx_flags -Wno-restrict)
  list(APPEND cxx_flags -Wno-subobject-linkage) # it takes a unity build's sources for headers
endif()
if(CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64 AND CMAKE_CXX_COMPILER_VERSION MATCHES "^12[.]")
  list(APPEND cxx_flags -fno-builtin-fmaxf) # GCC 12 crashes as it vectorises a maximum within a nest of loops
endif()
set(cuda_flags --expt-relaxed-constexpr)
if(LOCKSTEP_WERROR)
  list(APPEND cxx_flags -Werror)
  list(APPEND cuda_flags --Werror=all-warnings)
endif()
target_compile_options(lockstep_options INTERFACE
  "$<$<COMPILE_LANGUAGE:CXX>:${cxx_flags}>" "$<$<COMPILE_LANGUAGE:CUDA>:${cuda_flags}>")

# Compiles a target's C++ as one translation unit for each folder of `sources`. The files share most
# of their templates, so that takes a fifth of the time. A file's private names must therefore be
# unique in its folder. Files under cuda/ stay apart, as their headers are large and their own.
function(lockstep_unity target)
  foreach(source IN LISTS ARGN)
    if(NOT source MATCHES "/cuda/")
      string(REGEX MATCH "^[a-z]+" folder ${source})
      set_property(SOURCE ${source} PROPERTY UNITY_GROUP ${folder})
    endif()
  endforeach()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${LOCKSTEP_UNITY} UNITY_BUILD_MODE GROUP
    UNITY_BUILD_CODE_BEFORE_INCLUDE "// NOLINTNEXTLINE(bugprone-suspicious-include)")
endfunction()

# Makes the library lockstep_NAME of a folder's sources. Its cuda/ subfolder, and the libraries
# after CUDA, are left out of a build without CUDA.
function(lockstep_folder name)
  cmake_parse_arguments(arg "" "" "PUBLIC;PRIVATE;CUDA" ${ARGN})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} ${name}/*.cc ${name}/*.cu)
  list(REMOVE_ITEM sources cli/main.cc)
  list(FILTER sources EXCLUDE REGEX "/hopper/")
  if(LOCKSTEP_WITH_CUDA)
    list(APPEND arg_PRIVATE ${arg_CUDA})
  else()
    list(FILTER sources EXCLUDE REGEX "/cuda/")
  endif()
  add_library(lockstep_${name} STATIC ${sources})
  if(NOT name STREQUAL kernels) # their time goes into loops of their own
    lockstep_unity(lockstep_${name} ${sources})
    # Arm would fuse multiplies with adds, and a last bit may decide which source a sample comes from.
    target_compile_options(lockstep_${name} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-ffp-contract=off>)
  endif()
  target_link_libraries(lockstep_${name} PUBLIC lockstep_options ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
endfunction()

# Writes generated/FOLDER.inc, with a line LS_ENTRY(NAME) for each NAME.cc in the folder. So a new
# family or optimizer needs no entry in any other file.
function(lockstep_list folder)
  file(GLOB entries CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/${folder} ${folder}/*.cc)
  list(TRANSFORM entries REPLACE "(.*)\\.cc" "LS_ENTRY(\\1)\n")
  string(CONCAT text ${entries})
  get_filename_component(name ${folder} NAME)
  file(CONFIGURE OUTPUT generated/${name}.inc CONTENT "@text@" @ONLY)
endfunction()
