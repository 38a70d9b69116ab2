"""Where the commands write: paths, standard output, and files under a kill."""

import json
import os
import shlex

from tests.support.command import FAULTS, LOCKSTEP, SMALL, CommandTest

PLAN = ["plan", *SMALL, "plan.cluster=cpu"]
SWEEP = ["sweep", *SMALL, "--simulate", "plan.cluster=cpu"]


class Output(CommandTest):
    def shell(self, words, redirection):
        return self.launch("sh", "-c", f"{shlex.join([LOCKSTEP, *words])} {redirection}")

    def files(self):
        return sorted(str(path.relative_to(self.dir)) for path in self.dir.rglob("*"))

    def test_a_url_is_refused_before_anything_is_written(self):
        self.succeed(ranks=1)
        before = self.files()
        url = "s3://bucket/x"
        for words in [
            ["train", *SMALL, f"run.dir={url}"],
            ["eval", url],
            ["export", "run", url],
            ["inspect", url],
            ["report", "run", "-o", url],
            ["bench", "machine", "--out", url],
            [*PLAN, "--trace", url],
            [*SWEEP, "--out", url],
            [*SWEEP, f"--vary=data.train=text.txt,{url}"],
        ]:
            self.assert_refused(self.launch(LOCKSTEP, *words), f"{url} is a URL")
        self.assertEqual(self.files(), before)

    def test_lost_output_fails_every_command_but_training(self):
        self.assertEqual(self.shell(["train", *SMALL], "> /dev/full").returncode, 0)
        for words in [
            [*PLAN, "--json"],
            ["settings"],
            ["gpus"],
            ["--version"],
            ["train", "--help"],
            ["eval", "run", "data.valid=text.txt"],
            ["inspect", "run"],
        ]:
            self.assert_refused(self.shell(words, "> /dev/full"), "standard output", "No space", status=1)
        self.assert_refused(self.shell(["eval", "run", "data.valid=text.txt"], ">&-"), "standard output", status=1)

    def test_a_trace_to_standard_output_joins_what_is_there(self):
        (self.dir / "log").write_text("before\n")
        self.assertEqual(self.shell([*PLAN, "--json", "--trace", "/dev/stdout"], ">> log").returncode, 0)
        before, rest = (self.dir / "log").read_text().split("\n", 1)
        trace, end = json.JSONDecoder().raw_decode(rest)
        self.assertEqual((before, "traceEvents" in trace, "step_s" in json.loads(rest[end:])), ("before", True, True))

    def test_a_kill_or_a_full_disk_leaves_the_old_file_and_no_litter_stays(self):
        self.output(LOCKSTEP, *SWEEP)
        results = self.dir / "run/results.csv"
        whole, files = results.read_text(), self.files()
        for fault in ("fsync */results.csv* kill", "rename */results.csv* kill", "fsync */results.csv* full"):
            results.write_text("old")
            self.assertNotEqual(
                self.launch("env", f"LD_PRELOAD={FAULTS}", f"FAULT={fault}", LOCKSTEP, *SWEEP).returncode, 0
            )
            self.assertEqual(results.read_text(), "old")
            self.output(LOCKSTEP, *SWEEP)
            self.assertEqual((results.read_text(), self.files()), (whole, files))

    def test_an_offload_file_that_a_kill_left_is_removed(self):
        words = ["memory.offload=optimizer", "memory.offload_dir=disk"]
        self.train(*words, ranks=1, fault="close */lockstep-offload-* kill")
        self.assertEqual(len(os.listdir(self.dir / "disk")), 1)
        self.succeed(*words, "run.dir=other", ranks=1)
        self.assertEqual(os.listdir(self.dir / "disk"), [])

    def test_a_run_with_latin_1_paths_reads_its_own_settings(self):
        run, text = os.fsdecode(b"r\xe9sum\xe9"), os.fsdecode(b"caf\xe9.txt")
        (self.dir / "text.txt").rename(self.dir / text)
        (self.dir / "valid.txt").rename(self.dir / f"{text}.valid")
        for words in [
            ["train", *SMALL, f"run.dir={run}", f"data.train={text}", f"data.valid={text}.valid", "run.stop_after=2"],
            ["train", f"{run}/settings.toml", "run.stop_after=0"],
            ["eval", run],
        ]:
            self.assertEqual(self.shell(words, "> log 2>&1").returncode, 0, (self.dir / "log").read_bytes())
        self.assertEqual([step[0] for step in self.steps(run)], [1, 2, 3, 4])
