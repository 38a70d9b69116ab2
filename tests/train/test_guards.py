"""Steps that are not finite, spikes, corruption and slow ranks, as a user meets them."""

import json
import random

from tests.support.command import LOCKSTEP, CommandTest


class Guards(CommandTest):
    def gemms_a_step(self, *words, ranks=2):
        done = self.succeed(*words, "run.steps=1", "run.dir=count", ranks=ranks, fault="sgemm rank1 trace")
        return done.stderr.count("sgemm")

    def test_a_nan_on_the_last_rank_is_skipped_by_all(self):
        words = ["optimizer.clip=0", "optimizer.schedule=constant", "parallel.zero=1"]
        third = 2 * self.gemms_a_step() + 1
        done = self.train(*words, "run.steps=3", fault=f"sgemm rank1 nan {third} {third}")
        self.assert_refused(done, "at step 3", "no later step", "step-00000003.diverged", status=1)
        self.assertIn("step 3  skipped", done.stdout)
        lines = [line for line in self.metrics() if "loss" in line]
        self.assertEqual([line.get("skipped", False) for line in lines], [False, False, True])
        self.succeed(*words, "run.steps=2", "run.dir=two")
        self.assertEqual(self.weights("run/checkpoints/step-00000003.diverged"), self.weights("two"))
        self.succeed(*words, "run.steps=4", fault=f"sgemm rank1 nan {third} {third}")
        self.assertLess(self.losses()[3], self.losses()[0])

    def test_too_many_in_a_row_end_the_run(self):
        done = self.train("guard.skips=2", fault="sgemm rank1 nan")
        self.assert_refused(done, "at step 3", "guard.skips=2", status=1)
        self.assertEqual(self.ending()["kind"], "failed")

    def test_a_wrong_gemm_in_a_checked_step_names_its_rank_and_is_not_applied(self):
        words = ["parallel.tensor=2", "guard.check_every=3", "checkpoint.every=1"]
        third = 2 * self.gemms_a_step(*words) + 1
        done = self.train(*words, fault=f"sgemm rank1 wrong {third} {third}")
        self.assert_refused(done, "silent corruption in step 3: rank 1 on", "attention", status=1)
        self.assertNotIn("rank 0", done.stderr)
        self.assertEqual((self.ending()["kind"], self.checkpoints()[-1]), ("corrupt", "2"))

    def test_a_thousand_clean_steps_raise_no_alarm_and_change_nothing(self):
        words = ["run.steps=1000", "model.dropout=0.1", "model.hidden=32", "model.ffn=64", "guard.spike=2"]
        done = self.succeed(*words, "guard.check_every=1")
        self.assertEqual(sum(line.get("checked", False) for line in self.metrics()), 1000)
        self.assertNotIn("lockstep:", done.stderr)
        self.succeed(*words, "guard.check_every=0", "guard.spike=0", "run.dir=unguarded")
        self.assertEqual(self.steps(), self.steps("unguarded"))

    def test_a_slow_rank_is_named(self):
        words = ["model.heads=1", "model.kv_heads=1", "data.global_batch=2", "run.steps=6"]
        done = self.succeed(*words, fault="sgemm rank1 slow")
        self.assertRegex(done.stderr, r"at step 5, rank 1 on \S+ is slow")
        named = [slow["rank"] for line in self.metrics() for slow in line.get("slow_ranks", [])]
        self.assertEqual(named, [1])


class Spikes(CommandTest):
    WORDS = ["data.shuffle=false", "run.steps=60", "optimizer.lr=3e-3", "guard.spike=1.5"]
    STEP = 4 * 16  # tokens

    def setUp(self):
        super().setUp()
        text = bytearray(b"All ranks keep in step with one another. " * 200)
        for step in (45, 58):
            noise = random.Random(step).choices(range(128, 256), k=self.STEP - 2)
            text[(step - 1) * self.STEP + 1 : step * self.STEP - 1] = noise
        (self.dir / "text.txt").write_bytes(text)

    def rollbacks(self, run="run"):
        lines = [line for line in self.metrics(run=run) if "rolled_back" in line]
        return [(at["rolled_back"]["from"], at["step"], at["rolled_back"]["cursors"]["text.txt"]) for at in lines]

    def test_a_run_goes_back_and_skips_the_batches_even_across_a_resume(self):
        self.succeed(*self.WORDS, "checkpoint.every=10", "run.dir=whole")
        self.assertEqual(self.rollbacks("whole"), [(45, 40, 45 * self.STEP), (53, 50, 58 * self.STEP)])
        steps = self.steps("whole")
        self.assertEqual([step[0] for step in steps], list(range(1, 61)))
        self.assertLess(max(step[1] for step in steps[40:]), steps[20][1])

        for step, batches_before in ((40, 39), (41, 45), (51, 58)):
            shown = self.launch(LOCKSTEP, "inspect", "whole", f"--step={step}").stdout
            self.assertIn(f"text.txt from token {batches_before * self.STEP}:", shown.splitlines()[0])

        undone = self.metrics("spikes/step-00000045/metrics.jsonl", "whole")
        self.assertEqual([line["step"] for line in undone if "loss" in line], [41, 42, 43, 44, 45])
        self.assertGreater(undone[-1]["loss"], 5)
        batch = self.metrics("spikes/step-00000045/batch.jsonl", "whole")
        self.assertEqual([sequence["token"] for sequence in batch], [44 * self.STEP + 16 * i for i in range(4)])
        self.assertGreater(max(batch[0]["ids"]), 127)

        # The kill comes with the first save after the first rollback.
        killed = self.train(*self.WORDS, "checkpoint.every=10", fault="fsync *0050.partial* kill")
        self.assertEqual((killed.returncode != 0, self.checkpoints()[-2]), (True, "40"))
        self.succeed(*self.WORDS, "checkpoint.every=10")
        self.assertEqual((self.steps(), self.rollbacks()), (steps, self.rollbacks("whole")))

    def test_without_a_checkpoint_it_starts_again_and_the_bound_holds(self):
        done = self.train(*self.WORDS, "checkpoint.every=0", "guard.rollbacks=1", ranks=1)
        self.assertEqual(self.rollbacks(), [(45, 0, 45 * self.STEP)])
        self.assertGreater(self.losses()[0], 5)
        self.assert_refused(done, "at step 13", "guard.rollbacks=1", status=1)

    def test_a_branch_goes_back_to_its_own_source_though_the_parent_has_saved_again(self):
        words = [*self.WORDS, "checkpoint.keep=1", "optimizer.schedule=constant"]
        self.succeed(*words, "run.dir=parent", "run.stop_after=40", ranks=1)
        branch = [*words, "checkpoint.from=parent", "run.steps=48"]
        self.train(*branch, ranks=1, fault="fsync */spikes/* kill")
        self.succeed(*words, "run.dir=parent", "guard.spike=0", ranks=1)
        self.succeed(*branch, ranks=1)
        self.assertEqual(self.rollbacks(), [(45, 40, 45 * self.STEP)])

    def test_harder_data_and_batches_without_targets_are_no_spikes(self):
        self.succeed(*self.WORDS, "run.stop_after=40", ranks=1)
        noise = random.Random(0).choices(range(128, 256), k=10 * self.STEP)
        (self.dir / "hard.txt").write_bytes(bytes(noise[: 2 * self.STEP + 1] + [0] * 10 * self.STEP + noise))
        self.succeed(*self.WORDS, "data.train=hard.txt", "data.ignore_ids=0", ranks=1)
        lines = [line for line in self.metrics() if "loss" in line]
        self.assertEqual([line["step"] for line in lines if line["loss"] is None], list(range(43, 53)))
        self.assertNotIn("skipped", json.dumps(lines))
        self.assertEqual(self.rollbacks(), [])
