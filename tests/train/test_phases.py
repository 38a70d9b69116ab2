"""Recipes with phases."""

import json
import shutil

from tests.checkpoint.test_history import OneRank
from tests.support.command import LOCKSTEP, MPIRUN

FIRST = """
[run]
dir = "run"
steps = 12
device = "cpu"
[model]
from = "tiny"
layers = 1
hidden = 32
ffn = 48
vocab = 2000
[data]
train = [3, "a.bin", 1, "b.bin"]
valid = "held.bin"
seq_len = 8
global_batch = 4
[optimizer]
lr = 0.01
schedule = "wsd"
decay_steps = 3
decay_until = 7
"""
PHASES = """
[[phase]]
from_step = 5
data.train = [1, "b.bin", 1, "c.bin"]

[[phase]]
from_step = 8
optimizer = { lr = 0.02, warmup_steps = 9 }
[phase.data]
seq_len = 16
global_batch = 2
"""
SECOND = ["data.train=[1,b.bin,1,c.bin]"]
THIRD = [*SECOND, "optimizer.lr=0.02", "optimizer.warmup_steps=9", "data.seq_len=16", "data.global_batch=2"]


class Phases(OneRank):
    def setUp(self):
        super().setUp()
        for number, name in enumerate(("a.bin", "b.bin", "c.bin", "held.bin")):
            self.write_ids(name, 500 * number, 200)
        (self.dir / "first.toml").write_text(FIRST)
        (self.dir / "recipe.toml").write_text(FIRST + PHASES)

    def command(self, *words, ranks=1, fault=None):
        file = [] if words and words[0].endswith(".toml") else ["recipe.toml"]
        return [*([*MPIRUN, "-n", str(ranks)] if ranks > 1 else []), LOCKSTEP, "train", *file, *words]

    def test_they_give_the_bits_of_the_same_changes_at_resumes(self):
        foreseen = [self.batch(step, "recipe.toml") for step in (4, 5, 8, 12)]
        done = self.succeed("checkpoint.every=0", "parallel.zero=3", ranks=2)
        for words in (["run.stop_after=4"], [*SECOND, "run.stop_after=7"], THIRD):
            self.succeed("first.toml", "run.dir=hand", "parallel.zero=3", *words, ranks=2)
        self.assertEqual(self.steps(), self.steps("hand"))
        rates = [0.01] * 4 + [0.007, 0.004, 0.001, 0.011, 0.02, 0.014, 0.008, 0.002]
        self.assertEqual([round(rate, 6) for rate in self.rates().values()], rates)
        self.assertEqual([line["step"] for line in self.metrics() if "valid_loss" in line], [4, 7, 12])
        self.assertEqual((self.checkpoints(), self.ending()["kind"]), (["4", "7"], "done"))
        self.assertEqual([self.batch(step) for step in (4, 5, 8, 12)], foreseen)

        table = self.output(LOCKSTEP, "inspect", "recipe.toml", "run.dir=new")
        self.assertIn(table, done.stdout)
        self.assertEqual(
            [line.split() for line in table.splitlines()[1:]],
            [
                ["0", "96", "0", "0", "96", "0.48", "a.bin"],
                ["0", "32", "48", "80", "160", "0.8", "b.bin"],
                ["0", "0", "48", "80", "128", "0.64", "c.bin"],
            ],
        )

    def test_a_run_may_stop_anywhere_change_its_layout_and_lose_a_phases_checkpoint(self):
        self.succeed("run.dir=whole")
        self.succeed("run.stop_after=4", "checkpoint.every=3", ranks=2)
        self.assertIn("nothing to do", self.succeed("run.stop_after=4").stdout)
        (self.dir / "run/checkpoints/step-00000004/shard-00000.h5").write_text("lost")
        self.assertIn("set aside", self.succeed("run.stop_after=9", "parallel.tensor=2", ranks=2).stderr)
        shutil.copy(self.dir / "run/settings.toml", self.dir / "copy.toml")
        self.succeed("run/settings.toml", "run.stop_after=0", "parallel.tensor=1")
        self.assert_same_losses("whole", 1e-5)
        self.succeed("copy.toml", "run.stop_after=0", "parallel.tensor=1", "run.dir=again")
        self.assert_same_losses("again", 1e-5)

    def test_an_earlier_phase_does_not_inherit_a_later_ones_batch(self):
        words = ["data.global_batch=0", "checkpoint.milestone=2", "phase={from_step=5,data.global_batch=8}"]
        self.succeed(*words, "run.stop_after=5", ranks=2)
        for step in (4, 5):
            shutil.rmtree(self.dir / f"run/checkpoints/step-0000000{step}")
        self.succeed(*words, "run.stop_after=5")
        self.assertEqual([step[4] for step in self.steps()], [16, 32, 48, 64, 128])

    def test_tokens_and_plans_count_each_phase(self):
        words = ["run.tokens=1000", "phase=[{from_step=3,data.global_batch=8},{from_step=5,data.seq_len=32}]"]
        self.succeed(*words)
        self.assertEqual([step[4] for step in self.steps()], [32, 64, 128, 192, 448, 704, 960, 1216])
        plan = json.loads(self.output(LOCKSTEP, "plan", "--json", "recipe.toml", *words))
        self.assertEqual(
            [(phase["from_step"], phase["tokens"]) for phase in plan["phases"]], [(1, 64), (3, 128), (5, 1024)]
        )
        peaks = {line["step"]: line["peak_bytes"] for line in self.metrics() if "loss" in line}
        self.assertEqual([phase["peak_bytes"] for phase in plan["phases"]], [peaks[2], peaks[4], peaks[8]])
        self.assertEqual(plan["tokens"], 1216)

    def test_a_later_phase_that_cannot_run_is_refused_before_the_first_step(self):
        for keys, cause in (
            ('data.train="absent.bin"', "absent.bin"),
            ('data.train="held.bin"', "held.bin"),
            ("data.global_batch=3", "data.global_batch"),
            ("data.ramp=[2]", "data.ramp_until"),
            ("data.seq_len=1000000,data.micro_batch=64,data.global_batch=128", "are free"),
        ):
            done = self.train(f"phase=[{{from_step=9,{keys}}}]", ranks=2)
            self.assert_refused(done, "the phase from step 9", cause)
            self.assertFalse((self.dir / "run").exists())
        done = self.succeed("phase=[{from_step=9,optimizer.warmup_steps=2},{from_step=99,data.train='absent.bin'}]")
        self.assertIn("for one of 2 steps, set 10", done.stderr)
