"""Writes Megatron's .bin and .idx, and Lockstep's .mask, as docs/data.md lays them out."""

from __future__ import annotations

import os
import shutil
import struct
import tempfile
from array import array
from contextlib import ExitStack
from pathlib import Path
from typing import Any

MASK_HEADER = b"LSMASK" + struct.pack("<H", 1)


def paths_of(prefix: Path) -> dict[str, Path]:
    return {kind: prefix.with_name(f"{prefix.name}.{kind}") for kind in ("bin", "idx", "mask")}


class Writer:
    """The files get their names in `finish`. Whatever is unfinished goes when `stack` closes."""

    def __init__(self, prefix: Path, vocabulary: int, masked: bool, stack: ExitStack) -> None:
        self.paths = paths_of(prefix)
        self.code, self.item = (8, "H") if vocabulary <= 1 << 16 else (4, "i")
        self.tokens = self.sequences = self.documents = 0
        prefix.parent.mkdir(parents=True, exist_ok=True)
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix=".tokenize-", dir=prefix.parent)))
        kinds = ["bin", "idx", "lengths", "offsets", "firsts", *(["mask"] if masked else [])]
        self.files: dict[str, Any] = {k: stack.enter_context((self.folder / k).open("w+b")) for k in kinds}
        if masked:
            self.files["mask"].write(MASK_HEADER)

    def add(self, ids: list[int], unlearnt: int, starts_document: bool) -> None:
        """One sequence, whose first `unlearnt` tokens have no loss."""
        if starts_document:
            self.files["firsts"].write(struct.pack("<q", self.sequences))
            self.documents += 1
        if not ids:
            return
        values = array(self.item, ids)
        self.files["bin"].write(values.tobytes())
        self.files["lengths"].write(struct.pack("<i", len(ids)))
        self.files["offsets"].write(struct.pack("<q", self.tokens * values.itemsize))
        if "mask" in self.files:
            self.files["mask"].write(bytes(unlearnt) + b"\1" * (len(ids) - unlearnt))
        self.tokens += len(ids)
        self.sequences += 1

    def finish(self) -> None:
        index = self.files["idx"]
        index.write(b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, self.code, self.sequences, self.documents + 1))
        for column in ("lengths", "offsets", "firsts"):
            self.files[column].seek(0)
            shutil.copyfileobj(self.files[column], index)
        index.write(struct.pack("<q", self.sequences))
        kinds = [kind for kind in ("mask", "idx", "bin") if kind in self.files]
        for kind in kinds:
            self.files[kind].flush()
            os.fsync(self.files[kind].fileno())
        # A .bin alone would pass for another format, so it goes first and comes last.
        for path in self.paths.values():
            path.unlink(missing_ok=True)
        for kind in kinds:
            (self.folder / kind).rename(self.paths[kind])
