"""Reference cases through the real command. LOCKSTEP_TEST_DEVICE=cuda runs them on a GPU.

reference_test.cc has the many layouts, which share one launch.
"""

import os
import unittest
from pathlib import Path

from tests.reference import check_reference

HERE = Path(__file__).parent
DEVICE = os.environ.get("LOCKSTEP_TEST_DEVICE", "cpu")
LAUNCHER = check_reference.MPIRUN if DEVICE == "cpu" else str(HERE.parent / "support/mpirun-one-gpu.sh")


class Reference(unittest.TestCase):
    def check(self, case, ranks, words):
        return check_reference.check(HERE / case, ranks, [f"run.device={DEVICE}", *words.split()], LAUNCHER)

    def test_one_rank(self):
        self.assertIn(f"on {DEVICE}, gradients within", self.check("gpt2", 1, "data.micro_batch=4"))

    def test_tensor_parallelism_with_zero(self):
        found = self.check("llama", 4, "data.micro_batch=12 parallel.tensor=2 parallel.zero=3")
        self.assertIn(f"on {DEVICE}, gradients within", found)

    def test_experts_in_bf16(self):
        found = self.check("mixtral", 2, "data.micro_batch=6 parallel.expert=2 run.precision=bf16")
        self.assertIn(f"on {DEVICE}, gradients verified", found)
