"""State that has no weight's shape, or that differs by node, through a resume."""

import shutil
from pathlib import Path

from tests.support.command import LOCKSTEP, MPIRUN, CommandTest

FIXTURES = Path(__file__).parent
TWO_NODES = ["model.hidden=32", "model.ffn=48", "parallel.ranks_per_node=1", "optimizer.lr=0.01", "run.steps=6"]


class OptimizerState(CommandTest):
    def losses_of(self, run="run"):
        return [step[1] for step in self.steps(run)]

    def test_stored_runs_go_on_as_they_did(self):
        """Each fixture's metrics go on past its checkpoint."""
        for fixture, ranks in (("state-soap", "1"), ("state-powersgd", "2")):
            with self.subTest(fixture):
                shutil.rmtree(self.dir / "run", ignore_errors=True)
                shutil.copytree(FIXTURES / fixture, self.dir, dirs_exist_ok=True)
                expected = self.losses_of()
                self.output(*MPIRUN, "-n", ranks, LOCKSTEP, "train", "run/settings.toml", "run.stop_after=0")
                self.assertIn("resumed", (self.dir / "run/metrics.jsonl").read_text())
                for got, then in zip(self.losses_of(), expected, strict=True):
                    self.assertAlmostEqual(got, then, places=4)

    def test_a_compressed_run_resumes_exactly_on_as_many_nodes(self):
        for name, word in (("demo", "optimizer.name=demo"), ("powersgd", "parallel.compression=powersgd")):
            with self.subTest(name):
                self.succeed(*TWO_NODES, word, f"run.dir=whole-{name}")
                self.succeed(*TWO_NODES, word, f"run.dir={name}", "run.stop_after=2")
                self.succeed(*TWO_NODES, word, f"run.dir={name}")
                self.assertEqual(self.losses_of(name), self.losses_of(f"whole-{name}"))
