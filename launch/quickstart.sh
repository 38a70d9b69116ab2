#!/usr/bin/env bash
# Installs what is missing, builds, and trains a small model on Lockstep's own source and manual:
# on each GPU that is present, or else on two CPU ranks. It ends with what that model writes.
#
#   launch/quickstart.sh [--build-only | key=value ...]
set -euo pipefail
cd "$(dirname "$0")/.."

launch/setup.sh
cmake --preset release --log-level=WARNING
cmake --build build --parallel "$(nproc)" --target lockstep
[ "${1:-}" != --build-only ] || exit 0

gpus=$(build/lockstep gpus)
ranks=$((gpus > 0 ? gpus : 2))
mpirun --allow-run-as-root --oversubscribe -n "$ranks" \
  build/lockstep train examples/quickstart.toml "$@"
# Other settings may choose a model that cannot be sampled without a tokenizer.
build/lockstep sample examples/quickstart.toml "$@" --prompt 'The ' --tokens 200 || [ $# -gt 0 ]
