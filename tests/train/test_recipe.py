"""A run's length in tokens, and what a user does about a spike."""

import json
import random

from tests.checkpoint.test_history import OneRank
from tests.support.command import LOCKSTEP, MPIRUN

STEP = 4 * 16  # tokens


class Tokens(OneRank):
    def test_they_count_across_a_change_of_batch_and_the_cooldown_ends_with_them(self):
        words = ["run.tokens=600", "optimizer.schedule=wsd", "optimizer.decay_steps=2", "optimizer.lr=1e-2"]
        self.succeed(*words, "run.stop_after=2")
        self.assertEqual(json.loads(self.output(LOCKSTEP, "status", "--json", "run"))["steps"], 10)
        self.output(
            *MPIRUN, "-n", "2", LOCKSTEP, "train", "run/settings.toml", "data.global_batch=8", "run.stop_after=0"
        )
        self.assertEqual([step[4] for step in self.steps()], [64, 128, 256, 384, 512, 640])
        self.assertEqual([round(rate, 6) for rate in self.rates().values()], [0.01] * 4 + [0.0055, 0.001])
        self.assertIn("run.tokens and run.stop_after leave nothing", self.succeed(*words, "data.global_batch=8").stdout)
        self.assert_refused(self.train(*words, "run.dir=branch", "checkpoint.from=run"), "run.tokens=600")

    def test_a_decay_that_the_schedule_would_ignore_is_refused(self):
        self.assert_refused(self.train("optimizer.decay_steps=2"), "optimizer.schedule=wsd")
        self.assert_refused(self.train("run.tokens=1e15"), "run.tokens takes")
        self.succeed("optimizer.decay_steps=2", "optimizer.schedule=constant")
        self.output(LOCKSTEP, "eval", "run", "data.valid=valid.txt")


class AfterASpike(OneRank):
    WORDS = ["data.shuffle=false", "run.steps=34", "optimizer.lr=3e-3", "optimizer.schedule=constant"]

    def setUp(self):
        """The third sequence of step 30 is noise."""
        super().setUp()
        text = bytearray(b"All ranks keep in step with one another. " * 100)
        text[29 * STEP + 33 : 29 * STEP + 48] = random.Random(0).choices(range(128, 256), k=15)
        (self.dir / "text.txt").write_bytes(text)

    def ranked(self, *words, ranks=1):
        lines = self.output(*MPIRUN, "-n", str(ranks), LOCKSTEP, "eval", "--json", *words).splitlines()
        return [json.loads(line) for line in lines]

    def test_the_planted_sequence_ranks_first_at_any_layout(self):
        self.succeed(*self.WORDS, "checkpoint.milestone=29", "data.mask_documents=true", "data.eos=46")
        before = "run/checkpoints/step-00000029"
        rows = self.ranked(before, "--step=30")
        self.assertEqual((rows[0]["sequence"], rows[0]["token"]), (2, 29 * STEP + 32))
        self.assertEqual([row["loss"] for row in rows], sorted((row["loss"] for row in rows), reverse=True))
        self.assertAlmostEqual(sum(row["loss"] for row in rows) / 4, self.losses()[29], places=5)
        self.assertIn(rows[-1]["text"], "All ranks keep in step with one another. " * 2)
        self.assertIn("sequence 2,", self.output(LOCKSTEP, "eval", "run", "--step=30").splitlines()[1])

        lines = self.output(LOCKSTEP, "inspect", "--json", "run", "--step=30")
        (self.dir / "batch.jsonl").write_text("\ufeff" + lines.replace("\n", "\r\n\r\n"))
        split = self.ranked(before, "--batch=batch.jsonl", "parallel.tensor=2", "data.micro_batch=3", ranks=4)
        for got, expected in zip(split, rows, strict=True):
            self.assertAlmostEqual(got["loss"], expected["loss"], places=5)
        for bad, cause in (
            (lines.replace('"targets":[', '"targets":[1,'), "batch.jsonl:1"),
            ('{"ids": [999], "targets": [1]}', "id 999"),
            ("\n", "no sequence"),
        ):
            (self.dir / "batch.jsonl").write_text(bad)
            self.assert_refused(self.launch(LOCKSTEP, "eval", "run", "--batch=batch.jsonl"), cause)

    def test_skipped_steps_change_no_weight_and_the_others_keep_their_batches(self):
        words = [*self.WORDS, "data.skip_steps=[[29,31],[34,34]]", "data.valid=valid.txt", "guard.check_every=32"]
        self.succeed(*words, "run.dir=whole", "checkpoint.milestone=1")
        self.assertEqual([step[0] for step in self.steps("whole")][-3:], [28, 32, 33])
        self.assertEqual(
            [line["step"] for line in self.metrics(run="whole") if "passed_over" in line], [29, 30, 31, 34]
        )
        self.assertEqual(*(self.weights(f"whole/checkpoints/step-000000{step}") for step in (28, 31)))
        self.assertEqual(self.batch(32, "whole")[0]["token"], 31 * STEP)
        self.assertEqual(
            json.loads(self.output(LOCKSTEP, "inspect", "--json", "whole"))["cursors"][0]["tokens"], 34 * STEP
        )
        self.assertEqual([line["step"] for line in self.metrics(run="whole") if "valid_loss" in line], [34])
        self.succeed(*words, "run.stop_after=30")
        self.succeed(*words, "parallel.zero=3", ranks=2)
        self.assert_same_losses("whole", 1e-5)

    def test_an_update_with_an_outlying_norm_is_dropped_also_just_after_a_resume(self):
        (self.dir / "text.txt").write_bytes(b"ab" * (29 * STEP // 2) + b"z" * STEP + b"ab" * 999)
        words = [*self.WORDS, "guard.norm_spike=1.5", "guard.skips=0", "guard.spike=1.1"]
        self.succeed(*words, "run.dir=whole", "checkpoint.milestone=1")
        self.assertEqual(*(self.weights(f"whole/checkpoints/step-000000{step}") for step in (29, 30)))
        self.succeed(*words, "run.stop_after=29")
        self.assertIn("step 30  skipped as an outlier", self.succeed(*words, "parallel.zero=1", ranks=2).stdout)
        self.assertEqual([line["step"] for line in self.metrics() if line.get("outlier") and line["skipped"]], [30])
        self.assert_same_losses("whole", 1e-5)
        self.assert_refused(self.train("guard.norm_spike=0.5"), "above 1")
