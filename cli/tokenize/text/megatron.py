"""Writes Megatron's .bin and .idx, and Lockstep's .mask and .sums, as docs/token-files.md lays them out."""

import shutil
import struct
import zlib
from array import array
from contextlib import ExitStack
from pathlib import Path
from typing import Any

MASK_HEADER = b"LSMASK" + struct.pack("<H", 1)
SUMS_HEADER = b"LSSUMS" + struct.pack("<H", 1)
BLOCK = 4096  # bytes under one checksum
COLUMNS = ["lengths", "offsets", "firsts"]  # of the index


def write_sums(path: Path) -> None:
    with path.open("rb", buffering=1 << 20) as file, path.with_name(f"{path.name}.sums").open("wb") as sums:
        sums.write(SUMS_HEADER + struct.pack("<Q", path.stat().st_size))
        while block := file.read(BLOCK):
            sums.write(struct.pack("<I", zlib.crc32(block)))


class Writer:
    """Each file is named by its suffix, in `folder`."""

    def __init__(self, folder: Path, vocabulary: int, masked: bool, stack: ExitStack) -> None:
        self.folder = folder
        self.code, self.item = (8, "H") if vocabulary <= 1 << 16 else (4, "i")
        self.tokens = self.sequences = self.documents = 0
        self.outputs = ["bin", "idx", *(["mask"] if masked else [])]
        self.files: dict[str, Any] = {k: stack.enter_context((folder / k).open("w+b")) for k in self.outputs + COLUMNS}
        if masked:
            self.files["mask"].write(MASK_HEADER)

    def add(self, ids: list[int], mask: bytes, starts_document: bool) -> None:
        """Adds one sequence. Its mask is 1 where a token has a loss."""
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
            self.files["mask"].write(mask)
        self.tokens += len(ids)
        self.sequences += 1

    def finish(self) -> None:
        index = self.files["idx"]
        index.write(b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, self.code, self.sequences, self.documents + 1))
        for column in COLUMNS:
            self.files[column].seek(0)
            shutil.copyfileobj(self.files[column], index)
        index.write(struct.pack("<q", self.sequences))
        for kind in self.outputs:
            self.files[kind].close()
            write_sums(self.folder / kind)
