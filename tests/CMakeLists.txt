find_package(GTest 1.11 REQUIRED CONFIG)
set(LOCKSTEP_TEST_PYTHON ${PROJECT_SOURCE_DIR}/.deps/python/bin/python CACHE FILEPATH
  "A Python with the packages that tests/run.sh installs")

file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cc)
list(FILTER sources EXCLUDE REGEX "/(counters|faults).cc$")
add_executable(lockstep_tests ${sources})
lockstep_unity(lockstep_tests ${sources})
target_link_libraries(lockstep_tests PRIVATE lockstep_api GTest::gmock MPI::MPI_C HDF5::HDF5)
# The tests' own code takes long to optimise, and is not where their time goes.
target_compile_options(lockstep_tests PRIVATE -O1)

# Built with the tests, so that it keeps compiling.
add_executable(checkpoint_index ${PROJECT_SOURCE_DIR}/benchmarks/checkpoint_index.cc)
target_link_libraries(checkpoint_index PRIVATE lockstep_checkpoint HDF5::HDF5)

# Libraries for LD_PRELOAD.
foreach(name IN ITEMS counters faults)
  add_library(lockstep_${name} MODULE support/${name}.cc)
  target_link_libraries(lockstep_${name} PRIVATE lockstep_options ${CMAKE_DL_LIBS})
  set_target_properties(lockstep_${name} PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR} CXX_VISIBILITY_PRESET default)
endforeach()
target_link_libraries(lockstep_counters PRIVATE MPI::MPI_C)

set(mpirun ${PROJECT_SOURCE_DIR}/launch/mpirun-here.sh --bind-to none -n)

set(environment LOCKSTEP=$<TARGET_FILE:lockstep> LOCKSTEP_PYTHON=${LOCKSTEP_TEST_PYTHON}
  OMPI_MCA_pml=ob1 # Probing for other networks takes a third of a short launch.
  OMP_WAIT_POLICY=passive) # A thread that spins would hold the core that its peer waits for.

# Open MPI's launches would remove a shared folder under each other, so each test has its own.
function(lockstep_test name)
  add_test(NAME ${name} COMMAND ${ARGN} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES TIMEOUT 1800
    ENVIRONMENT "${environment};OMPI_MCA_orte_tmpdir_base=${CMAKE_CURRENT_BINARY_DIR}/mpi/${name}")
endfunction()

# Suites named Ranks* need several ranks, and share a launch.
lockstep_test(unit lockstep_tests --gtest_filter=-Ranks*:*Cuda*)
string(JOIN : long_cases Ranks*.MessagesPast* RanksMuon.* RanksPlan.Has* RanksFp8.BlocksAdd*
  RanksOptimizers.*Drawn* RanksOffload.*AtRandom* RanksSameBits.AtRandom* RanksFreezing.*AtRandom*)
lockstep_test(ranks ${mpirun} 8 $<TARGET_FILE:lockstep_tests>
  --gtest_filter=Ranks*-*Cuda*:RanksReference*:${long_cases})
lockstep_test(ranks-long ${mpirun} 8 $<TARGET_FILE:lockstep_tests> --gtest_filter=${long_cases}-*Cuda*)
set(core_cases RanksReference.Precisions*:RanksReference.EachAxis*:RanksReference.Experts/*)
lockstep_test(reference ${mpirun} 16 $<TARGET_FILE:lockstep_tests> --gtest_filter=${core_cases}-*Cuda*)
lockstep_test(reference-wide ${mpirun} 16 $<TARGET_FILE:lockstep_tests>
  --gtest_filter=RanksReference*-*Cuda*:${core_cases})
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  lockstep_test(avx2 ${CMAKE_COMMAND} -E env ONEDNN_MAX_CPU_ISA=AVX2
    $<TARGET_FILE:lockstep_tests> --gtest_filter=*Matmul*Cpu*)
endif()
file(GLOB_RECURSE scripts CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} test_*.py)
foreach(script IN LISTS scripts)
  string(REGEX REPLACE "/test_(.*)[.]py$" "-\\1" name ${script})
  lockstep_test(command-${name} ${LOCKSTEP_TEST_PYTHON} -m unittest tests/${script})
endforeach()
lockstep_test(gpu ${PROJECT_SOURCE_DIR}/tests/gpu.sh $<TARGET_FILE:lockstep_tests>)
set_tests_properties(gpu PROPERTIES SKIP_RETURN_CODE 77)
# tests/slow.sh runs these, and tests/run.sh the others.
set_tests_properties(ranks-long reference-wide command-checkpoint-sequences command-launch-cluster
  command-launch-growth command-launch-hosts command-launch-slurm command-launch-supervise
  command-dist-watchdog command-study-sweep command-study-ladder command-cli-trackers
  command-train-mup command-train-tasks PROPERTIES LABELS slow)
# The longest start first.
set_tests_properties(gpu ranks ranks-long reference reference-wide command-launch-slurm PROPERTIES COST 2000)
set_tests_properties(unit command-checkpoint-resume command-data-data command-launch-supervise
  command-study-sweep command-train-guards PROPERTIES COST 1000)
