"""Sends a run's metrics and settings to its trackers, beside a launch or as `lockstep track`.

Each tracker has a thread, so that one which hangs holds up neither the other nor this process's end.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import signal
import textwrap
import threading
import time

from mirror import Mirror
from mlflow_tracker import Mlflow
from run_files import RunFiles
from tracker import Tracker, Unusable
from wandb_tracker import Wandb

SECONDS_BETWEEN_LOOKS = 2
MOST_SECONDS_BETWEEN_TRIES = 120
GRACE_WHEN_FAILING = 3  # seconds for a tracker that has given no sign of life since it failed
SECRETS = ("WANDB_API_KEY", "MLFLOW_TRACKING_PASSWORD", "MLFLOW_TRACKING_TOKEN", "DATABRICKS_TOKEN", "PGPASSWORD")
# A launcher waits for all that hold its pipes, so the clients and their children get none of them.
MESSAGES = os.dup(2)
IMPORTING = threading.Lock()  # the clients share libraries, whose imports in two threads can deadlock


def say(message: str) -> None:
    for secret in filter(None, map(os.environ.get, SECRETS)):
        message = message.replace(secret, "***")
    with contextlib.suppress(OSError):  # a training outlives its terminal
        os.write(MESSAGES, f"lockstep: {textwrap.shorten(message, 1000)}\n".encode(errors="replace"))


class Sender(threading.Thread):
    """Keeps one tracker up to date, and tries again after a failure."""

    def __init__(self, tracker: Tracker, args: argparse.Namespace, stop: threading.Event) -> None:
        super().__init__(daemon=True)
        self.tracker, self.args, self.stop = tracker, args, stop
        self.failing = False
        self.status = 1

    def complain(self, message: str) -> None:
        say(f"{'warning: ' if self.args.launch else ''}{self.tracker.key}: {message}")

    def run(self) -> None:
        try:
            with IMPORTING:
                self.tracker.load()
            self.send_with_retries()
        except Unusable as error:
            self.complain(str(error))
            self.status = 2

    def send_with_retries(self) -> None:
        pause = SECONDS_BETWEEN_LOOKS
        while True:
            is_last = self.stop.is_set() or not self.args.follow
            try:
                self.send()
                self.status = 0
                return
            except Exception as error:  # the clients raise all kinds
                if not self.failing:
                    remedy = (
                        "; the training goes on, and `lockstep track` can send it later" if self.args.launch else ""
                    )
                    self.complain((str(error) or type(error).__name__) + remedy)
                self.failing = True
            if is_last:
                return
            self.stop.wait(pause)
            pause = min(2 * pause, MOST_SECONDS_BETWEEN_TRIES)

    def await_first_step(self) -> bool:
        """What the folder held before the launch's first step may be another run's. False if there is no such step."""
        while True:
            is_last = self.stop.is_set()
            if (has_come := RunFiles(self.args.run).written_since(self.args.since_ms / 1000)) or is_last:
                return has_come
            self.stop.wait(SECONDS_BETWEEN_LOOKS)

    def send(self) -> None:
        args = self.args
        if args.launch and not self.await_first_step():
            return
        with contextlib.closing(RunFiles(args.run)) as files, Mirror(files, self.tracker) as mirror:
            while True:
                is_last = self.stop.is_set() or not args.follow
                ending = files.ending() if args.follow else files.ending_or_loss()
                # A launch that was lost may have been about to validate its last step, and the next one will.
                mirror.catch_up(ending, is_whole=ending is not None and not (ending == "lost" and args.follow))
                self.failing = False
                if is_last or (ending == "done" and not args.launch):
                    break
                self.stop.wait(SECONDS_BETWEEN_LOOKS)
            self.tracker.close(ending or ("lost" if args.launch else None))
        if not args.launch:
            say(f"{self.tracker.key}: sent up to step {mirror.journal.last_step}")


def await_launch(pid: int) -> None:
    """The launch sends SIGTERM at its end, and the kernel does so in its name if it dies. Slurm's are not for us."""
    while signal.sigwaitinfo([signal.SIGTERM]).si_pid != pid and os.getppid() == pid:
        pass


def stand_aside() -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM, signal.SIGUSR1, signal.SIGINT, signal.SIGHUP])
    os.sched_setaffinity(0, range(os.cpu_count() or 1))  # the rank may be bound to one core


def main() -> int:
    parser = argparse.ArgumentParser()
    for name in ("--run", "--wandb", "--mlflow"):
        parser.add_argument(name)
    for name in ("--launch", "--since-ms", "--grace"):
        parser.add_argument(name, type=int)
    parser.add_argument("--follow", action="store_true")
    args = parser.parse_args()
    if args.launch:
        stand_aside()
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)

    stop = threading.Event()
    trackers = [kind(place, args.run) for kind, place in ((Wandb, args.wandb), (Mlflow, args.mlflow)) if place]
    senders = [Sender(tracker, args, stop) for tracker in trackers]
    for sender in senders:
        sender.start()
    if args.launch:
        await_launch(args.launch)
        stop.set()
    ended = time.monotonic()
    for sender in senders:
        while sender.is_alive():
            if args.launch and time.monotonic() - ended > (GRACE_WHEN_FAILING if sender.failing else args.grace):
                sender.complain(f"the last steps were not sent in time; `lockstep track {args.run}` sends them")
                break
            sender.join(0.1)
    return max(sender.status for sender in senders)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # the next follower finds out what was sent
    os._exit(main())  # without the clients' exit handlers, which may wait for the network
