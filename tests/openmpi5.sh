#!/usr/bin/env bash
# Runs the tests of launches under Open MPI 5, from conda-forge. Its library has the ABI of Open MPI 4's, so the
# usual build serves. Needs the set-up of tests/run.sh, and micromamba.
#
#   tests/openmpi5.sh [TEST...]    as unittest names them
set -euo pipefail
cd "$(dirname "$0")/.."

prefix=$PWD/.deps/openmpi5
[ -x "$prefix/bin/mpirun" ] || micromamba create --quiet --yes --prefix "$prefix" --channel conda-forge openmpi=5
export PATH=$prefix/bin:$PATH LD_LIBRARY_PATH=$prefix/lib OMPI_MCA_pml=ob1 OMP_WAIT_POLICY=passive
[ $# -gt 0 ] || set -- tests/launch/test_*.py tests/dist/test_watchdog.py tests/train/test_stop.py
.deps/python/bin/python -m unittest "$@"
