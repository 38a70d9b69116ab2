"""The reference cases, through the real command. LOCKSTEP_TEST_DEVICE=cuda runs them on a GPU."""

import os
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.reference import check_reference

HERE = Path(__file__).parent
CASES = ("gpt2", "llama", "qwen2", "qwen3")
DEVICE = os.environ.get("LOCKSTEP_TEST_DEVICE", "cpu")
LAUNCHER = check_reference.MPIRUN if DEVICE == "cpu" else str(HERE.parent / "support/mpirun-one-gpu.sh")


class Reference(unittest.TestCase):
    def check(self, layouts):
        """Each layout is a rank count and some settings."""
        with ThreadPoolExecutor(2 if DEVICE == "cpu" else 4) as pool:
            runs = {
                (case, ranks, words): pool.submit(
                    check_reference.check, HERE / case, ranks, [f"run.device={DEVICE}", *words.split()], LAUNCHER
                )
                for case in CASES
                for ranks, words in layouts
            }
            for label, run in runs.items():
                with self.subTest(label):
                    self.assertIn(f"on {DEVICE}", run.result())

    @unittest.skipUnless(DEVICE == "cpu", "a GPU takes the shorter list")
    def test_ranks_and_micro_batches(self):
        self.check([(ranks, f"data.micro_batch={size}") for ranks in (1, 2, 3) for size in (1, 2, 4)])

    def test_precisions(self):
        self.check([(ranks, f"run.precision={p} data.micro_batch=4") for ranks in (1, 2) for p in ("fp32", "bf16")])
