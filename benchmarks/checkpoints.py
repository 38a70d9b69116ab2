#!/usr/bin/env python3
"""Times a workload's checkpoints beside dd and torch.distributed.checkpoint, on one GPU and one disk.

    checkpoints.py FOLDER [--workload llama-1b] [--no-peer]

FOLDER needs room for three checkpoints. The peer needs torch.
"""

from __future__ import annotations

import argparse
import json
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from program import HERE, PROGRAM, output_of


def seconds_of(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def time_lockstep(workload: str, folder: str) -> tuple[int, list[list[int]]]:
    """Returns a checkpoint's bytes, and its weights' shapes."""
    train = [PROGRAM, "train", str(HERE / "workloads" / f"{workload}.toml"), f"run.dir={folder}"]
    output_of(*train, "run.steps=5", "checkpoint.every=2", "checkpoint.keep=1")
    for line in map(json.loads, Path(folder, "metrics.jsonl").read_text().splitlines()):
        if save := line.get("checkpoint"):
            kind = "background" if save["background"] else "blocking"
            rate = save["bytes"] / save["write_s"] / 1e9
            print(f"lockstep {kind}: stall {save['stall_s']:.2f} s, write {save['write_s']:.1f} s, {rate:.2f} GB/s")
    print(f"lockstep load, from launch: {seconds_of(lambda: output_of(*train, 'run.steps=5')):.1f} s")
    facts = json.loads(output_of(PROGRAM, "inspect", folder, "--quick", "--json"))
    return facts["bytes"], list(facts["weights"].values())


def time_dd(size: int, folder: str) -> None:
    words = ["if=/dev/zero", f"of={folder}/zeros", "bs=16M", f"count={size >> 24}", "conv=fsync", "status=none"]
    seconds = seconds_of(lambda: output_of("dd", *words))
    print(f"dd: {seconds:.1f} s, {size / seconds / 1e9:.2f} GB/s")


def time_peer(shapes: list[list[int]], folder: str) -> None:
    """With a pinned copy that is kept, and several writing threads."""
    import torch
    import torch.distributed.checkpoint as dcp

    state = {f"{i}.{kind}": torch.rand(shape, device="cuda") for i, shape in enumerate(shapes) for kind in range(3)}
    writer = dcp.FileSystemWriter(folder, thread_count=4, cache_staged_state_dict=True)
    for _ in range(2):
        start = time.perf_counter()
        saving = dcp.async_save(state, storage_writer=writer, no_dist=True)
        stall = time.perf_counter() - start
        saving.result()
        print(f"torch background: stall {stall:.2f} s, write {time.perf_counter() - start - stall:.1f} s")
    for path in Path(folder).iterdir():  # lockstep's load is from the disk too
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    print(f"torch load: {seconds_of(lambda: dcp.load(state, checkpoint_id=folder, no_dist=True)):.1f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder")
    parser.add_argument("--workload", default="llama-1b")
    parser.add_argument("--no-peer", action="store_true")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=args.folder) as folder:
        size, shapes = time_lockstep(args.workload, folder)
    with tempfile.TemporaryDirectory(dir=args.folder) as folder:
        time_dd(size, folder)
    if not args.no_peer:
        with tempfile.TemporaryDirectory(dir=args.folder) as folder:
            time_peer(shapes, folder)


if __name__ == "__main__":
    main()
