"""For Spack 1.0 and later; see docs/install.md."""

from pathlib import Path

from spack.package import conflicts, depends_on, license, resource, version, when
from spack_repo.builtin.build_systems.cmake import CMakePackage
from spack_repo.builtin.build_systems.cuda import CudaPackage


class Lockstep(CMakePackage, CudaPackage):
    """Pretrains language models on MPI and NCCL."""

    git = Path(__file__).resolve().parents[5].as_uri()  # the checkout that holds this file

    license("Apache-2.0")
    version("main", branch="main")

    depends_on("c", type="build")
    depends_on("cxx", type="build")
    depends_on("cmake@3.22:", type="build")
    depends_on("pkgconfig", type="build")
    conflicts("%gcc@:11")

    depends_on("abseil-cpp@20220623: cxxstd=20")
    depends_on("cli11@2.1:")
    depends_on("cminpack@1.3.6: +shared")
    depends_on("hdf5@1.10.7:1.10,1.12.1: ~mpi")
    depends_on("hwloc@2.4:")
    depends_on("lapack")
    depends_on("liburing@2:")
    depends_on("mpi@3:")
    depends_on("nlohmann-json@3.10:")
    depends_on("onednn@2.6: cpu_runtime=omp")
    depends_on("tomlplusplus@3.3:")
    depends_on("xxhash@0.8:")
    depends_on("zlib-api")

    with when("+cuda"):
        depends_on("cuda@12:")
        depends_on("cudnn@9.0:9.9,9.10.2:")
        depends_on("nccl@2.13:")
        conflicts("cuda_arch=none", msg="name the cards, as in cuda_arch=90")
        resource(name="cudnn-frontend", git="https://github.com/NVIDIA/cudnn-frontend.git", tag="v1.18.0")
        resource(name="cutlass", git="https://github.com/NVIDIA/cutlass.git", tag="v4.2.0")

    def cmake_args(self) -> list[str]:
        arguments = [self.define_from_variant("LOCKSTEP_CUDA", "cuda")]
        if self.spec.satisfies("+cuda"):
            source = Path(self.stage.source_path)
            arguments += [
                self.define("CMAKE_CUDA_ARCHITECTURES", list(self.spec.variants["cuda_arch"].value)),
                self.define("CUDNN_FRONTEND_INCLUDE_DIR", str(source / "cudnn-frontend/include")),
                self.define("CUTLASS_INCLUDE_DIR", str(source / "cutlass/include")),
            ]
        return arguments
