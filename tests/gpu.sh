#!/usr/bin/env bash
# Runs the tests that need a GPU, from the repository's root. Exits with 77 if there is none.
#
#   tests/gpu.sh [LOCKSTEP_TESTS]
set -euo pipefail
tests=${1:-build/lockstep_tests}
if ! nvidia-smi -L >/dev/null 2>&1; then
  echo "skipped: no GPU"
  exit 77
fi
export OMPI_MCA_pml=ob1 OMP_WAIT_POLICY=passive # as tests/CMakeLists.txt does

# The float64 references take most of the time, and one core each. A shard needs about 1 GiB of the GPU.
shards=$(($(nproc) < 12 ? $(nproc) : 12))
seq 0 $((shards - 1)) | GTEST_TOTAL_SHARDS=$shards xargs -P "$shards" -I{} \
  env GTEST_SHARD_INDEX={} "$tests" --gtest_brief=1 --gtest_filter='*Cuda*-Ranks*'
tests/support/mpirun-one-gpu.sh 8 "$tests" --gtest_brief=1 --gtest_filter='Ranks*Cuda*'
LOCKSTEP_TEST_DEVICE=cuda python3 -m unittest tests.reference.test_reference tests.checkpoint.test_resume.Layouts \
  tests.reference.test_optimizers tests.dist.test_watchdog.Signals tests.dist.test_watchdog.Nccl
