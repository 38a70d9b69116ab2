"""Launches that go on after a loss."""

import signal
from pathlib import Path

from tests.support.command import FAULTS, LOCKSTEP, MPIRUN, SMALL, CommandTest

CLUSTER = str(Path(__file__).resolve().parents[1] / "support/cluster.sh")
SUPERVISE = [LOCKSTEP, "supervise", *SMALL]


class Supervise(CommandTest):
    def with_fault(self, fault, *words):
        launcher = [*MPIRUN, "-x", f"LD_PRELOAD={FAULTS}", "-x", f"FAULT={fault}"]
        return self.launch(*SUPERVISE, *words, "--hosts", "localhost:2", "--", *launcher)

    def test_a_killed_host_is_left_out_and_the_losses_stay(self):
        words = ["run.steps=120", "checkpoint.every=10", "data.global_batch=12", "run.timeout_s=5"]
        layout = ["data.micro_batch=4", "parallel.tensor=2", "parallel.zero=1", "parallel.shard_group=3"]
        job = self.start(
            CLUSTER, "2,2,2", "10gbit", "--", *SUPERVISE, *words, *layout, "--hosts=host0:2,host1:2,host2:2"
        )
        self.until_step(25, job)
        self.launch("nsenter", f"--target={job.pid}", "--mount", CLUSTER, "--kill", "host1")
        done = self.finish(job)
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assertIn("host1 does not answer", done.stderr)
        self.assertIn("restart 1 of 3, on 4 ranks with data.micro_batch=3 parallel.shard_group=0", done.stderr)
        self.assertEqual([place["host"] for place in self.metrics("ranks.jsonl")], ["host0"] * 2 + ["host2"] * 2)
        self.succeed(*words, "run.dir=whole", ranks=1)
        self.assert_same_losses("whole", delta=1e-4)

    def test_a_host_that_corrupts_data_is_left_out(self):
        launcher = ["mpirun", "-x", f"LD_PRELOAD={FAULTS}", "-x", "FAULT=sgemm rank1 wrong 1 1"]
        words = [
            "guard.check_every=1",
            "data.global_batch=0",
            "parallel.auto=true",
            "--hosts=host0,host1",
            "--",
            *launcher,
        ]
        done = self.launch(CLUSTER, "1,1", "10gbit", "--", *SUPERVISE, *words)
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assertIn("host1 has corrupted data", done.stderr)
        self.assertNotIn("restart 2", done.stderr)
        self.assertEqual(done.stdout.count("chosen"), 2)
        self.assertEqual((self.metrics()[0]["setup"]["ranks"], self.steps()[0][4]), (1, 2 * 16))

    def test_restarts_are_bounded(self):
        done = self.with_fault("sgemm rank1 kill", "--restarts=1")
        self.assertEqual((done.returncode, done.stderr.count("died")), (1, 2), done.stderr)
        self.assertIn("after --restarts 1", done.stderr)

    def test_a_failure_that_would_repeat_is_not_tried_again(self):
        done = self.with_fault("sgemm rank1 nan")
        self.assertEqual((done.returncode, done.stderr.count("lower optimizer.lr")), (1, 1), done.stderr)

    def test_a_signal_is_passed_on(self):
        job = self.start(*SUPERVISE, "run.steps=1000000", "--hosts=localhost:2", "--", *MPIRUN)
        self.until_step(2, job)
        job.send_signal(signal.SIGTERM)
        self.assertEqual((self.finish(job).returncode, self.ending()["kind"]), (0, "stopped"))

    def test_refusals(self):
        for words, cause in {
            (): "--hosts",
            ("--hosts=a:0",): "`a:0`",
            ("--hosts=a,a",): "twice",
            ("--hosts=a:3",): "data.global_batch",
            ("--hosts=a", "--requeue"): "Slurm",
            ("--hosts=a", "--", "no-such-launcher"): "cannot run no-such-launcher",
        }.items():
            self.assert_refused(self.launch(*SUPERVISE, *words), cause)
