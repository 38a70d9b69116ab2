"""Hands a compressed file to its format's own reader."""

import bz2
import gzip
import io
import lzma
import shutil
import subprocess
import threading
from contextlib import nullcontext, suppress
from typing import Any

from refusal import Refusal

SUFFIXES = {".gz", ".gzip", ".bz2", ".xz", ".zst", ".zstd"}


class Zstd(io.RawIOBase):
    """The zstd command's output. pyarrow refuses long windows, and the package zstandard takes a cut file for whole."""

    def __init__(self, file: Any) -> None:
        pipe = subprocess.PIPE
        self.process: Any = subprocess.Popen(["zstd", "-dcq", "--long=31"], stdin=pipe, stdout=pipe, stderr=pipe)
        threading.Thread(target=self.feed, args=[file], daemon=True).start()

    def feed(self, file: Any) -> None:
        with suppress(OSError, ValueError), self.process.stdin:  # zstd reports input that ends early
            shutil.copyfileobj(file, self.process.stdin)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count: int = self.process.stdout.readinto(buffer)
        if not count and self.process.wait():
            raise OSError("zstd: " + self.process.stderr.read().decode(errors="replace").split(" : ")[-1].strip())
        return count

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        super().close()


def open_zstd(file: Any) -> io.BufferedReader:
    if not shutil.which("zstd"):
        raise Refusal(f"{file.name} needs the command zstd; install it, as with `apt-get install zstd`")
    return io.BufferedReader(Zstd(file), 1 << 16)


READERS: dict[bytes, Any] = {
    b"\x1f\x8b": gzip.open,
    **{b"BZh%d1AY" % level: bz2.open for level in range(1, 10)},
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": open_zstd,
    **{bytes([kind]) + b"\x2a\x4d\x18": open_zstd for kind in range(0x50, 0x60)},  # a skippable frame comes first
}


def unpacked(file: Any) -> Any:
    """A context that gives the file's bytes as they were before compression."""
    head = file.peek(8)
    return next((reader for magic, reader in READERS.items() if head.startswith(magic)), nullcontext)(file)
