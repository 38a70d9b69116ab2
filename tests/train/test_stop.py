"""Requests to stop: all ranks agree on a step, save, and exit with 0."""

import os
import signal
import time

from tests.support.command import LOCKSTEP, CommandTest

ENDLESS = ["run.steps=1000000", "checkpoint.every=0"]


class Stop(CommandTest):
    def assert_stopped(self, done, reason):
        self.assertEqual(done.returncode, 0, done.stderr)
        last = self.steps()[-1][0]
        self.assertIn(f"stopped at step {last} by {reason}", done.stdout)
        self.assertEqual((max(map(int, self.checkpoints())), self.ending()["kind"]), (last, "stopped"))
        return last

    def test_each_way_of_asking_leads_to_the_weights_of_an_unbroken_run(self):
        ways = {
            "SIGUSR1 to rank": lambda job: job.send_signal(signal.SIGUSR1),
            "SIGTERM to rank 1": lambda job: os.kill(self.process_of(1), signal.SIGTERM),
            "the stop file": lambda job: (self.dir / "run/stop").touch(),
        }
        last = 0
        for reason, ask in ways.items():
            job = self.start(*self.command(*ENDLESS))
            self.until_step(last + 2, job)
            ask(job)
            last = self.assert_stopped(self.finish(job), reason)
        self.assertFalse((self.dir / "run/stop").exists())
        last = self.assert_stopped(self.train(*ENDLESS, "run.stop_after_minutes=1e-6"), "run.stop_after_minutes")
        self.succeed(*ENDLESS, f"run.stop_after={last}", "run.dir=whole")
        self.assertEqual((self.steps(), self.weights()), (self.steps("whole"), self.weights("whole")))
        self.assertEqual(self.ending("whole")["kind"], "done")

    def test_signals_do_not_disturb_a_gemm(self):
        """oneDNN's GEMM for AVX2 moves the stack pointer into the heap, where a handler's frame would land."""
        job = self.start("env", "ONEDNN_MAX_CPU_ISA=AVX2", *self.command(*ENDLESS, "run.threads=1", ranks=1))
        self.until_step(2, job)
        for _ in range(500):
            job.send_signal(signal.SIGHUP)
            time.sleep(0.001)
        job.send_signal(signal.SIGTERM)
        self.assert_stopped(self.finish(job), "SIGTERM")

    def test_a_signal_that_reaches_one_rank_during_validation(self):
        words = ["data.valid=valid.txt", "eval.every=2", "eval.batches=0"]
        calls = self.succeed("run.steps=2", "run.dir=count", fault="sgemm rank1 trace").stderr.count("sgemm")
        done = self.train(*words, fault=f"sgemm rank1 usr1 {calls + 1} {calls + 1}")
        self.assertEqual(self.assert_stopped(done, "SIGUSR1 to rank 1"), 2)
        self.assertNotIn("validation", done.stdout)
        self.assertIn("step 4  validation", self.succeed(*words).stdout)

    def test_sigterm_to_mpirun_leaves_the_checkpoints_whole(self):
        job = self.start(*self.command("run.steps=1000000", "checkpoint.every=1"))
        self.until_step(5, job)
        job.terminate()
        self.finish(job)
        self.assert_no_process_is_left()
        self.assertEqual(self.launch(LOCKSTEP, "inspect", "run").returncode, 0)
