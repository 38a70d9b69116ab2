"""What a launch may change of a run, and what it inherits."""

import json
import os
import shutil
import signal
from pathlib import Path

from tests.support.command import LOCKSTEP, MPIRUN, SMALL, CommandTest

NARROW = ["model.hidden=32", "model.ffn=48"]
FIXTURES = Path(__file__).parent


class OneRank(CommandTest):
    def command(self, *words, ranks=1, fault=None):
        return super().command(*NARROW, *words, ranks=ranks, fault=fault)

    def rates(self, run="run"):
        return {step[0]: step[3] for step in self.steps(run)}

    def files(self, run="run"):
        paths = (path for path in (self.dir / run).rglob("*") if path.is_file() and path.name != "lock")
        return {path.relative_to(self.dir / run): path.read_bytes() for path in paths}


class Changes(OneRank):
    def test_each_is_printed_and_recorded(self):
        self.succeed("run.stop_after=2")
        done = self.succeed("optimizer.lr=0.5", "data.global_batch=2")
        self.assertIn("optimizer.lr from 3e-04 to 0.5", done.stdout.replace("0.0003", "3e-04"))
        changes = next(line["changes"] for line in self.metrics() if "resumed" in line)
        self.assertEqual(changes["optimizer.lr"], {"from": 3e-4, "to": 0.5})
        self.assertEqual(sorted(changes), ["data.global_batch", "optimizer.lr", "run.stop_after"])

    def test_another_origin_is_refused_and_nothing_is_touched(self):
        self.succeed("run.dir=other", "run.seed=9")
        self.output(LOCKSTEP, "export", "other", "model")
        self.succeed("checkpoint.every=1", "run.stop_after=2")
        before = self.files()
        self.assert_refused(self.train("run.seed=1"), "run.seed=0, not 1", "checkpoint.from=run")
        self.assert_refused(self.train("model.init_stddev=0.1"), "model.init_stddev")
        self.assert_refused(self.train("model.from=model"), "did not begin with the weights", "another run.dir")
        self.assert_refused(self.train("checkpoint.from=other"), "is no branch", "another run.dir")
        own = self.launch(LOCKSTEP, "train", "run/settings.toml", "checkpoint.from=run/checkpoints/step-00000001")
        self.assert_refused(own, "is no branch", "another run.dir")
        self.assertEqual(self.files(), before)

    def test_a_branch_knows_its_source_under_any_name(self):
        self.succeed("run.dir=parent", "run.stop_after=1")
        self.succeed("checkpoint.from=parent", "run.stop_after=2")
        self.succeed("run.dir=parent")
        os.rename(self.dir / "parent", self.dir / "moved")
        self.assert_refused(self.train("checkpoint.from=moved/checkpoints/step-00000004"), "branched from parent")
        self.succeed("checkpoint.from=moved", "run.stop_after=3")
        self.succeed()
        self.assertEqual(self.steps(), self.steps("moved")[1:])

    def test_a_finished_run_is_not_done_for_other_settings(self):
        self.succeed("run.stop_after=2")
        self.assert_refused(self.train("run.steps=2"), "no step is left", "run.steps")
        self.succeed()
        for word in ("optimizer.lr=1", "data.train=valid.txt", "run.steps=3", "data.seq_len=8", "model.dropout=0.1"):
            self.assert_refused(self.train(word), "no step is left", word.split("=")[0], "another run.dir")
        self.assertEqual(self.ending()["kind"], "done")
        os.rename(self.dir / "text.txt", self.dir / "moved.txt")
        self.assertIn("nothing to do", self.succeed("data.train=moved.txt", "guard.skips=1").stdout)

    def test_the_batch_the_seed_and_keep_are_inherited(self):
        words = ["data.global_batch=0", "checkpoint.every=1"]
        self.succeed(*words, "run.seed=5", "run.dir=whole", "data.global_batch=2")
        self.succeed(*words, "run.seed=5", "checkpoint.keep=0", "run.stop_after=2", ranks=2)
        self.assert_refused(self.train(*words, ranks=3), "data.global_batch", "the run's own")
        self.output(LOCKSTEP, "supervise", "--hosts=localhost:1", *SMALL, *NARROW, *words, "--", *MPIRUN)
        self.assert_same_losses("whole", delta=1e-5)
        self.assertEqual(self.checkpoints(), ["1", "2", "3", "4"])

    def test_a_branch_with_another_seed_keeps_the_order_of_the_data(self):
        self.succeed("checkpoint.milestone=2")
        self.succeed("checkpoint.from=run/checkpoints/step-00000002", "run.dir=branch", "run.seed=1")
        self.assertEqual(self.steps("branch"), self.steps()[2:])

    def test_the_rate_goes_on_from_where_it_is(self):
        self.succeed("run.steps=10", "run.stop_after=6")
        done = self.succeed("run.steps=100", "run.stop_after=8")
        self.assertIn("optimizer.warmup_steps above 6", done.stdout)
        self.succeed("run.steps=100", "run.stop_after=9")
        rates = self.rates()
        for step in (7, 8, 9):
            self.assertTrue(0.97 < rates[step] / rates[step - 1] < 1, rates)

        trunk = ["optimizer.schedule=wsd", "optimizer.final_lr_ratio=0", "optimizer.lr=0.01"]
        self.succeed(*trunk, "run.steps=100", "run.stop_after=18", "run.dir=trunk")
        self.succeed(*trunk, "run.steps=20", "checkpoint.from=trunk", "run.dir=cooldown")
        self.assertEqual(self.rates("cooldown"), {19: 0.005, 20: 0})

    def test_an_export_has_the_longest_length_that_its_weights_were_trained_at(self):
        self.succeed("data.seq_len=64", "run.dir=long", "run.steps=1")
        self.succeed("checkpoint.from=long", "run.dir=short", "run.steps=2")
        self.succeed("checkpoint.from=short", "checkpoint.with_optimizer=false", "run.steps=1")
        self.output(LOCKSTEP, "export", "run", "out")
        self.assertEqual(json.loads((self.dir / "out/config.json").read_text())["max_position_embeddings"], 64)


class Folders(OneRank):
    def test_a_runs_settings_mean_the_folder_that_holds_them(self):
        self.succeed("run.dir=whole")
        self.succeed("run.stop_after=2")
        before = self.files()
        shutil.copytree(self.dir / "run", self.dir / "copy")
        self.output(LOCKSTEP, "train", "copy/settings.toml", "run.stop_after=0")
        self.assertEqual(self.files(), before)
        os.rename(self.dir / "run", self.dir / "moved")
        self.output(LOCKSTEP, "train", "moved/settings.toml", "run.stop_after=0")
        self.assertEqual([self.steps("copy"), self.steps("moved")], [self.steps("whole")] * 2)
        self.assertFalse((self.dir / "run").exists())

    def test_an_edited_run_dir_is_honoured(self):
        self.succeed("run.stop_after=2")
        path = self.dir / "run/settings.toml"
        path.write_text(path.read_text().replace('dir = "run"', 'dir = "other"'))
        self.output(LOCKSTEP, "train", "run/settings.toml", "run.stop_after=0")
        self.assertEqual((self.checkpoints(), self.checkpoints("other")), (["2"], ["4"]))

    def test_a_run_whose_checkpoints_are_gone_is_refused(self):
        self.succeed("run.stop_after=2", "checkpoint.every=1")
        shutil.rmtree(self.dir / "run/checkpoints/step-00000002")
        self.assertIn("step 2 is no longer there", self.succeed("run.stop_after=2").stderr)
        shutil.rmtree(self.dir / "run/checkpoints")
        self.assert_refused(self.train(), "now holds none", "another run.dir")
        (self.dir / "run/history.json").unlink()
        self.assert_refused(self.train(), "now holds none")

    def test_a_checkpoint_alone_carries_the_history(self):
        self.succeed("run.stop_after=1")
        self.succeed("run.stop_after=2", "data.seq_len=8", "run.steps=9")
        shutil.copytree(self.dir / "run/checkpoints", self.dir / "bare/checkpoints")
        for run in ("run", "bare"):
            self.succeed("data.seq_len=8", "run.steps=9", f"run.dir={run}")
        self.assertEqual(self.steps("bare"), self.steps()[2:])
        self.assertEqual(self.batch(1, "bare"), self.batch(1))

    def test_what_cannot_be_read_or_written_is_refused_at_the_start(self):
        self.succeed("run.stop_after=2")
        metrics = self.dir / "run/metrics.jsonl"
        metrics.rename(self.dir / "metrics")
        metrics.mkdir()
        self.assert_refused(self.train(), "cannot read run/metrics.jsonl")
        metrics.rmdir()
        metrics.write_bytes(b"\x1f\x8b packed")
        self.assert_refused(self.train(), "cannot read run/metrics.jsonl", "move it away")
        self.assertEqual(metrics.read_bytes(), b"\x1f\x8b packed")
        (self.dir / "run/history.json").write_text("{}")
        self.assert_refused(self.train(), "history.json", "move that file away")

        (self.dir / "new").mkdir()
        (self.dir / "new/checkpoints").write_text("")
        self.assert_refused(self.train("run.dir=new"), "no checkpoint could be saved")
        self.assert_refused(self.train("run.dir=full", fault="pwrite */checkpoints/* full"), "No space left")
        self.assertFalse(list(self.dir.glob("[nf]*/metrics.jsonl")))

    def test_a_kill_leaves_each_of_the_runs_files_whole(self):
        self.succeed("run.stop_after=2")
        for name in ("metrics.jsonl", "settings.toml", "history.json"):
            before = (self.dir / "run" / name).read_bytes()
            self.assertNotEqual(self.train("optimizer.lr=1e-3", fault=f"fsync *{name}* kill").returncode, 0)
            self.assertEqual((self.dir / "run" / name).read_bytes(), before)
        self.succeed()
        self.assertEqual(list(self.dir.rglob("*.partial")), [])

    def test_settings_that_a_person_wrote_are_kept(self):
        (self.dir / "run").mkdir()
        own = "# Mine.\n[optimizer]\nlr = 0.002\n"
        (self.dir / "run/settings.toml").write_text(own)
        self.output(LOCKSTEP, "train", "run/settings.toml", *SMALL, "run.stop_after=1")
        self.output(LOCKSTEP, "train", "run/settings.toml", "run.stop_after=2")
        self.assertEqual([path.read_text() for path in self.dir.glob("run/settings.*.toml")], [own])
        self.assertEqual(self.rates()[1], 0.002)

    def test_a_job_whose_folder_is_moved_saves_there_and_leaves_the_new_run_alone(self):
        old = self.start(
            *self.command(
                "run.steps=1000000",
                "checkpoint.every=1",
                "run.seed=1",
                fault="fsync */step-00000003.partial/shard* stop",
            )
        )
        self.until(lambda: Path(f"/proc/{old.pid}/stat").read_text().split()[2] == "T", "the job never stood still")
        os.rename(self.dir / "run", self.dir / "old")
        self.succeed()
        before = self.files()
        old.send_signal(signal.SIGCONT)
        self.assert_refused(self.finish(old), "was moved", f"is saved in {self.dir.resolve()}/old", status=1)
        self.assertEqual(self.files(), before)
        self.assertEqual(self.checkpoints("old")[-1], str(self.steps("old")[-1][0]))
        self.assertEqual(self.ending("old")["kind"], "failed")


class Formats(OneRank):
    def resumes_as_it_did(self, fixture, *words):
        """Each fixture's metrics go on past its checkpoint."""
        shutil.copytree(FIXTURES / fixture, self.dir, dirs_exist_ok=True)
        expected = self.steps()
        self.output(LOCKSTEP, "train", "run/settings.toml", *words)
        self.assertIn("resumed", (self.dir / "run/metrics.jsonl").read_text())
        for got, then in zip(self.steps(), expected, strict=True):
            self.assertAlmostEqual(got[1], then[1], places=5)
            self.assertEqual(got[3:], then[3:])

    def test_a_run_without_a_history_goes_on_with_its_blend(self):
        self.resumes_as_it_did("before-history")
        self.assertEqual(list(self.dir.glob("run/settings.*.toml")), [])
        batches = json.loads((self.dir / "batches.json").read_text())
        self.assertEqual([[row["ids"] for row in self.batch(int(step))] for step in batches], list(batches.values()))

    def test_such_a_run_finds_its_files_among_newer_ones_and_refuses_others(self):
        shutil.copytree(FIXTURES / "before-history", self.dir, dirs_exist_ok=True)
        (self.dir / "moved").mkdir()
        for name in ("a-0.bin", "a-1.bin"):
            os.utime(shutil.move(self.dir / name, self.dir / "moved"), (0, 0))
        self.write_ids("a-0.bin", 0, 16)
        self.assert_refused(self.launch(LOCKSTEP, "train", "run/settings.toml"), "a-*.bin is not what", "one step")
        self.write_ids("moved/a-00.bin", 0, 16)
        done = self.launch(LOCKSTEP, "train", "run/settings.toml", "data.train=moved/*.bin")
        self.assertEqual(done.stderr, "lockstep: moved/*.bin goes on with the tokens that this epoch has not read\n")

    def test_such_a_run_keeps_what_it_held_out(self):
        shutil.copytree(FIXTURES / "before-history", self.dir, dirs_exist_ok=True)
        done = self.launch(LOCKSTEP, "train", "run/settings.toml", "data.train=*.bin", "data.valid=[]")
        self.assert_refused(done, "held.bin", "has held out")

    def test_history_1_resumes_as_it_did(self):
        self.resumes_as_it_did("history-1")

    def test_history_2_resumes_with_the_norms_that_find_an_outlier(self):
        self.resumes_as_it_did("history-2")
        self.assertEqual([line["step"] for line in self.metrics() if "outlier" in line], [11])

    def test_history_3_resumes_with_the_pieces_that_wait_to_be_packed(self):
        self.resumes_as_it_did("history-3", "run.stop_after=0")

    def test_a_newer_history_is_refused(self):
        self.succeed("run.stop_after=1")
        (self.dir / "run/history.json").write_text('{"format": 5}')
        self.assert_refused(self.train(), "format 5", "newer")
