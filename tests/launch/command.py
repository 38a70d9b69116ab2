"""Runs the lockstep command in a folder of its own."""

import hashlib
import json
import os
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

LOCKSTEP = str(Path(os.environ.get("LOCKSTEP", "build/lockstep")).resolve())
FAULTS = Path(LOCKSTEP).with_name("liblockstep_faults.so")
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
        return subprocess.run(
            command,
            cwd=cwd or self.dir,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=60,
            check=False,
        )

    @staticmethod
    def command(*words, ranks=2, fault=None):
        """`fault` is for tests/support/faults.cc."""
        launcher = [*MPIRUN, "-n", str(ranks)] if ranks > 1 else []
        preload = ["env", f"LD_PRELOAD={FAULTS}", f"FAULT={fault}"] if fault else []
        return [*launcher, *preload, LOCKSTEP, "train", *SMALL, *words]

    def train(self, *words, **options):
        return self.launch(*self.command(*words, **options))

    def succeed(self, *words, **options):
        done = self.train(*words, **options)
        self.assertEqual(done.returncode, 0, done.stderr)
        return done

    def shelf(self, run="run"):
        return sorted(path.name.replace("step-", "").lstrip("0") for path in (self.dir / run).glob("checkpoints/*"))

    def weights(self, run="run"):
        out = tempfile.mkdtemp(dir=self.dir)
        done = self.launch(LOCKSTEP, "export", run, out)
        self.assertEqual(done.returncode, 0, done.stderr)
        return hashlib.sha256(Path(out, "model.safetensors").read_bytes()).hexdigest()

    def steps(self, run="run"):
        keys = ("step", "loss", "grad_norm", "lr", "tokens")
        return [[line[key] for key in keys] for line in self.metrics(run=run) if "loss" in line]

    def metrics(self, name="metrics.jsonl", run="run"):
        return [json.loads(line) for line in (self.dir / run / name).read_text().splitlines()]

    def losses(self, name="metrics.jsonl"):
        return [line["loss"] for line in self.metrics(name) if "loss" in line]

    def assert_refused(self, done, *words, status=2):
        messages = [line for line in done.stderr.splitlines() if line.startswith("lockstep:")]
        self.assertEqual((done.returncode, len(messages)), (status, 1), done.stderr)
        for word in words:
            self.assertIn(word, messages[0])
