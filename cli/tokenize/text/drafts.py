"""Makes a set of output files appear whole or not at all.

They are written in a hidden folder beside their place. Its file `owner` names the host and the prefix, and stays
locked for as long as the writer lives.
"""

import fcntl
import os
import shutil
import signal
import socket
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from refusal import Refusal

FOLDER = ".tokenize-"
# The files, in the order of publishing. A .bin alone would pass for another format, so it comes last and goes first.
KINDS = ["tokenizer", "mask.sums", "mask", "idx.sums", "idx", "bin.sums", "bin"]
# Some cluster file systems keep locks to one host, so another's draft is taken for dead only after this long a rest.
SECONDS_OF_REST = 24 * 3600


def paths_of(prefix: Path) -> dict[str, Path]:
    return {kind: prefix.with_name(f"{prefix.name}.{kind}") for kind in KINDS}


def read_owner(path: Path) -> str:
    return os.fsdecode(path.read_bytes()) if path.exists() else ""


def is_locked(path: Path) -> bool:
    try:
        with path.open("r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def has_rested(folder: Path) -> bool:
    return all(path.stat().st_mtime < time.time() - SECONDS_OF_REST for path in [folder, *folder.iterdir()])


class Draft:
    """The drafts' folder is removed when `stack` closes."""

    def __init__(self, prefix: Path, stack: ExitStack) -> None:
        self.prefix, self.paths = prefix, paths_of(prefix)
        prefix.parent.mkdir(parents=True, exist_ok=True)
        self.folder = Path(tempfile.mkdtemp(prefix=FOLDER, dir=prefix.parent))
        stack.callback(shutil.rmtree, self.folder, ignore_errors=True)
        owner = stack.enter_context((self.folder / "owner").open("wb", buffering=0))
        with suppress(OSError):  # a file system may have no locks
            fcntl.flock(owner, fcntl.LOCK_EX)
        owner.write(os.fsencode(f"{socket.gethostname()}/{prefix.name}"))
        for other in prefix.parent.glob(f"{FOLDER}*"):
            if other.name != self.folder.name:
                with suppress(OSError):  # another command is removing it too
                    self.remove_if_dead(other)

    def remove_if_dead(self, folder: Path) -> None:
        owner = folder / "owner"
        if not read_owner(owner):
            time.sleep(1)  # its writer may be just starting
        host, _, name = read_owner(owner).partition("/")
        if not host:
            shutil.rmtree(folder)
        elif is_locked(owner):
            if name == self.prefix.name:
                raise Refusal(
                    f"another tokenize, on {host}, is writing {self.prefix}; wait for it, or name other output"
                )
        elif host == socket.gethostname() or name == self.prefix.name or has_rested(folder):
            # A kill while the files took their names leaves some that go with no .bin.
            paths = paths_of(folder.with_name(name))
            if (folder / "publishing").exists() and (folder / "bin").exists() and not paths["bin"].exists():
                for path in paths.values():
                    path.unlink(missing_ok=True)
            shutil.rmtree(folder)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def publish(drafts: list[Draft]) -> None:
    """No file gets its name until all are on the disk, and none stands beside a file of earlier output."""
    for draft in drafts:
        (draft.folder / "publishing").touch()
        for path in draft.folder.iterdir():
            sync(path)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    for kind in reversed(KINDS):
        for draft in drafts:
            draft.paths[kind].unlink(missing_ok=True)
    for kind in KINDS:
        for draft in reversed(drafts):
            if (draft.folder / kind).exists():
                (draft.folder / kind).rename(draft.paths[kind])
    for draft in drafts:
        with suppress(OSError):  # not every file system syncs folders
            sync(draft.prefix.parent)
