"""Each optimizer's 20 steps beside those that make_optimizer_steps.py found in float64.

LOCKSTEP_TEST_DEVICE=cuda runs them on a GPU.
"""

import json
import tempfile
import unittest
from pathlib import Path

from tests.reference import check_reference
from tests.reference.test_reference import DEVICE, HERE, LAUNCHER


class Optimizers(unittest.TestCase):
    def test_each_follows_its_reference(self) -> None:
        for name, run in json.loads((HERE / "optimizer_steps.json").read_text()).items():
            with self.subTest(name), tempfile.TemporaryDirectory() as scratch:
                words = [*run["words"].split(), f"run.device={DEVICE}", "parallel.ranks_per_node=1"]
                check_reference.run(
                    check_reference.train_command(HERE / run["case"], Path(scratch), run["nodes"], words, LAUNCHER)
                )
                steps = check_reference.read_steps(Path(scratch))
                errors = [
                    max(abs(step[key] / expected - 1) for step, expected in zip(steps, run[key], strict=True))
                    for key in ("loss", "grad_norm")
                ]
                print(f"{name} on {DEVICE}: losses within {errors[0]:.1e}, gradient norms within {errors[1]:.1e}")
                # Where the reference's own float32 run drifts from it, ours may be off by the same order.
                for key, error, usual in zip(("loss", "grad_norm"), errors, check_reference.TOLERANCES["fp32"]):
                    self.assertLessEqual(error, max(usual, 4 * run.get("drift", {}).get(key, 0)), key)
