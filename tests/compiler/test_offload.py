"""Offloaded state and other optimizers, across checkpoints and faults."""

from tests.support.command import LOCKSTEP, CommandTest

ALL = ["memory.offload=['optimizer', 'weights', 'activations']", "memory.offload_pace=1e6"]
ON_DISK = [*ALL, "memory.offload_dir=scratch disk"]


class Offload(CommandTest):
    def test_a_run_may_change_what_it_offloads_at_each_resume(self):
        words = ["run.precision=bf16", "optimizer.moments=bf16", "guard.check_every=1", "data.valid=valid.txt"]
        for step, offload in enumerate([ALL, [], [*ON_DISK, "checkpoint.background=false"], ON_DISK], start=1):
            self.succeed(*words, *offload, f"run.stop_after={step}")
        self.succeed(*words, "run.dir=whole")
        self.assertEqual((self.steps(), self.weights()), (self.steps("whole"), self.weights("whole")))
        self.assertLess(
            self.metrics()[0]["setup"]["memory"]["optimizer"], self.metrics()[0]["setup"]["offloaded_bytes"] / 100
        )
        self.assertEqual(list((self.dir / "scratch disk").iterdir()), [])

    def test_a_full_disk_is_named_and_leaves_the_checkpoints_whole(self):
        self.succeed(*ON_DISK, "run.stop_after=1")
        done = self.train(*ON_DISK, fault="posix_fallocate *offload* full")
        self.assert_refused(done, "memory.offload_dir", "No space left")
        writes = self.succeed(*ON_DISK, "run.stop_after=2", fault="pwrite *offload* trace").stderr.count("pwrite") // 2
        done = self.train(*ON_DISK, "checkpoint.every=1", fault=f"pwrite *offload* full {writes - 2}")
        self.assert_refused(done, "memory.offload_dir", "No space left", status=1)
        self.assertEqual((self.checkpoints(), self.launch(LOCKSTEP, "inspect", "run").returncode), (["1", "2"], 0))


class Muon(CommandTest):
    def test_it_resumes_on_another_layout_but_not_as_another_optimizer(self):
        words = ["optimizer.name=muon", "optimizer.lr=0.01", "run.steps=6"]
        self.succeed(*words, "parallel.tensor=2", "run.stop_after=3")
        self.assert_refused(self.train("run.steps=6"), "optimizer.name was muon", "checkpoint.with_optimizer=false")
        self.succeed(*words, "parallel.zero=3", "parallel.shard_group=2", ranks=4)
        self.succeed(*words, "run.dir=whole", ranks=1)
        self.assert_same_losses("whole", delta=1e-4)
