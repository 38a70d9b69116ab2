"""Injects random faults into one supervised run, which must end with an unbroken run's weights. Needs root.

    python3 -m tests.launch.soak [FAULTS [SEED]]

The run has four ranks on two hosts of the test cluster, and two spare hosts. Each fault comes at a random time after a
launch: a rank is killed or stopped, a host is lost, or the disk fills. The supervisor may give up only when the disk is
full or too few hosts are left. The script then mends those and gives the same command again, as an operator would.
"""

import contextlib
import os
import random
import signal
import subprocess
import sys
import time
import unittest
from collections import Counter
from pathlib import Path

from tests.support.command import DEADLINE_S, LOCKSTEP, SMALL, CommandTest

CLUSTER = str(Path(__file__).resolve().parents[1] / "support/cluster.sh")
HOSTS = ["host0", "host1", "host2", "host3"]
JOB = ["model.layers=2", "parallel.zero=3", "parallel.pipeline=2", "run.steps=1000000", "run.timeout_s=3"]
SAVES = ["checkpoint.every=3", "checkpoint.keep=2"]
RANKS = 4
LATEST_FAULT_S = 2.5


class Soak(CommandTest):
    def setUp(self):
        super().setUp()
        (self.dir / "run").mkdir()
        self.output("mount", "-t", "tmpfs", "-o", "size=256m", "none", "run")
        self.addCleanup(self.output, "umount", "--lazy", "run")
        self.dice = random.Random(SEED)

    def supervise(self, *words):
        for host in HOSTS:
            self.output(CLUSTER, "--heal", host)
        pool = [
            "--hosts=" + ",".join(f"{host}:2" for host in HOSTS),
            "--spares=2",
            f"--min-ranks={RANKS}",
            f"--restarts={FAULTS}",
        ]
        return self.start(LOCKSTEP, "supervise", *SMALL, *JOB, *SAVES, *words, *pool)

    def ranks(self):
        found = set()
        for pid in self.processes():
            with contextlib.suppress(OSError):
                trains = Path(f"/proc/{pid}/cmdline").read_text().split("\0")[:2] == [LOCKSTEP, "train"]
                # An abandoned rank leaves a child of one thread, to end its launcher.
                if trains and len(os.listdir(f"/proc/{pid}/task")) > 1:
                    found.add(pid)
        return found

    def has_all_ranks(self):
        """A rank that started later would outlive the others, and be taken for the next launch."""
        return len(self.ranks()) == RANKS

    def inject(self, fault, ranks):
        victim = self.dice.choice(sorted(ranks))
        if fault == "full disk":
            self.launch("sh", "-c", "cat /dev/zero > run/ballast")
        elif fault == "lost host":  # but not the supervisor's, which must survive
            names = {self.launch("ip", "netns", "identify", str(pid)).stdout.strip() for pid in ranks}
            self.launch(CLUSTER, "--kill", self.dice.choice(sorted(names & set(HOSTS[1:])) or HOSTS[1:]))
        else:
            with contextlib.suppress(ProcessLookupError):
                os.kill(victim, signal.SIGKILL if fault == "kill" else signal.SIGSTOP)

    def test(self):
        job = self.supervise()
        counts = Counter()
        for number in range(FAULTS):
            self.until(lambda job=job: self.has_all_ranks() or job.poll() is not None, "no launch")
            if job.poll() is not None:
                done = self.finish(job)
                self.assertRegex("".join(done.stderr.splitlines()[-1:]), "hosts that are left", done.stderr[-4000:])
                counts["commands after the hosts ran out"] += 1
                job = self.supervise()
                self.until(self.has_all_ranks, "no launch")
            time.sleep(self.dice.uniform(0, LATEST_FAULT_S))
            ranks = self.ranks()
            self.assertTrue(ranks, "a launch ended by itself: " + (self.dir / "err").read_text()[-4000:])
            fault = self.dice.choice(["kill", "stop", "full disk", "lost host"])
            counts[fault] += 1
            began = time.monotonic()
            self.inject(fault, ranks)
            if fault == "full disk":
                self.assertIn("No space left on device", self.finish(job).stderr)
                (self.dir / "run/ballast").unlink()
                job = self.supervise()
            self.until(lambda ranks=ranks: not ranks & self.ranks(), f"ranks outlast a {fault}")
            print(f"{number + 1}: {fault}, {time.monotonic() - began:.0f} s; saves {self.checkpoints()}", flush=True)

        job.terminate()
        job.wait(timeout=DEADLINE_S)
        (self.dir / "run/stop").unlink(missing_ok=True)
        last = max(int(name) for name in self.checkpoints() if name.isdigit()) + 10
        done = self.finish(self.supervise(f"run.stop_after={last}"))
        self.assertEqual(done.returncode, 0, done.stderr)
        whole = self.command(*JOB, f"run.stop_after={last}", "run.dir=whole", "run.timeout_s=0", ranks=RANKS)
        subprocess.run(whole, cwd=self.dir, stdout=subprocess.DEVNULL, check=True)
        self.assertEqual(self.weights(), self.weights("whole"))
        self.assertEqual(self.steps(), self.steps("whole"))
        print(f"the same weights and losses after {last} steps and {dict(counts)}")


if __name__ == "__main__":
    FAULTS = int(sys.argv[1]) if len(sys.argv) > 1 else 300
    SEED = int(sys.argv[2]) if len(sys.argv) > 2 else 0
    if "LOCKSTEP_IN_CLUSTER" not in os.environ:
        os.execv(CLUSTER, [CLUSTER, "2,2,2,2", "10gbit", "--", sys.executable, "-m", __spec__.name, *sys.argv[1:]])
    unittest.main(argv=sys.argv[:1], defaultTest="Soak")
