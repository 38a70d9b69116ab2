"""Runs the lockstep command in a folder of its own."""

import json
import os
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

LOCKSTEP = str(Path(os.environ.get("LOCKSTEP", "build/lockstep")).resolve())
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe"]
SMALL = [
    "model.from=tiny",
    "model.layers=1",
    "data.train=text.txt",
    "data.seq_len=16",
    "data.global_batch=4",
    "run.steps=4",
    "run.device=cpu",
    "run.dir=run",
]


class CommandTest(unittest.TestCase):
    def setUp(self):
        self.dir = Path(tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, self.dir)
        (self.dir / "text.txt").write_text("All ranks keep in step with one another. " * 20)

    def launch(self, *command, cwd=None):
        return subprocess.run(command, cwd=cwd or self.dir, capture_output=True, text=True, timeout=60, check=False)

    def train(self, *words, ranks=2):
        return self.launch(*MPIRUN, "-n", str(ranks), LOCKSTEP, "train", *SMALL, *words)

    def metrics(self, name="metrics.jsonl"):
        return [json.loads(line) for line in (self.dir / "run" / name).read_text().splitlines()]

    def losses(self, name="metrics.jsonl"):
        return [line["loss"] for line in self.metrics(name) if "loss" in line]

    def assert_refused(self, done, *words, status=2):
        messages = [line for line in done.stderr.splitlines() if line.startswith("lockstep:")]
        self.assertEqual((done.returncode, len(messages)), (status, 1), done.stderr)
        for word in words:
            self.assertIn(word, messages[0])
