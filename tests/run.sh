#!/usr/bin/env bash
# Installs what is missing, builds, and runs the tests.
#
#   tests/run.sh [--build-only | CTEST_OPTION...]
set -euo pipefail
cd "$(dirname "$0")/.."

launch/setup.sh libgtest-dev libgmock-dev python3 python3-h5py iproute2
cmake --preset test --log-level=WARNING
cmake --build build --parallel "$(nproc)"
[ "${1:-}" = --build-only ] || ctest --test-dir build --output-on-failure "$@"
