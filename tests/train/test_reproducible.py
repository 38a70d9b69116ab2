"""run.reproducible through the real command: elastic restarts, their warnings, and verify."""

import json
import os
import random
import shutil
import signal
from pathlib import Path

from tests.support.command import LOCKSTEP, MPIRUN, SMALL, CommandTest

WORDS = ["run.reproducible=true", "model.layers=2", "model.hidden=32", "model.ffn=48", "data.global_batch=12"]
EXPERTS = ["model.experts=6", "model.expert_ffn=16", "model.router_bias_rate=0.01"]
LAYOUTS = [
    (3, "parallel.expert=3 parallel.zero=1"),
    (2, "parallel.pipeline=2 parallel.schedule=zero-bubble"),
    (4, "parallel.expert=2 parallel.zero=3 memory.recompute=full"),
    (1, "memory.offload=optimizer"),
    (6, "parallel.pipeline=2 parallel.expert=3 parallel.zero=2"),
]


class Reproducible(CommandTest):
    def checksums(self, run="run"):
        return [line["weights_checksum"] for line in self.metrics(run=run) if "loss" in line]

    def saved(self):
        return max((int(name) for name in self.checkpoints() if name.isdigit()), default=0)

    def test_kills_and_resumes_at_other_sizes_change_no_bit(self):
        dice = random.Random(0)
        words = [*WORDS, *EXPERTS, "run.steps=100000", "checkpoint.every=2", "model.dropout=0.1"]
        for kill in range(int(os.environ.get("LOCKSTEP_KILLS", "2"))):
            ranks, layout = LAYOUTS[kill % len(LAYOUTS)]
            goal = self.saved() + dice.randint(1, 4)
            job = self.start(*self.command(*words, *layout.split(), ranks=ranks))
            self.until(lambda: job.poll() is not None or self.saved() >= goal, "no save came")  # noqa: B023
            self.assertIsNone(job.poll(), (self.dir / "err").read_text())
            os.kill(self.process_of(dice.randrange(ranks)) if ranks > 1 else job.pid, signal.SIGKILL)
            self.assertNotEqual(self.finish(job).returncode, 0)
            self.assert_no_process_is_left()
        last = f"run.stop_after={self.saved() + 2}"
        self.assertNotIn("differs", self.succeed(*words, last).stderr)
        self.succeed(*words, last, "checkpoint.every=0", "run.dir=whole", ranks=1)
        self.assertEqual((self.steps(), self.weights()), (self.steps("whole"), self.weights("whole")))
        self.assertEqual(self.checksums(), self.checksums("whole"))
        self.assertEqual(len(set(self.checksums())), len(self.steps()))

    def test_a_resume_keeps_the_mode_and_names_what_changes_the_bits(self):
        self.succeed(*WORDS, "run.stop_after=1", ranks=1)
        other = self.dir / "other-build"
        shutil.copy(LOCKSTEP, other)
        with open(other, "ab") as program:
            program.write(b"\0")
        done = self.launch(str(other), "train", *SMALL, *WORDS[1:], "run.stop_after=2", "data.micro_batch=2")
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assertIn("warning: the build differs", done.stderr)
        self.assertIn("warning: data.micro_batch differs", done.stderr)
        self.assertNotIn("the device differs", done.stderr)
        self.assertEqual(len(self.checksums()), 2)
        self.assertIn("the build differs", json.dumps([line for line in self.metrics() if "resumed" in line]))

    def test_history_4_resumes_and_tells_of_its_other_device(self):
        shutil.copytree(Path(__file__).parents[1] / "checkpoint/history-4", self.dir, dirs_exist_ok=True)
        expected = self.losses()
        # The sample was made with ONEDNN_MAX_CPU_ISA=SSE41.
        done = self.launch(LOCKSTEP, "train", "run/settings.toml", "run.stop_after=0")
        self.assertIn("warning: the device differs", done.stderr)
        for got, then in zip(self.losses(), expected, strict=True):
            self.assertAlmostEqual(got, then, places=5)

    def test_verify_compares_bits(self):
        output = self.output(*MPIRUN, "-n", "3", LOCKSTEP, "verify", *SMALL, *WORDS, *EXPERTS, "parallel.expert=3")
        self.assertIn("this layout gives the same bits as one rank", output)
