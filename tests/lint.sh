#!/usr/bin/env bash
# Checks the format and style of all code. Needs the build of tests/run.sh, and micromamba.
#
#   tests/lint.sh [--each-file]
set -euo pipefail
cd "$(dirname "$0")/.."

launch/setup.sh clang-format shellcheck python3-venv git
tools=.deps/lint
if [ ! -x $tools/bin/mypy ]; then
  python3 -m venv $tools
  $tools/bin/pip install --quiet ruff==0.6.9 mypy==1.11.2
fi
if [ ! -x .deps/clang/bin/clang-tidy ]; then
  command -v micromamba >/dev/null || { echo "lint: clang-tidy 22 comes through micromamba; install that" >&2 && exit 1; }
  micromamba create --quiet --yes --prefix "$PWD/.deps/clang" --channel conda-forge \
    clang-tools=22.1.0 clang-22=22.1.0 llvm-openmp=22.1.0
fi

files() { git ls-files --cached --others --exclude-standard -z -- "$@"; }
files '*.cc' '*.h' '*.cu' '*.cuh' | xargs -0 clang-format --dry-run --Werror
files '*.sh' .ci/run | xargs -0 shellcheck
$tools/bin/ruff check --quiet .
$tools/bin/ruff format --quiet --check .
files '*.py' ':!tests' | xargs -0 $tools/bin/mypy --no-error-summary

# clang-tidy takes the build's translation units, which are mostly whole folders. It cannot read CUDA
# kernels; nvcc checks those.
export build=build
if [ "${1:-}" = --each-file ]; then
  build=build/tidy
  cmake --preset test -B $build -DLOCKSTEP_UNITY=OFF -DLOCKSTEP_WERROR=ON --log-level=WARNING >/dev/null
fi
tidy() {
  local stamp=$build/clean/${1#"$PWD"/} inputs
  # A unit is checked again only if it, a file that it includes or the rules have changed.
  inputs=$(c++ -MM -MG -nostdinc -I. -Iapi/include "$1" | grep -oE '[^ ]+\.(cc|h|cuh)\b' |
    xargs cat .clang-tidy 2>/dev/null | sha256sum)
  [ "$inputs" = "$(cat "$stamp" 2>/dev/null)" ] && return 0
  .deps/clang/bin/clang-tidy -p $build --quiet "$1" 2>/dev/null || return 1
  mkdir -p "$(dirname "$stamp")" && echo "$inputs" >"$stamp"
}
export -f tidy
# shellcheck disable=SC2016 # the inner shell expands it
grep -oP '"file": "\K.*\.(cc|cxx)(?=")' $build/compile_commands.json | sort -u |
  xargs -d '\n' -n 1 -P "$(nproc)" bash -c 'tidy "$1"' -
