"""What launch/setup.sh and CMake choose on other systems, whose programs are scripts here."""

import os
import shutil
from pathlib import Path

from tests.support.command import CommandTest

ROOT = Path(__file__).resolve().parents[2]
PLAIN_TOOLS = "bash cat chmod cp dirname env grep head mkdir paste realpath rm sed tr uname".split()
CONDA = 'echo "${0##*/} $*" >>"$LOG"; while [ "$1" != --prefix ]; do shift; done; mkdir -p "$2"'


class Mocked(CommandTest):
    def program(self, name, script):
        path = self.dir / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"#!/bin/bash\n{script}\n")
        path.chmod(0o755)


class Setup(Mocked):
    def setUp(self):
        super().setUp()
        self.checkout = self.dir / "a checkout"
        shutil.copytree(ROOT / "launch/setup", self.checkout / "launch/setup")
        shutil.copy(ROOT / "launch/setup.sh", self.checkout / "launch")
        for headers in ("cudnn-frontend", "cutlass"):
            (self.checkout / ".deps" / headers).mkdir(parents=True)
        self.program("bin/id", "echo 1000")
        for tool in PLAIN_TOOLS:
            (self.dir / "bin" / tool).symlink_to(shutil.which(tool))

    def set_up(self, *variables, cuda="OFF"):
        """Returns the result, and the package managers' calls."""
        log = self.dir / "log"
        log.write_text("")
        own = [f"PATH={self.dir / 'bin'}", f"LOG={log}", f"LOCKSTEP_CUDA={cuda}", *variables]
        return self.launch("env", "-i", *own, self.checkout / "launch/setup.sh"), log.read_text().split()

    def debian(self, libc, uid):
        if not shutil.which("dpkg"):
            self.skipTest("no dpkg")
        self.program("bin/dpkg", f'exec {shutil.which("dpkg")} "$@"')
        self.program("bin/dpkg-query", f'[ "$4" = libc6 ] && echo {libc}')
        self.program("bin/apt-get", 'echo "apt-get $*" >>"$LOG"')
        self.program("bin/id", f"echo {uid}")

    def test_apt_serves_only_root_on_a_recent_system(self):
        self.program("bin/micromamba", CONDA)
        for libc, uid, expected in [
            ("2.36-9+deb12u14", 0, "apt-get"),
            ("2.39-0ubuntu8.4", 0, "apt-get"),
            ("2.35-0ubuntu3.8", 0, "micromamba"),
            ("2.39-0ubuntu8.4", 1000, "micromamba"),
        ]:
            with self.subTest((libc, uid)):
                self.debian(libc, uid)
                shutil.rmtree(self.checkout / ".deps/conda", ignore_errors=True)
                done, calls = self.set_up()
                self.assertEqual((done.returncode, calls[0]), (0, expected), done.stderr)

    def test_without_a_conda_it_says_how_to_get_one(self):
        done, _ = self.set_up()
        self.assertEqual((done.returncode, done.stderr.count("\n")), (1, 1))
        self.assertIn("install micromamba", done.stderr)

    def test_any_conda_serves_once_and_takes_only_conda_forge(self):
        for conda in ("conda", "mamba", "micromamba"):
            self.program(f"bin/{conda}", CONDA)
            shutil.rmtree(self.checkout / ".deps/conda", ignore_errors=True)
            _, calls = self.set_up()
            self.assertEqual(calls[0], conda)
            self.assertLess({"--override-channels", "conda-forge", "openmpi>=5"}, set(calls))
            self.assertEqual(self.set_up()[1], [])
        compiler = self.output("bash", "-c", '. "a checkout/.deps/env.sh" && echo "$CXX"')
        self.assertEqual(compiler, f"{self.checkout.resolve()}/.deps/conda/bin/g++\n")

    def test_the_sites_mpi_is_used_unless_another_was_chosen(self):
        self.program("bin/micromamba", CONDA)
        self.program("bin/mpicc", "")
        self.assertFalse({"openmpi>=5", "mpich>=5"} & set(self.set_up()[1]))
        (self.checkout / "build").mkdir()
        (self.checkout / "build/CMakeCache.txt").touch()
        self.assertIn("mpich>=5", self.set_up("LOCKSTEP_MPI=mpich")[1])
        self.assertFalse((self.checkout / "build/CMakeCache.txt").exists())
        self.assertEqual(self.set_up()[1], [])
        self.assertIn("openmpi or mpich, not cray", self.set_up("LOCKSTEP_MPI=cray")[0].stderr)

    def test_the_sites_toolkit_bounds_the_compiler_and_a_card_without_one_gets_conda_forges(self):
        self.program("bin/micromamba", CONDA)
        self.program("bin/nvidia-smi", "")
        self.program("cuda/bin/nvcc", "echo 'Cuda compilation tools, release 12.4, V12.4.131'")
        (self.dir / "cuda/include/crt").mkdir(parents=True)
        (self.dir / "cuda/include/crt/host_config.h").write_text("#if __GNUC__ > 13\n")
        (self.dir / "cuda/include/nccl.h").touch()
        toolkit = f"CUDAToolkit_ROOT={self.dir / 'cuda'}"
        calls = set(self.set_up(toolkit, cuda="AUTO")[1])
        self.assertLess({"gxx<14", "cuda-version=12.4"}, calls)
        self.assertFalse({"cuda-nvcc", "nccl"} & calls)
        self.program("cuda/bin/nvcc", "echo 'Cuda compilation tools, release 11.8, V11.8.89'")
        shutil.rmtree(self.checkout / ".deps/conda")
        self.assertLess({"cuda-nvcc", "nccl"}, set(self.set_up(toolkit, cuda="AUTO")[1]))

    def test_a_forgotten_module_leaves_the_environment_alone(self):
        self.program("bin/micromamba", CONDA)
        self.program("bin/mpicc", "")
        self.program("bin/nvcc", "echo 'Cuda compilation tools, release 12.4, V12.4.131'")
        self.set_up(cuda="AUTO")
        (self.dir / "bin/mpicc").unlink()
        self.assertIn("made for `the site's MPI`", self.set_up(cuda="AUTO")[0].stderr)
        self.program("bin/nvcc", "echo 'Cuda compilation tools, release 11.8, V11.8.89'")
        result, calls = self.set_up(cuda="AUTO")
        self.assertIn("cuda-version=12.4", result.stderr)
        self.assertEqual(calls, [])
        self.assertTrue((self.checkout / ".deps/conda/ready").exists())

    def test_a_login_node_gets_conda_forges_cuda_on_request_and_keeps_it(self):
        self.program("bin/micromamba", CONDA)
        self.program("bin/nvcc", "echo 'Cuda compilation tools, release 11.8, V11.8.89'")
        self.assertNotIn("cuda-nvcc", self.set_up(cuda="AUTO")[1])
        self.assertIn("cuda-nvcc", self.set_up(cuda="ON")[1])
        self.program("a checkout/.deps/conda/bin/nvcc", "")
        self.assertEqual(self.set_up(cuda="AUTO")[1], [])


class Configure(Mocked):
    def cmake(self, module, script):
        (self.dir / "try.cmake").write_text(f'cmake_policy(VERSION 3.22)\ninclude("{ROOT}/cmake/{module}")\n{script}')
        return self.launch("env", f"PATH={self.dir / 'bin'}:{os.environ['PATH']}", "cmake", "-P", "try.cmake")

    def architectures(self, known, cards, here):
        self.program("bin/nvcc", f"printf 'sm_%s\\n' {known}")
        self.program("bin/nvidia-smi", f"printf '%s\\n' {cards}" if cards else "exit 9")
        return self.cmake("architectures.cmake", f'lockstep_architectures(a nvcc {here})\nmessage("${{a}}")').stderr

    def test_the_default_is_every_card_and_a_quick_start_takes_those_that_are_present(self):
        new, old = "75 80 86 89 90 100 120", "70 80 86 89 90"
        every = "80-real;89-real;90;100-real;120-real\n"
        self.assertEqual(self.architectures(new, "9.0", "OFF"), every)
        self.assertEqual(self.architectures(new, "", "ON"), every)
        self.assertEqual(self.architectures(new, "9.0 8.6 9.0 7.5", "ON"), "90-real;86-real\n")
        self.assertEqual(self.architectures(old, "12.0", "ON"), "80-real;89-real;90\n")

    def test_a_header_that_is_too_old_is_named(self):
        (self.dir / "v.h").write_text("#define LIB_MAJOR 2\n#define LIB_MINOR   10\n")
        self.assertEqual(self.cmake("find.cmake", "lockstep_require_header(lib v.h LIB_@ 2.6)").returncode, 0)
        done = self.cmake("find.cmake", "lockstep_require_header(lib v.h LIB_@ 2.13)")
        self.assertIn("lib 2.10 in v.h is older than 2.13", done.stderr)
