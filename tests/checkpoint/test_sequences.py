"""Seeded sequences of what users do to a run. LOCKSTEP_SEQUENCES sets their number.

Every token has an id of its own, and the embedding is not tied to the head. So the rows of the embedding that have a
second moment are the tokens that a checkpoint has been trained on, whatever the run says of itself.
"""

import os
import random
import shutil
from collections import Counter
from dataclasses import dataclass, field, replace

import h5py

from tests.support.command import LOCKSTEP, CommandTest

MODEL = "model.from=llama3-8b model.layers=1 model.hidden=16 model.heads=2 model.kv_heads=2 model.ffn=16"
WORDS = [*MODEL.split(), "model.vocab=8000", "data.valid=held/out.bin", "eval.sequences=2", "checkpoint.every=2"]
SHARD = 800
HELD_OUT = 7900  # and the ids above
ACTIONS = ["stop", "kill", "copy", "move", "extend", "branch", "change_data", "diverge", "export"]


@dataclass
class Run:
    name: str
    words: dict
    step: int = 0  # of the last good checkpoint
    landmarks: set = field(default_factory=set)  # the steps of finals and of the sources of branches


class Sequences(CommandTest):
    def launch_run(self, run, fault=None, **more):
        words = [f"{key.replace('__', '.')}={value}" for key, value in {**run.words, **more}.items()]
        return self.train(*WORDS, *words, f"run.dir={run.name}", ranks=1, fault=fault)

    def checkpoint(self, run, step):
        return self.dir / run.name / f"checkpoints/step-{step:08}"

    def saved(self, run):
        return sorted(int(name) for name in self.checkpoints(run.name) if name.isdigit())

    def advance(self, run, steps):
        run.words["run__steps"] = max(run.words["run__steps"], run.step + steps + 1)
        done = self.launch_run(run, run__stop_after=run.step + steps)
        self.assertEqual(done.returncode, 0, done.stderr)
        run.step += steps

    def stop(self, run):
        self.advance(run, self.dice.randint(1, 3))

    def kill(self, run):
        run.words["run__steps"] = max(run.words["run__steps"], run.step + 5)
        fault = f"fsync|rename|unlinkat */{run.name}/* kill {self.dice.randint(1, 25)}"
        self.launch_run(run, fault, run__stop_after=run.step + 4)
        self.assertGreaterEqual(self.saved(run)[-1], run.step)
        run.step = self.saved(run)[-1]

    def new_name(self):
        return f"run{len(list(self.dir.glob('run*')))}-{self.dice.getrandbits(16)}"

    def go_on_by_its_settings(self, run):
        steps = max(run.words["run__steps"], run.step + 2)
        self.output(
            LOCKSTEP,
            "train",
            f"{run.name}/settings.toml",
            f"run.stop_after={run.step + 1}",
            f"run.steps={steps}",
            "optimizer.lr=3e-4",
        )
        run.words["run__steps"] = steps
        run.step += 1

    def copy(self, run):
        copy = replace(run, name=self.new_name(), words=dict(run.words), landmarks=set(run.landmarks))
        shutil.copytree(self.dir / run.name, self.dir / copy.name)
        self.runs.append(copy)
        self.go_on_by_its_settings(copy)
        self.check(copy)

    def move(self, run):
        name = self.new_name()
        os.rename(self.dir / run.name, self.dir / name)
        run.name = name
        self.go_on_by_its_settings(run)

    def extend(self, run):
        run.step = run.words["run__steps"] = run.step + 1
        self.assertEqual(self.launch_run(run).returncode, 0)
        run.landmarks.add(run.step)
        self.advance(run, 4)

    def branch(self, run):
        branch = Run(self.new_name(), {**run.words, "checkpoint__from": run.name}, run.step)
        self.advance(branch, 1)
        run.landmarks.add(run.step)
        self.runs.append(branch)
        self.check(branch)

    def change_data(self, run):
        shards = len(list(self.dir.glob("shards/*")))
        if shards < HELD_OUT // SHARD and self.dice.random() < 0.5:
            self.write_ids(
                f"shards/{self.dice.choice('az')}{shards}.bin", shards * SHARD, SHARD - self.dice.randint(0, 9)
            )
        paths = sorted(f'"shards/{path.name}"' for path in self.dir.glob("shards/*"))
        self.dice.shuffle(paths)
        run.words["data__seq_len"] = self.dice.choice([4, 6, 8, 12])
        run.words["data__train"] = self.dice.choice(
            ["shards/*.bin", f"[{', '.join(paths[1:])}]", f"[1, {', '.join(paths[:2])}, 1, {', '.join(paths[2:])}]"]
        )
        with_held_out = self.launch_run(
            run, data__train="*/*.bin", data__valid=self.dice.choice(["held/out.bin", "[]"])
        )
        self.assert_refused(with_held_out, "held/out.bin")
        self.advance(run, 2)

    def diverge(self, run):
        done = self.launch_run(run, optimizer__lr=3e8, run__steps=run.step + self.dice.choice([3, 9]))
        self.assert_refused(done, f"goes on from step {run.step}", status=1)

    def export(self, run):
        self.assertEqual(self.weights(run.name), self.weights(self.checkpoint(run, run.step)))

    def check(self, run):
        self.assertEqual(self.saved(run)[-1], run.step)
        with h5py.File(self.checkpoint(run, run.step) / "index.h5") as index:
            self.assertLess(abs(index["weights/lm_head.weight"][...]).max(), 1)
            moments = index["optimizer/model.embed_tokens.weight/exp_avg_sq"][...]
            trained = set(moments.any(axis=1).nonzero()[0].tolist())
            self.assertEqual(len(trained), index.attrs["tokens"])
        self.assertLess(max(trained), HELD_OUT)
        return trained

    def play(self, seed):
        self.dice = random.Random(seed)
        for shard in range(4):
            self.write_ids(f"shards/m{shard}.bin", shard * SHARD, SHARD - shard)
        self.write_ids("held/out.bin", HELD_OUT, 100)
        words = {"data__train": "shards/*.bin", "data__seq_len": 8, "data__global_batch": 2, "run__steps": 30}
        self.runs = [Run("run", {**words, "checkpoint__keep": self.dice.choice([1, 2])})]
        self.stop(self.runs[0])
        for action in self.dice.sample([*ACTIONS, "change_data", "change_data"], k=len(ACTIONS) + 2):
            run = self.dice.choice(self.runs)
            getattr(self, action)(run)
            self.check(run)
            for other in self.runs:
                self.assertLessEqual({other.step, *other.landmarks}, set(self.saved(other)), action)
        last = max(self.runs, key=lambda run: run.step)
        shown = [id for step in range(1, last.step + 1) for row in self.batch(step, last.name) for id in row["ids"]]
        self.assertEqual(Counter(shown), Counter(self.check(last)))

    def test_none_loses_the_last_good_model_or_trains_on_a_token_that_it_should_not(self):
        for seed in range(int(os.environ.get("LOCKSTEP_SEQUENCES", "3"))):
            with self.subTest(seed=seed):
                self.setUp()
                self.play(seed)
