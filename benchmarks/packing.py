#!/usr/bin/env python3
"""Measures data.pack=documents, on the CPU.

packing.py padding TOKENS [--seq-len 4096]    the padding of one epoch of a Megatron pair, up to a third
packing.py start FOLDER [--documents N]       the time and memory of a short run; FOLDER needs 20 bytes a document
"""

from __future__ import annotations

import argparse
import json
import os
import random
import struct
import subprocess
import tempfile
import time
from array import array
from itertools import accumulate
from pathlib import Path

from program import PROGRAM, metrics_with, output_of

PACKED = ["model.from=tiny", "data.pack=documents", "run.device=cpu"]
BLOCK = 100_000  # documents, whose lengths repeat


def padding(tokens: str, seq_len: int) -> None:
    facts = json.loads(output_of(PROGRAM, "inspect", "--json", "--quick", tokens))
    size = facts["tokens"]
    words = [f"data.train={tokens}", f"data.seq_len={seq_len}", f"data.global_batch={3 * size // (2 * seq_len)}"]
    lines = output_of(PROGRAM, "inspect", "--json", "--step=1", *PACKED, "model.vocab=262144", *words)
    given = accumulate(seq_len - json.loads(line)["padding"] for line in lines.splitlines())
    sequences = next(count for count, total in enumerate(given, 1) if total == size)
    print(f"{facts['documents']} documents, {size} tokens: {1 - size / (sequences * seq_len):.3%} padding")


def write_pair(prefix: Path, documents: int) -> None:
    """Documents of 1 to 2,000 tokens, in a sparse file. Neither file stays in the page cache."""
    lengths = array("i", random.Random(0).choices(range(1, 2001), k=BLOCK))
    *starts, block_bytes = accumulate((2 * length for length in lengths), initial=0)
    blocks = documents // BLOCK
    with open(prefix.with_suffix(".bin"), "wb") as ids:
        ids.truncate(blocks * block_bytes)
    with open(prefix.with_suffix(".idx"), "wb") as index:
        index.write(b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, 8, blocks * BLOCK, blocks * BLOCK + 1))
        for _ in range(blocks):
            index.write(lengths)
        for block in range(blocks):
            index.write(array("q", [block * block_bytes + start for start in starts]))
        for block in range(blocks):
            index.write(array("q", range(block * BLOCK, (block + 1) * BLOCK)))
        index.write(struct.pack("<q", blocks * BLOCK))
        index.flush()
        os.fsync(index.fileno())
        os.posix_fadvise(index.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def start(folder: str, documents: int) -> None:
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        write_pair(Path(scratch, "ids"), documents)
        words = ["data.train=ids.bin", "data.seq_len=4096", "data.mask_documents=true"]
        words += ["model.layers=1", "model.hidden=16", "model.heads=1", "model.kv_heads=1", "model.ffn=16"]
        launched = time.time()
        command = [PROGRAM, "train", *PACKED, *words, "run.steps=10", "run.dir=run", "checkpoint.every=0"]
        process = subprocess.Popen(command, cwd=scratch, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        if status != 0:
            raise SystemExit("the run failed")
        seconds = metrics_with("loss", Path(scratch, "run"))[0]["time"] - launched
        print(f"{documents} documents: step 1 ends after {seconds:.1f} s; peak memory {usage.ru_maxrss / 1024:.0f} MiB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["padding", "start"])
    parser.add_argument("path")
    parser.add_argument("--seq-len", type=int, default=4096)
    parser.add_argument("--documents", type=int, default=100_000_000)
    args = parser.parse_args()
    if args.what == "padding":
        padding(args.path, args.seq_len)
    else:
        start(args.path, args.documents)


if __name__ == "__main__":
    main()
