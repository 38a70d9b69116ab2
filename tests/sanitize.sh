#!/usr/bin/env bash
# Runs the C++ tests on the CPU under AddressSanitizer and UBSan, and then fuzzes for longer. It needs
# the packages of tests/run.sh.
set -euo pipefail
cd "$(dirname "$0")/.."

cmake --preset sanitize --log-level=WARNING
cmake --build build-sanitize --parallel "$(nproc)" --target lockstep_tests
export ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 UBSAN_OPTIONS=print_stacktrace=1
ctest --test-dir build-sanitize --output-on-failure -R '^unit$'
LOCKSTEP_DRAWS=5 ctest --test-dir build-sanitize --output-on-failure -R '^ranks$'
ASAN_OPTIONS=detect_leaks=0:max_allocation_size_mb=1024:hard_rss_limit_mb=1024 LOCKSTEP_DRAWS=5000 \
  build-sanitize/lockstep_tests --gtest_filter='Fuzz*'
