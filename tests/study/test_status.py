"""lockstep status."""

import json
import time

from tests.support.command import LOCKSTEP, CommandTest


class Status(CommandTest):
    def status(self):
        return json.loads(self.output(LOCKSTEP, "status", "run", "--json"))

    def test_a_run_lives_is_killed_stops_and_is_done(self):
        began = time.time()
        job = self.start(
            *self.command("run.steps=1000000", "checkpoint.every=20", "checkpoint.background=false", ranks=1)
        )
        self.until_step(30, job)
        alive = self.status()
        self.assertEqual((alive["state"], alive["steps"], alive["saved_step"] % 20), ("running", 1000000, 0))
        self.assertIn(f"process {job.pid}", alive["detail"])
        self.assertTrue(began < alive["time"] < time.time(), alive)
        times = {line["step"]: line["time"] for line in self.read_whole_lines() if "loss" in line}
        first = max(1, alive["step"] - 199)
        pace = (times[alive["step"]] - times[first]) / (alive["step"] - first)
        self.assertAlmostEqual(alive["seconds_left"] / (1000000 - alive["step"]) / pace, 1, places=6)
        self.assertRegex(
            self.output(LOCKSTEP, "status", "run"), r"state  running.*\nstep   \d+ of 1000000.*\nsaved .*\nends   in"
        )

        job.kill()
        job.wait()
        killed = self.status()
        self.assertEqual((killed["state"], killed["seconds_left"]), ("killed", None))
        (self.dir / "run/stop").touch()
        self.succeed("run.steps=1000000", ranks=1)
        stopped = self.status()
        self.assertEqual((stopped["state"], stopped["saved_step"]), ("stopped", stopped["step"]))
        self.succeed(f"run.steps={stopped['step'] + 1}", ranks=1)
        self.assertIn("state  done", self.output(LOCKSTEP, "status", "run"))

    def read_whole_lines(self):
        return map(json.loads, (self.dir / "run/metrics.jsonl").read_text().split("\n")[:-1])

    def test_metrics_without_times_and_a_folder_that_is_no_run(self):
        self.assert_refused(self.launch(LOCKSTEP, "status", "."), "not a run's")
        self.succeed("checkpoint.every=0", ranks=1)
        lines = [{key: value for key, value in line.items() if key != "time"} for line in self.metrics()]
        (self.dir / "run/metrics.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
        self.assertRegex(self.output(LOCKSTEP, "status", "run"), r"step   4 of 4, loss [\d.]+\nsaved  nothing\n$")
