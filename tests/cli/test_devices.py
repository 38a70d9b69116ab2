"""Drivers that cannot serve, and steps that do not repeat, as a user meets them."""

from tests.support.command import FAULTS, LOCKSTEP, CommandTest


class Drivers(CommandTest):
    def setUp(self):
        super().setUp()
        if "built without CUDA" in self.train("run.device=cuda", ranks=1, fault="driver * none").stderr:
            self.skipTest("built without CUDA")

    def test_one_that_is_too_old_is_refused_with_its_version(self):
        words = ("driver version is insufficient", "CUDA 11.4", "run.device=cpu")
        self.assert_refused(self.train("run.device=auto", ranks=1, fault="driver * old"), *words)
        self.assertFalse((self.dir / "run").exists())
        doctor = self.launch("env", f"LD_PRELOAD={FAULTS}", "FAULT=driver * old", LOCKSTEP, "doctor")
        self.assert_refused(doctor, *words)

    def test_one_that_fails_on_one_rank_stops_all_with_the_error_of_cuda(self):
        done = self.train("run.device=auto", fault="driver rank1 mismatched")
        self.assert_refused(done, "cudaErrorSystemDriverMismatch", "run.device=cpu")

    def test_the_cpu_is_taken_on_purpose_or_without_a_driver(self):
        for run, device, driver in (("a", "cpu", "old"), ("b", "auto", "none")):
            self.succeed(f"run.device={device}", f"run.dir={run}", ranks=1, fault=f"driver * {driver}")
            self.assertEqual(self.metrics(run=run)[0]["setup"]["device"], "cpu")


class Repeatability(CommandTest):
    def test_run_deterministic_is_refused_where_a_kernel_does_not_repeat(self):
        done = self.train("run.deterministic=true", "parallel.tensor=2", fault="sgemm rank1 noisy")
        self.assert_refused(done, "run.deterministic=true cannot be kept", "rank 1", "attention")
        self.assertFalse((self.dir / "run").exists())

    def test_the_trial_leaves_no_trace(self):
        self.succeed("run.deterministic=true", ranks=1)
        self.succeed("run.dir=plain", ranks=1)
        self.assertEqual(self.steps(), self.steps("plain"))

    def test_the_guard_blames_no_host_for_such_a_kernel(self):
        done = self.succeed("guard.check_every=2", fault="sgemm * noisy")
        self.assertEqual(done.stderr.count("gives other results in each run"), 1)
        self.assertEqual(len(self.losses()), 4)
