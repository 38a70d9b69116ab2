"""lockstep average."""

import json
import shutil

import h5py
import numpy as np

from tests.checkpoint.test_history import FIXTURES, OneRank
from tests.support.command import FAULTS, LOCKSTEP

STEPS = [f"run/checkpoints/step-0000000{step}" for step in (2, 4, 3)]


class Average(OneRank):
    def setUp(self):
        super().setUp()
        self.words = ["model.experts=2", "optimizer.lr=0.01", "checkpoint.milestone=1"]
        self.succeed(*self.words, "run.stop_after=2", "parallel.tensor=2", ranks=2)
        self.succeed(*self.words)

    def average(self, *words):
        return self.launch(LOCKSTEP, "average", *words)

    def tensors(self, checkpoint):
        names = json.loads(self.output(LOCKSTEP, "inspect", "--json", checkpoint))["weights"]
        with h5py.File(self.dir / checkpoint / "index.h5") as index:
            return {name: index[f"weights/{name}"][...] for name in names}

    def test_it_is_the_mean_of_any_layouts_and_serves_as_any_weights_do(self):
        self.output(LOCKSTEP, "average", "out/mean/", *STEPS)
        sources, mean = [self.tensors(step) for step in STEPS], self.tensors("out/mean")
        self.assertEqual(list(mean), list(sources[0]))
        for name, values in mean.items():
            expected = np.mean([source[name] for source in sources], axis=0, dtype=np.float64)
            np.testing.assert_array_equal(values, expected.astype(np.float32))
        self.assertEqual(json.loads(self.output(LOCKSTEP, "inspect", "--json", "out/mean"))["step"], 4)
        self.assertIn("weights of out/mean", self.output(LOCKSTEP, "eval", "out/mean", "data.valid=valid.txt"))
        self.assertNotEqual(self.weights("out/mean"), self.weights())
        branch = [*self.words, "run.dir=branch", "checkpoint.from=out/mean", "run.steps=5"]
        self.assert_refused(self.train(*branch), "checkpoint.with_optimizer=false")
        self.succeed(*branch, "checkpoint.with_optimizer=false", "parallel.zero=3", ranks=2)

        self.output(LOCKSTEP, "average", "old", FIXTURES / "format-1-adamw")
        self.assertEqual(self.weights("old"), self.weights(FIXTURES / "format-1-adamw"))

    def test_a_refusal_or_a_kill_loses_nothing_and_leaves_nothing(self):
        self.succeed("run.dir=dense")
        before = self.files()
        shutil.copytree(self.dir / STEPS[0], self.dir / "damaged")
        shard = self.dir / "damaged/shard-00000.h5"
        row = self.tensors("damaged")["model.embed_tokens.weight"][0].tobytes()
        shard.write_bytes(shard.read_bytes().replace(row, bytes(len(row))))  # which shows only as it is read
        names = {path.name for path in self.dir.iterdir()}
        self.assert_refused(self.average(*STEPS), STEPS[0], "exists")
        self.assert_refused(self.average("mean", "run", STEPS[1]), "the same checkpoint")
        self.assert_refused(self.average("mean", "run", "dense"), "is not the model of")
        self.assert_refused(self.average("mean", "run", "damaged"), "checksum")
        self.assertEqual(({path.name for path in self.dir.iterdir()}, self.files()), (names, before))

        self.launch("env", f"LD_PRELOAD={FAULTS}", "FAULT=fsync *index.h5 kill", LOCKSTEP, "average", "mean", *STEPS)
        self.assertFalse((self.dir / "mean").exists())
        self.output(LOCKSTEP, "average", "mean", *STEPS)
        self.assertEqual({path.name for path in self.dir.iterdir()}, names | {"mean"})
