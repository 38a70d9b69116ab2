#!/usr/bin/env python3
"""Runs workloads with lockstep and with the PyTorch peer in turn, and prints the ratios.

    compare.py                       the workloads for this machine's GPU, or else its CPU
    compare.py llama-1b --rounds 3
    compare.py cpu-small:fp32 --set memory.loss_chunk=256

Each figure is the median of 8 steps after 3, and then the median of the rounds. In a workload's first round,
the caches of compiled kernels are empty. The peer needs torch, and for qwen3.5-slice fla-core.
"""

from __future__ import annotations

import argparse
import json
import os
import shutil
import statistics
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from program import HERE, PROGRAM, metrics_with, output_of

GPU_WORKLOADS = ["gpt2-124m", "llama-1b", "llama-8b-slice", "llama-1b:fp8", "llama-8b-slice:fp8", "moe-slice"]
GPU_WORKLOADS += ["long-slice", "mixtral-slice", "head96-slice"]
GPU_WORKLOADS += ["deepseek-v3-slice", "gpt-oss-slice", "gemma3-slice", "qwen3.5-slice"]
CPU_WORKLOADS = ["cpu-small:fp32", "cpu-small:bf16"]
WARM_UP = 3
CACHES = ["TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "CUDA_CACHE_PATH"]


@dataclass(frozen=True)
class Measurement:
    tokens_per_s: float
    loss: float
    peak_gib: float | None
    start_s: float  # from launch to the end of the first step


def run_lockstep(spec: str, settings: list[str], warm_up: int = WARM_UP) -> Measurement:
    name, _, precision = spec.partition(":")
    with tempfile.TemporaryDirectory() as scratch:
        words = [f"run.dir={scratch}", f"run.precision={precision or 'bf16'}", *settings]
        launch = time.time()
        output_of(PROGRAM, "train", HERE / "workloads" / f"{name}.toml", *words, on_cpu=name.startswith("cpu"))
        last_line = Path(scratch, "metrics.jsonl").stat().st_mtime
        steps = metrics_with("loss", scratch)
    seconds = statistics.median(line["step_s"] for line in steps[warm_up:])
    start_s = last_line - launch - sum(line["step_s"] for line in steps[1:])
    return Measurement(steps[0]["tokens"] / seconds, steps[-1]["loss"], steps[-1]["peak_bytes"] / 2**30, start_s)


def run_peer(spec: str) -> Measurement:
    launch = time.time()
    output = output_of(sys.executable, HERE / "torch_peer.py", spec, on_cpu=spec.startswith("cpu"))
    line = json.loads(output.splitlines()[-1])
    return Measurement(line["tokens_per_s"], line["loss"], line["peak_gib"], line["first_step_ended"] - launch)


def speed(runs: list[Measurement]) -> float:
    return statistics.median(run.tokens_per_s for run in runs)


def describe(runs: list[Measurement]) -> str:
    speeds = " / ".join(f"{run.tokens_per_s:,.0f}" for run in runs)
    memory = "" if runs[-1].peak_gib is None else f", {runs[-1].peak_gib:.1f} GiB"
    starts = " / ".join(f"{run.start_s:.1f}" for run in runs)
    return f"{speeds} tokens/s, last loss {runs[-1].loss:.3f}{memory}, first step ends after {starts} s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="*", help="NAME[:PRECISION], for workloads/NAME.toml")
    parser.add_argument("--rounds", type=int, default=2, help="how often the two programs alternate")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="a setting for lockstep")
    parser.add_argument("--no-peer", action="store_true", help="measure lockstep alone")
    args = parser.parse_args()
    for spec in args.workloads or (GPU_WORKLOADS if shutil.which("nvidia-smi") else CPU_WORKLOADS):
        ours, theirs = [], []
        with tempfile.TemporaryDirectory() as caches:
            os.environ.update({name: f"{caches}/{name}" for name in CACHES})
            for _ in range(max(args.rounds, 1)):
                ours.append(run_lockstep(spec, args.set))
                theirs += [] if args.no_peer else [run_peer(spec)]
        print(f"{spec}\n  lockstep  {describe(ours)}", flush=True)
        if theirs:
            print(f"  peer      {describe(theirs)}\n  ratio     {speed(ours) / speed(theirs):.3f}", flush=True)


if __name__ == "__main__":
    main()
