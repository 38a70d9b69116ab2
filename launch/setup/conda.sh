# shellcheck shell=bash disable=SC2154,SC2034 # setup.sh sets prefix and nvcc, and reads environment
# The part of setup.sh that makes an environment of conda-forge's packages, around the site's MPI, CUDA, cuDNN and NCCL.

# Whether a header lies where cmake/find.cmake will look. The other arguments are likely prefixes.
site_has() {
  local folder folders header=$1 prefixes
  IFS=: read -ra prefixes <<<"${CMAKE_PREFIX_PATH:-}"
  IFS=: read -ra folders <<<"${CPATH:-}:/usr/include:/usr/include/$(uname -m)-linux-gnu"
  for folder in "${@:2}" "${prefixes[@]}" /usr/local; do
    [ -z "$folder" ] || [ "$folder" = "$prefix" ] || folders+=("$folder/include")
  done
  for folder in "${folders[@]}"; do
    [ ! -f "$folder/$header" ] || return 0
  done
  return 1
}

# A login node has no GPU, and must not take CUDA out of an environment that jobs use.
wants_cuda() {
  [ "${LOCKSTEP_CUDA:-}" != OFF ] || return 1
  [ "${LOCKSTEP_CUDA:-}" = ON ] || [ -x "$prefix/bin/nvcc" ] || nvidia-smi -L >/dev/null 2>&1
}

# Prints the compiler, and NVIDIA's packages that the site lacks.
compiler_packages() {
  local release=0 toolkit newest_gcc
  # A toolkit in /usr has its headers among the system's, which conda-forge's compiler cannot take.
  [ -z "$nvcc" ] || [ "$nvcc" = /usr/bin/nvcc ] || release=$("$nvcc" --version | grep -oP 'release \K[0-9.]+')
  if [ "${release%.*}" -lt 12 ]; then
    echo gxx
    if wants_cuda; then
      printf '%s\n' cuda-nvcc cuda-cudart-dev cuda-nvrtc-dev cuda-nvtx-dev libcublas-dev libcusolver-dev \
        'cudnn>=9.10.2' nccl
    fi
    return
  fi
  toolkit=$(dirname "$(realpath "$nvcc")")/..
  newest_gcc=$(grep -soP '^#if __GNUC__ > \K[0-9]+' "$toolkit/include/crt/host_config.h") || newest_gcc=12
  printf '%s\n' "gxx<$((newest_gcc + 1))" "cuda-version=$release"
  site_has cudnn_graph.h "${CUDNN_ROOT:-}" "$toolkit" || echo 'cudnn>=9.10.2' # cuDNN 8 has no such header
  site_has nccl.h "${NCCL_ROOT:-}" "$toolkit" || echo nccl
}

# Running jobs may use the environment, so a module that was forgotten must not replace it. The arguments are a file in
# it, what that would now hold, and a setting by which the user asked for the change.
refuse_other_modules() {
  [ ! -f "$prefix/$1" ] || [ "$(cat "$prefix/$1")" = "$2" ] || [ -n "$3" ] ||
    refuse ".deps/conda was made for \`$(cat "$prefix/$1")\`, and these modules need \`$2\`. Load the earlier ones," \
      "or remove .deps/conda once no job uses it"
}

install_with_conda() {
  local conda mpi=${LOCKSTEP_MPI:-} packages compiler kind_of_mpi
  case $mpi in
    openmpi | mpich) ;;
    "") mpi=$(grep -sxE 'openmpi|mpich' "$prefix/chosen-mpi" || command -v mpicc || echo openmpi) ;;
    *) refuse "LOCKSTEP_MPI is openmpi or mpich, not $mpi" ;;
  esac
  mapfile -t packages < <(compiler_packages)
  compiler=${packages[*]}
  kind_of_mpi=${mpi/*\/*/"the site's MPI"}
  refuse_other_modules made-for-compiler "$compiler" "$(grep -xE 'ON|OFF' <<<"${LOCKSTEP_CUDA:-}")"
  refuse_other_modules made-for-mpi "$kind_of_mpi" "${LOCKSTEP_MPI:-}"
  # With the C library of Red Hat 8, a build runs on that and on anything later.
  packages+=("sysroot_linux-$(uname -m | sed s/x86_64/64/)=2.28" binutils cmake ninja ccache pkg-config libhwloc
    'onednn=*=omp*' libabseil tomlplusplus nlohmann_json cli11 xxhash 'hdf5=*=nompi*' cminpack liburing zlib zstd
    'liblapack=*=*netlib' libxml2-devel gtest gmock python=3.13 pip) # hwloc's file for pkg-config needs libxml2's
  # The solver would take an old MPI for the sake of the newest hwloc.
  [[ $mpi = */* ]] || packages+=("$mpi>=5")

  if [ "$(cat "$prefix/ready" 2>/dev/null)" != "${packages[*]}" ]; then
    # `conda init` defines a shell function, which a script does not see, and these variables.
    conda=$(type -P micromamba "${MAMBA_EXE:-}" mamba conda "${CONDA_EXE:-}" | head -1) || true
    [ -n "$conda" ] || refuse "without root on a recent Debian or Ubuntu, the packages come from conda-forge, and" \
      "there is no conda, mamba or micromamba. Load your site's module for one (try \`module spider conda\`), or" \
      "install micromamba, which is one file and needs no root:" \
      "https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html"
    say "installing into .deps/conda with ${conda##*/}: ${packages[*]}"
    rm -rf "$prefix" .deps/python
    # A cluster's home folders are small, so the downloads stay in the checkout.
    CONDA_PKGS_DIRS=${CONDA_PKGS_DIRS:-$prefix-downloads} "$conda" create --quiet --yes --prefix "$prefix" \
      --override-channels --channel conda-forge "${packages[@]}" >&2
    rm -rf "$prefix-downloads"
    echo "$compiler" >"$prefix/made-for-compiler"
    echo "$kind_of_mpi" >"$prefix/made-for-mpi"
    echo "${packages[*]}" >"$prefix/ready"
  fi
  [ -z "${LOCKSTEP_MPI:-}" ] || echo "$mpi" >"$prefix/chosen-mpi"

  # The site's libraries may call a later C library than the compiler's own.
  environment="# Source this to build and launch with .deps/conda. MPI: $mpi. The site's CUDA: ${nvcc:-none}.
# ${packages[*]}
export PATH=${prefix@Q}/bin:\$PATH CC=${prefix@Q}/bin/gcc CXX=${prefix@Q}/bin/g++ CUDAHOSTCXX=${prefix@Q}/bin/g++
export CMAKE_PREFIX_PATH=${prefix@Q}\${CMAKE_PREFIX_PATH:+:\$CMAKE_PREFIX_PATH}
export PKG_CONFIG_PATH=${prefix@Q}/lib/pkgconfig\${PKG_CONFIG_PATH:+:\$PKG_CONFIG_PATH}
export LDFLAGS=-Wl,--allow-shlib-undefined,-rpath,${prefix@Q}/lib"
}
