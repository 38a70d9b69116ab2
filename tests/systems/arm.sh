#!/usr/bin/env bash
# Part of tests/systems.sh. Debian's cross compiler builds against its arm64 libraries, and this machine's mpirun
# starts the ranks under qemu.
set -euo pipefail
root=$PWD/root
if [ ! -f root/ready ]; then
  apt-get install -y -qq --no-install-recommends g++-aarch64-linux-gnu qemu-user-static mmdebstrap >/dev/null
  rm -rf root
  libraries=(lib{stdc++-12,hwloc,dnnl,absl,tomlplusplus,cli11,xxhash,hdf5,cminpack,lapack,uring,openmpi,gtest,gmock}-dev)
  mmdebstrap --quiet --variant=extract --architectures=arm64 --skip=check/qemu \
    --include="${libraries[*]} nlohmann-json3-dev zlib1g-dev" bookworm root \
    "$(apt-get indextargets --format "\$(REPO_URI)" 'Label: Debian' | head -1)"
  find root -type l -lname '/*' -printf '%l %p\n' | while read -r target link; do ln -sfn "$root$target" "$link"; done
  touch root/ready
fi

lib=$root/usr/lib/aarch64-linux-gnu
PKG_CONFIG_LIBDIR=$lib/pkgconfig PKG_CONFIG_SYSROOT_DIR=$root cmake -S source -B source/build --preset test \
  --log-level=WARNING -DLOCKSTEP_CUDA=OFF -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
  -DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ "-DCMAKE_SYSROOT=$root" \
  -DCMAKE_FIND_ROOT_PATH_MODE_{LIBRARY,INCLUDE,PACKAGE}=ONLY -DCMAKE_FIND_ROOT_PATH_MODE_PROGRAM=NEVER \
  -DHDF5_C_COMPILER_EXECUTABLE=OFF \
  -DMPI_C_LIB_NAMES=mpi "-DMPI_mpi_LIBRARY=$lib/openmpi/lib/libmpi.so" "-DMPI_C_HEADER_DIR=$lib/openmpi/include"
cmake --build source/build --parallel "$(nproc)" --target lockstep lockstep_tests

for program in lockstep lockstep_tests; do
  printf '#!/bin/sh\nexec qemu-aarch64-static -L %q %q "$@"\n' "$root" "$PWD/source/build/$program" >$program
  chmod +x $program
done
export LOCKSTEP=$PWD/lockstep OMPI_MCA_pml=ob1 OMP_WAIT_POLICY=passive
cd source
python3 tests/reference/check_reference.py tests/reference/qwen3-moe -n 2 parallel.tensor=2
"${LOCKSTEP_X86%/*}/../.deps/python/bin/python" -m unittest tests/systems/two_processors.py
suites=$(grep -ohP '^TEST(_[FP])?\(\K\w+' tests/{kernels,data}/*.cc | sort -u | sed 's/.*/&.*:*\/&.*/' | paste -sd:)
../lockstep_tests --gtest_brief=1 "--gtest_filter=$suites-Ranks*:*Cuda*"
