# For rattler-build; see docs/install.md. variants.yaml has the choices of MPI and CUDA.
context:
  with_cuda: ${{ cuda != "none" }}

package:
  name: lockstep
  version: 0.2.0

source:
  path: ../..

build:
  number: 0
  string: ${{ "cuda" ~ cuda | replace(".", "") if with_cuda else "cpu" }}_${{ mpi }}_h${{ hash }}_0
  script:
    env:
      LOCKSTEP_CUDA: ${{ "ON" if with_cuda else "OFF" }}
      # The compiler's own package sets CUDAARCHS to every card that it knows.
      ARCHITECTURES: ${{ env.get("CUDAARCHS", default="") }}
    content:
      - if [ -n "$ARCHITECTURES" ]; then export CUDAARCHS=$ARCHITECTURES; else unset CUDAARCHS; fi
      - if: with_cuda
        then: env -u PIP_NO_INDEX launch/setup/headers.sh
      - cmake --preset release $CMAKE_ARGS
      - cmake --build build --parallel "$CPU_COUNT"
      - cmake --install build --strip

requirements:
  build:
    - ${{ compiler("c") }}
    - ${{ compiler("cxx") }}
    - ${{ stdlib("c") }}
    - cmake >=3.22
    - ninja
    - pkg-config
    - if: with_cuda
      then: [cuda-nvcc, "cuda-version ${{ cuda }}.*", pip]
  host:
    - ${{ mpi }}
    - cli11
    - cminpack
    - hdf5 * nompi*
    - libabseil
    - libhwloc
    - liblapack
    - liburing
    - libxml2-devel # which hwloc's file for pkg-config needs
    - nlohmann_json
    - onednn * omp*
    - tomlplusplus
    - xxhash
    - zlib
    - if: with_cuda
      then:
        - cuda-version ${{ cuda }}.*
        - cuda-cudart-dev
        - cuda-nvrtc-dev
        - cuda-nvtx-dev
        - cudnn >=9.10.2
        - libcublas-dev
        - libcusolver-dev
        - nccl
  run:
    - ${{ mpi }}
    - onednn * omp*

tests:
  - script:
      - lockstep train model.from=tiny data.train=synthetic data.seq_len=32 run.steps=2 run.device=cpu run.dir=run
  - package_contents:
      include: [lockstep/lockstep.h]
      lib: [lockstep]

about:
  summary: Pretrains language models on MPI and NCCL
  license: Apache-2.0
  license_file: LICENSE
